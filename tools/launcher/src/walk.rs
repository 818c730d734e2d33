//! Visiting all that a folder on this computer holds.

use std::{
    fs::{self, DirEntry, Metadata},
    path::Path,
};

use anyhow::{Context, Result, ensure};

use crate::tree::DEEPEST;

/// One thing that a walk has found.
pub(crate) struct Found<'a> {
    /// Where it is on this computer.
    pub source: &'a Path,
    /// Its path from the top of the walk, which is empty for the top itself.
    pub path: &'a Path,
    pub metadata: &'a Metadata,
}

/// Visits `top` and then all below it, sorted by name. No link is followed but `top` itself.
///
/// For a folder, `visit` says whether to go inside.
pub(crate) fn walk(top: &Path, mut visit: impl FnMut(&Found) -> Result<bool>) -> Result<()> {
    descend(&Found { source: top, path: Path::new(""), metadata: &fs::metadata(top)? }, &mut visit)
}

fn descend(found: &Found, visit: &mut impl FnMut(&Found) -> Result<bool>) -> Result<()> {
    ensure!(found.path.iter().count() <= DEEPEST, "folders nest more than {DEEPEST} deep");
    if !(visit(found)? && found.metadata.is_dir()) {
        return Ok(());
    }
    let unreadable = || format!("cannot read {}", found.source.display());
    let children = fs::read_dir(found.source).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut children = children.with_context(unreadable)?;
    children.sort_by_key(DirEntry::file_name);
    children.iter().try_for_each(|child| {
        let metadata = &child.metadata().with_context(unreadable)?;
        let path = &found.path.join(child.file_name());
        descend(&Found { source: &child.path(), path, metadata }, visit)
    })
}
