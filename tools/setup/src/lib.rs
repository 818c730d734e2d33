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

pub use self::packages::find_program;

/// Names the folder of images.
pub const IMAGES_VARIABLE: &str = "REDOUBT_IMAGES";

/// The absolute path in an environment variable, unless that is unset or empty.
pub fn path_from_env(variable: &str) -> Result<Option<PathBuf>> {
    env::var_os(variable)
        .filter(|value| !value.is_empty())
        .map(|value| path::absolute(value).with_context(|| format!("{variable} is not a path")))
        .transpose()
}
