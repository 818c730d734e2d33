//! What Redoubt needs of a computer. xtask, the launcher and `redoubt doctor` share it.

pub mod cache;
pub mod carried;
pub mod files;
pub mod packages;
pub mod spelling;
pub mod tether;

use std::env;
use std::path::{self, PathBuf};

use anyhow::{Context, Result};

/// Names the folder of images.
pub const IMAGES_VARIABLE: &str = "REDOUBT_IMAGES";

/// The absolute path in an environment variable, unless that is unset or empty.
pub fn path_from_env(variable: &str) -> Result<Option<PathBuf>> {
    env::var_os(variable)
        .filter(|value| !value.is_empty())
        .map(|value| path::absolute(value).with_context(|| format!("{variable} is not a path")))
        .transpose()
}

/// Finds a program in `PATH`, or in the folders that Debian puts only in root's.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    folders.map(|folder| folder.join(name)).find(|program| program.is_file())
}
