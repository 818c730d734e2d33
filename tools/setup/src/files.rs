//! File operations that name the path when they fail, and never leave half a file.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The content of a file.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// The content of a text file.
pub fn read_text(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&read(path)?).into_owned())
}

/// Whether the file exists and has this content.
pub fn holds(path: &Path, content: impl AsRef<[u8]>) -> bool {
    fs::read(path).is_ok_and(|found| found == content.as_ref())
}

/// Gives a file this content. One that has it already keeps its modification time.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    if holds(path, &content) {
        return Ok(());
    }
    replace(path, |draft| fs::write(draft, content))
}

/// Makes `to` a copy of `from`, with its permissions.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    replace(to, |draft| fs::copy(from, draft).map(drop))
        .with_context(|| format!("cannot copy {}", from.display()))
}

/// Makes the file or folder `to` hold what `read` finds in `from`. Files that are the same already
/// keep their times, so Cargo does not build them again.
pub fn mirror(from: &Path, to: &Path, read: fn(&Path) -> Result<Vec<u8>>) -> Result<()> {
    if !from.is_dir() {
        return write(to, read(from)?);
    }
    for stale in list(to, "")? {
        if !from.join(stale.strip_prefix(to)?).exists() {
            remove(&stale)?;
        }
    }
    let mut entries = list(from, "")?.into_iter();
    entries.try_for_each(|path| mirror(&path, &to.join(path.strip_prefix(from)?), read))
}

/// Makes `path` a symbolic link to `target`.
pub fn link(target: &Path, path: &Path) -> Result<()> {
    if fs::read_link(path).is_ok_and(|found| found == target) {
        return Ok(());
    }
    replace(path, |draft| symlink(target, draft))
}

/// Makes a draft beside `path` and renames it, so that a reader sees the old or the new.
fn replace(path: &Path, make: impl FnOnce(&Path) -> std::io::Result<()>) -> Result<()> {
    make_folder(path.parent().context("a file needs a folder")?)?;
    let draft = path.with_added_extension(format!("{}.draft", std::process::id()));
    remove(&draft)?;
    make(&draft).with_context(|| format!("cannot write {}", path.display()))?;
    rename(&draft, path)
}

/// Moves a file or folder.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to)
        .with_context(|| format!("cannot move {} to {}", from.display(), to.display()))
}

/// Makes a folder and its parents, unless they exist.
pub fn make_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}

/// Makes an empty folder in place of whatever is there.
pub fn make_empty_folder(path: &Path) -> Result<()> {
    remove(path)?;
    make_folder(path)
}

/// Removes a file or a whole folder, if it exists.
pub fn remove(path: &Path) -> Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
    .with_context(|| format!("cannot remove {}", path.display()))
}

/// A folder's entries whose names end in `suffix`, sorted. A missing folder has none.
pub fn list(folder: &Path, suffix: &str) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot list {}", folder.display()))?,
    };
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.to_string_lossy().ends_with(suffix));
    paths.sort();
    Ok(paths)
}

/// The first of a folder's entries whose name ends in `suffix`.
pub fn find(folder: &Path, suffix: &str) -> Result<PathBuf> {
    let first = list(folder, suffix)?.into_iter().next();
    first.with_context(|| format!("there is no *{suffix} in {}", folder.display()))
}
