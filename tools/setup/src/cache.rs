//! Where the cache is, who is using it, and emptying it.
//!
//! A build holds a shared `flock` on the folder `work`, and a program that boots machines holds
//! one on `results`. The kernel releases them however their holders end.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};

use crate::{files, path_from_env};

/// Names the cache's folder.
pub const VARIABLE: &str = "REDOUBT_CACHE";

/// The version of the cache's layout and of the recipes, and the folder that has all the rest.
/// Raise it when either changes in a way that no key shows.
pub const VERSION: &str = "v1";

/// The cache that the environment names.
pub fn of_user() -> Result<PathBuf> {
    path_from_env(VARIABLE)?
        .or(path_from_env("XDG_CACHE_HOME")?.map(|cache| cache.join("redoubt")))
        .or(std::env::home_dir().map(|home| home.join(".cache/redoubt")))
        .with_context(|| format!("there is no home folder: set {VARIABLE}"))
}

/// Keeps [`clean`] from all of the cache, for as long as the file is open.
pub fn hold_for_building(cache: &Path) -> Result<File> {
    let work = cache.join(VERSION).join("work");
    files::make_folder(&work)?;
    share(&work).with_context(|| format!("cannot lock {}", work.display()))
}

/// Keeps [`clean`] from the user's results, if there are any, until this process ends.
pub fn hold_results() {
    static HELD: OnceLock<File> = OnceLock::new();
    if let Ok(lock) = of_user().and_then(|cache| share(&cache.join(VERSION).join("results"))) {
        HELD.get_or_init(|| lock);
    }
}

fn share(folder: &Path) -> Result<File> {
    let file = File::open(folder)?;
    file.lock_shared()?;
    Ok(file)
}

/// What [`clean`] did.
#[derive(Debug, Default, PartialEq)]
pub struct Cleaned {
    /// How many bytes of the disk it freed.
    pub freed: u64,
    /// How many it left.
    pub kept: u64,
    /// What uses those: "build" or "machine".
    pub in_use_by: Option<&'static str>,
}

/// Removes all that nothing is using. A `dry_run` only counts.
pub fn clean(cache: &Path, dry_run: bool) -> Result<Cleaned> {
    let (root, mut cleaned) = (cache.join(VERSION), Cleaned::default());
    if !root.exists() {
        return Ok(cleaned);
    }
    let mut locks = Vec::new();
    // A build uses all three folders, and so comes first.
    for (name, user) in [("work", "build"), ("logs", "build"), ("results", "machine")] {
        let folder = root.join(name);
        if cleaned.in_use_by.is_none() {
            match take(&folder).with_context(|| format!("cannot lock {}", folder.display()))? {
                Some(lock) => locks.push(lock),
                None => cleaned.in_use_by = Some(user),
            }
        }
        let size = files::list(&folder, "")?.iter().map(|entry| size(entry)).sum::<u64>();
        if cleaned.in_use_by.is_some() {
            cleaned.kept += size;
            continue;
        }
        cleaned.freed += size;
        if !dry_run {
            empty(&folder)?;
        }
    }
    Ok(cleaned)
}

/// Locks a folder against all others, unless one has it.
fn take(folder: &Path) -> Result<Option<File>> {
    files::make_folder(folder)?;
    let file = File::open(folder)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => Ok(locked.map(|()| Some(file))?),
    }
}

/// Each entry loses its name first: after an interruption, half of one must not pass for the whole.
fn empty(folder: &Path) -> Result<()> {
    let trash = folder.join("trash");
    files::remove(&trash)?;
    for entry in files::list(folder, "")? {
        files::rename(&entry, &trash)?;
        files::remove(&trash)?;
    }
    Ok(())
}

/// The room that a file or folder takes. A running build's files may vanish meanwhile.
fn size(path: &Path) -> u64 {
    let Ok(found) = path.symlink_metadata() else { return 0 };
    let entries = if found.is_dir() { files::list(path, "").unwrap_or_default() } else { vec![] };
    found.blocks() * 512 + entries.iter().map(|entry| size(entry)).sum::<u64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_running_build_keeps_all_of_the_cache() {
        let cache = tempfile::tempdir().unwrap();
        let paths = ["work/linux/a.o", "logs/linux.log", "results/qemu-1/qemu"];
        let paths = paths.map(|path| cache.path().join(VERSION).join(path));
        paths.iter().for_each(|path| files::write(path, "content").unwrap());

        let building = hold_for_building(cache.path()).unwrap();
        let refused = clean(cache.path(), false).unwrap();
        assert_eq!((refused.freed, refused.in_use_by), (0, Some("build")));
        assert!(paths.iter().all(|path| path.exists()));

        // Closing is not enough while another test's new process has a copy of the file.
        building.unlock().unwrap();
        let cleaned = clean(cache.path(), false).unwrap();
        assert_eq!(cleaned, Cleaned { freed: refused.kept, kept: 0, in_use_by: None });
        assert!(!paths.iter().any(|path| path.exists()));
    }
}
