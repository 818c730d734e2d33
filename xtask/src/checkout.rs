//! Where things are: the sources, what Cargo builds from them, and the cache.

use std::env;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};

use crate::cache::Cache;
use crate::step::Step;

/// Tells `redoubt` and the tests where the images are.
pub const IMAGES_VARIABLE: &str = "REDOUBT_IMAGES";

/// One clone of the repository.
#[derive(Clone)]
pub struct Checkout {
    /// The folder of the workspace's manifest.
    pub root: PathBuf,
    /// Cargo's target folder.
    pub target: PathBuf,
    /// What this clone shares with the user's others.
    pub cache: Cache,
}

impl Checkout {
    /// The checkout that this program was built from, whatever the working directory.
    pub fn open() -> Result<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"))
            .parent()
            .context("xtask is not inside a workspace")?;
        Ok(Self {
            root: root.to_owned(),
            target: path_from_env("CARGO_TARGET_DIR")?.unwrap_or_else(|| root.join("target")),
            cache: Cache::of_user()?,
        })
    }

    /// The folder of all that a machine boots from.
    pub fn images(&self) -> PathBuf {
        self.target.join("images")
    }

    /// The `redoubt` program.
    pub fn redoubt(&self) -> PathBuf {
        self.target.join("release/redoubt")
    }

    /// The environment that tells the tests and the benchmarks where those two are.
    pub fn variables(&self) -> [(&'static str, PathBuf); 2] {
        [(IMAGES_VARIABLE, self.images()), ("REDOUBT_BIN", self.redoubt())]
    }

    /// Starts a step whose results belong to this checkout alone.
    pub fn step(&self, name: &str, title: &str) -> Result<Step> {
        Step::start(title, &self.target.join(format!("logs/{name}.log")))
    }
}

/// The absolute path in an environment variable, unless that is unset or empty.
pub fn path_from_env(variable: &str) -> Result<Option<PathBuf>> {
    env::var_os(variable)
        .filter(|value| !value.is_empty())
        .map(|value| path::absolute(value).with_context(|| format!("{variable} is not a path")))
        .transpose()
}
