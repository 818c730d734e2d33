//! Where other projects' sources come from: a named folder, Debian, or their own releases.

pub mod debian;
pub mod upstream;

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cache::{Cache, Key};
use crate::checkout::path_from_env;
use crate::files;
use crate::step::Step;

/// The ways to get one project's source.
pub struct Project {
    /// The environment variable that names a folder with the source.
    pub variable: &'static str,
    /// The source in Debian.
    pub debian: debian::Package,
    /// The project's own release.
    pub upstream: upstream::Release<'static>,
}

/// The way that is taken on this machine.
pub enum Source {
    /// A folder of the user's, which is only read.
    Folder(PathBuf),
    /// A Debian package.
    Debian(&'static debian::Package),
    /// A signed release.
    Upstream(&'static upstream::Release<'static>),
}

impl Source {
    /// Chooses how to get a project's source.
    pub fn of(project: &'static Project) -> Result<Self> {
        if let Some(folder) = path_from_env(project.variable)? {
            let (variable, path) = (project.variable, folder.display());
            ensure!(folder.is_dir(), "{variable} names {path}, which is no folder");
            Ok(Self::Folder(folder))
        } else if debian::is_available() {
            Ok(Self::Debian(&project.debian))
        } else {
            Ok(Self::Upstream(&project.upstream))
        }
    }

    /// Identifies the source without using the network.
    pub fn key(&self) -> Result<Key> {
        match self {
            Self::Folder(folder) => with_listing(Key::default(), folder),
            Self::Debian(package) => Ok(package.key()),
            Self::Upstream(release) => Ok(release.key()),
        }
    }

    /// Fetches the source if need be, and puts it in the new folder `to`.
    pub fn unpack(&self, cache: &Cache, step: &Step, to: &Path) -> Result<()> {
        match self {
            Self::Folder(folder) => {
                files::make_folder(to)?;
                let mut entries = files::list(folder, "")?;
                entries.retain(|entry| !entry.ends_with(".git"));
                step.run(Command::new("cp").arg("-a").args(entries).arg(to))
            }
            Self::Debian(package) => package.unpack_source(cache, step, to),
            Self::Upstream(release) => untar(step, &release.fetch(cache)?, to),
        }
    }
}

/// Adds the name, size and modification time of each file: reading them all would take too long.
fn with_listing(mut key: Key, folder: &Path) -> Result<Key> {
    for path in files::list(folder, "")? {
        if path.ends_with(".git") {
            continue;
        }
        let found = path.symlink_metadata()?;
        key = if found.is_dir() {
            with_listing(key, &path)?
        } else {
            let stamp = format!("{} {} {}", found.len(), found.mtime(), found.mtime_nsec());
            key.with(path.as_os_str().as_bytes()).with(stamp)
        };
    }
    Ok(key)
}

/// Unpacks the one folder that a tarball holds as `to`.
fn untar(step: &Step, tarball: &Path, to: &Path) -> Result<()> {
    files::make_folder(to)?;
    step.run(
        Command::new("tar")
            .args(["--extract", "--no-same-owner", "--strip-components=1", "--file"])
            .arg(tarball)
            .arg("--directory")
            .arg(to),
    )
}
