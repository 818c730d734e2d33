//! A series of patches in `git am` form.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};

use crate::files;

/// A patch as it was when it was read. Builds use this copy, so an edit during a build cannot
/// put a result under the wrong key.
pub struct Patch {
    /// Where it was read from.
    pub path: PathBuf,
    /// Its content.
    pub text: Vec<u8>,
}

impl AsRef<[u8]> for Patch {
    fn as_ref(&self) -> &[u8] {
        &self.text
    }
}

/// The `*.patch` files of these folders of `root`, folder by folder and then by name.
pub fn series(root: &Path, folders: &[&str]) -> Result<Vec<Patch>> {
    let mut patches = Vec::new();
    for folder in folders {
        for path in files::list(&root.join(folder), ".patch")? {
            patches.push(Patch { text: files::read(&path)?, path });
        }
    }
    Ok(patches)
}

impl Patch {
    /// The files that it reads, changes, creates or removes.
    pub fn files(&self) -> Result<BTreeSet<PathBuf>> {
        let mut paths = BTreeSet::new();
        for line in String::from_utf8_lossy(&self.text).lines() {
            let header = ["diff --git a/", "--- a/", "+++ b/"];
            let Some(names) = header.iter().find_map(|start| line.strip_prefix(start)) else {
                continue;
            };
            let names = names.split('\t').next().unwrap_or_default();
            for path in names.split(" b/").map(Path::new) {
                let is_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
                ensure!(
                    is_inside && path.file_name().is_some(),
                    "{} names `{}`, which is not a file of the source tree",
                    self.path.display(),
                    path.display()
                );
                paths.insert(path.to_owned());
            }
        }
        Ok(paths)
    }
}
