//! A source tree that lasts from build to build, so that a changed patch recompiles only what it
//! touches.
//!
//! Patches never run on the tree itself. They run on copies of the original files, and only the
//! files that come out different from the tree's are written to it. So after an interruption or
//! a patch that does not apply, the next build starts from a known state.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cache::{Cache, Key};
use crate::files;
use crate::patches::Patch;
use crate::source::Source;
use crate::step::Step;

/// A project's source and build folders.
pub struct Tree(PathBuf);

impl Tree {
    /// The tree of the step called `name`, unpacked anew unless it is from this source.
    pub fn open(cache: &Cache, step: &Step, name: &str, source: &Source) -> Result<Self> {
        let tree = Self(cache.work(name));
        let path = tree.0.to_string_lossy();
        ensure!(
            !path.contains([' ', ':']),
            "{name} cannot be built in {path}: set REDOUBT_CACHE to a path without spaces or colons"
        );
        tree.once("unpacked", &source.key()?, || {
            files::make_empty_folder(&tree.0)?;
            source.unpack(cache, step, &tree.source())?;
            files::make_folder(&tree.build())
        })?;
        Ok(tree)
    }

    /// The source's folder.
    pub fn source(&self) -> PathBuf {
        self.0.join("source")
    }

    /// The folder for what is built from it.
    pub fn build(&self) -> PathBuf {
        self.0.join("build")
    }

    /// A command in the build folder, which does not take a repository around the cache for its own.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.build()).env("GIT_CEILING_DIRECTORIES", &self.0);
        for variable in ["GIT_DIR", "GIT_WORK_TREE", "CFLAGS", "LDFLAGS", "MAKEFLAGS"] {
            command.env_remove(variable);
        }
        command
    }

    /// Does `action`, unless the last one called `name` had this key and finished.
    pub fn once(&self, name: &str, key: &Key, action: impl FnOnce() -> Result<()>) -> Result<()> {
        let stamp = self.0.join(name);
        if files::holds(&stamp, key.hex()) {
            return Ok(());
        }
        files::remove(&stamp)?;
        action()?;
        files::write(&stamp, key.hex())
    }

    /// Makes the tree the original source with exactly these patches.
    pub fn patch(&self, step: &Step, series: &[Patch]) -> Result<()> {
        let touched = self.keep_originals(series)?;
        let (staging, copy) = (self.0.join("staging"), self.0.join("current.patch"));
        files::make_empty_folder(&staging)?;
        for path in &touched {
            mirror(&self.0.join("originals").join(path), &staging.join(path))?;
        }
        for patch in series {
            files::write(&copy, patch)?;
            step.run(self.command("git").arg("apply").arg(&copy).current_dir(&staging))
                .with_context(|| format!("{} does not apply", patch.path.display()))?;
        }
        touched.iter().try_for_each(|path| mirror(&staging.join(path), &self.source().join(path)))
    }

    /// Saves the original of each file that a series touches for the first time. Returns all the
    /// files that any series has touched, as a patch that is gone must be undone.
    fn keep_originals(&self, series: &[Patch]) -> Result<BTreeSet<PathBuf>> {
        let list = self.0.join("touched");
        let mut touched = BTreeSet::new();
        if list.exists() {
            touched.extend(files::read_text(&list)?.lines().map(PathBuf::from));
        }
        for patch in series {
            for path in patch.files()? {
                if touched.insert(path.clone()) {
                    mirror(&self.source().join(&path), &self.0.join("originals").join(&path))?;
                }
            }
        }
        let lines: String = touched.iter().map(|path| format!("{}\n", path.display())).collect();
        files::write(&list, lines)?;
        Ok(touched)
    }
}

/// Makes `to` the same as `from`, which may be absent. If it is already, it stays untouched.
fn mirror(from: &Path, to: &Path) -> Result<()> {
    if !from.exists() {
        return files::remove(to);
    }
    let is_same = files::holds(to, files::read(from)?)
        && to.metadata()?.permissions() == from.metadata()?.permissions();
    if is_same { Ok(()) } else { files::copy(from, to) }
}

#[cfg(test)]
mod tests;
