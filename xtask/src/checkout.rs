//! Where things are: the sources, what Cargo builds from them, and the cache.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use redoubt_setup::IMAGES_VARIABLE;
pub use redoubt_setup::path_from_env;

use crate::cache::Cache;
use crate::step::Step;

/// One clone of the repository.
#[derive(Clone)]
pub struct Checkout {
    /// The folder of the workspace's manifest.
    pub root: PathBuf,
    /// Cargo's target folder.
    pub target: PathBuf,
    /// What this clone shares with the user's others.
    pub cache: Cache,
    /// Where the images go, if not in the target folder.
    pub export: Option<PathBuf>,
    /// Whether the monitor is built for the shortest wait, and not as it ships.
    pub draft: bool,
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
            cache: Cache::new(&redoubt_setup::cache::of_user()?),
            export: None,
            draft: false,
        })
    }

    /// The same, but with a draft of the monitor. Its images are apart, so that nothing else boots it.
    pub fn drafting(&self) -> Self {
        Self { draft: true, export: Some(self.target.join("draft/images")), ..self.clone() }
    }

    /// The folder of all that a machine boots from.
    pub fn images(&self) -> PathBuf {
        self.export.clone().unwrap_or_else(|| self.target.join("images"))
    }

    /// The `redoubt` program.
    pub fn redoubt(&self) -> PathBuf {
        self.target.join("release/redoubt")
    }

    /// The environment that tells the tests and the benchmarks where those two are.
    pub fn variables(&self) -> [(&'static str, PathBuf); 2] {
        [(IMAGES_VARIABLE, self.images()), ("REDOUBT_BIN", self.redoubt())]
    }

    /// The files that exist and are not ignored, of those that `git ls-files` gives for `arguments`.
    pub fn files(&self, arguments: &[&str]) -> Result<Vec<String>> {
        let mut git = Command::new("git");
        git.args(["ls-files", "-z", "--exclude-standard"]).args(arguments).current_dir(&self.root);
        let list = self.step("files", "listing files")?.read(&mut git)?;
        let paths = list.split_terminator('\0').filter(|path| self.root.join(path).exists());
        Ok(paths.map(str::to_owned).collect())
    }

    /// Starts a step whose results belong to this checkout alone.
    pub fn step(&self, name: &str, title: &str) -> Result<Step> {
        Step::start(title, &self.target.join(format!("logs/{name}.log")))
    }
}
