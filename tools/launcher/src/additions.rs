//! The user's files, packed to be unpacked over a root file system.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use redoubt_protocol::guest::KERNEL_FOLDERS;
use rustix::fs::FileType;

use crate::{
    Size,
    cpio::{self, Archive},
    tree::{Escapes::StayInRoot, Node, Packed, Tree},
    walk::walk,
};

/// A file or folder to copy in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Addition {
    /// Where it is on this computer.
    pub source: PathBuf,
    /// Where it goes. If this ends in `/`, the source goes inside under its own name.
    pub destination: PathBuf,
}

impl Addition {
    /// Parses `SRC[:DEST]`, where `DEST` defaults to `/`. Both may hold colons: `SRC` is the
    /// longest candidate that exists.
    pub fn parse(text: &OsStr) -> Self {
        let bytes = text.as_bytes();
        let split = |at: usize| Self {
            source: OsStr::from_bytes(&bytes[..at]).into(),
            destination: match bytes.get(at + 1..) {
                None | Some([]) => "/".into(),
                Some(rest) => OsStr::from_bytes(rest).into(),
            },
        };
        let mut ends = (0..=bytes.len()).filter(|&at| matches!(bytes.get(at), None | Some(b':')));
        let existing = ends.clone().rev().map(split).find(|this| this.source.exists());
        existing.unwrap_or_else(|| split(ends.next().unwrap_or_default()))
    }
}

/// Packs `additions` to be unpacked over the archive `base`, where they may take `limit` of memory.
///
/// The result depends on names, contents and permissions alone.
pub(crate) fn pack(additions: &[Addition], base: &[u8], limit: Size) -> Result<Packed> {
    let mut tree = Tree::new(limit);
    for entry in cpio::entries(base) {
        let is_link = FileType::from_raw_mode(entry.mode).is_symlink();
        let node = Node::present(entry.mode, is_link.then(|| OsStr::from_bytes(entry.data).into()));
        // A user's own initrd may have entries that Linux will skip too.
        let _ = from_root(entry.path).and_then(|path| tree.put(&path, node));
    }
    add_all(&mut tree, additions)?;
    tree.pack(Archive::new(), Path::new(""), false)
}

pub(crate) fn add_all(tree: &mut Tree, additions: &[Addition]) -> Result<()> {
    additions.iter().try_for_each(|addition| {
        add(tree, addition).with_context(|| format!("cannot add {}", addition.source.display()))
    })
}

fn add(tree: &mut Tree, Addition { source, destination }: &Addition) -> Result<()> {
    let mut target = from_root(destination)?;
    let is_folder = |tree: &Tree, place: &Path| tree.get(place).is_some_and(Node::is_folder);
    if destination.as_os_str().as_bytes().ends_with(b"/")
        || !source.metadata()?.is_dir() && is_folder(tree, &tree.resolve(&target, StayInRoot)?)
    {
        match source.file_name() {
            Some(name) => target.push(name),
            None => target.push(source.canonicalize()?.file_name().context("it has no name")?),
        }
    }
    walk(source, |found| {
        // A folder merges with the one that a link leads to, and anything else replaces the link.
        let (path, wants_folder) = (target.join(found.path), found.metadata.is_dir());
        let place = if wants_folder {
            tree.resolve(&path, StayInRoot)?
        } else {
            tree.place(&path, StayInRoot)?
        };
        let top = place.iter().next().unwrap_or_default().display();
        ensure!(!is_hidden(&place), "the file system on /{top} would hide it");
        match (wants_folder, tree.get(&place).map(Node::is_folder)) {
            (true, Some(true)) => return Ok(true),
            (true, Some(false)) => {
                bail!("/{} is there already, and is not a folder", place.display())
            }
            (false, Some(true)) => bail!("/{} is a folder", place.display()),
            _ => {}
        }
        let node = tree.read(found)?;
        tree.put(&place, node).map(|()| true)
    })
}

/// Whether a file system will be mounted over this place.
pub(crate) fn is_hidden(place: &Path) -> bool {
    KERNEL_FOLDERS.iter().any(|folder| place.starts_with(inside_root(folder)))
}

/// One of the guest's own absolute paths, as an archive names it.
pub(crate) fn inside_root(path: &str) -> &Path {
    Path::new(path.trim_start_matches('/'))
}

/// `path` relative to the root, which is also where commands start.
fn from_root(path: &Path) -> Result<PathBuf> {
    ensure!(!path.iter().any(|part| part == ".."), "the destination {} holds `..`", path.display());
    Ok(path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

#[cfg(test)]
mod tests {
    use std::{
        fs::{self, File, Permissions},
        os::unix::fs::{PermissionsExt, symlink},
        time::SystemTime,
    };

    use tempfile::TempDir;

    use super::*;

    fn sources() -> TempDir {
        let folder = TempDir::new().unwrap();
        let tree = folder.path().join("tree");
        fs::create_dir(&tree).unwrap();
        fs::set_permissions(&tree, Permissions::from_mode(0o750)).unwrap();
        for (name, mode) in [(&b"z"[..], 0o600), (b"a:b, \xff", 0o4755)] {
            let path = tree.join(OsStr::from_bytes(name));
            fs::write(&path, name).unwrap();
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        }
        symlink("nowhere", tree.join("link")).unwrap();
        folder
    }

    fn packed(folder: &TempDir, text: &[u8]) -> Result<Vec<u8>> {
        let mut base = Archive::new();
        base.directory("tmp", 0o1777)?;
        base.directory("usr", 0o755)?;
        base.directory("usr/lib", 0o755)?;
        base.symlink("lib", "usr/lib")?;
        base.file("init", 0o755, b"")?;
        let addition = Addition::parse(folder.path().join(OsStr::from_bytes(text)).as_os_str());
        Ok(pack(&[addition], &base.finish(), Size::from_mib(1))?.archive)
    }

    fn listing(text: &[u8]) -> Vec<String> {
        let describe = |entry: cpio::Entry| {
            format!("{:o} {}", entry.mode, entry.path.as_os_str().as_bytes().escape_ascii())
        };
        cpio::entries(&packed(&sources(), text).unwrap()).map(describe).collect()
    }

    #[test]
    fn a_folder_keeps_its_modes_and_links_and_is_sorted() {
        assert_eq!(
            listing(b"tree"),
            ["40750 tree", r"104755 tree/a:b, \xff", "120777 tree/link", "100600 tree/z"]
        );
    }

    #[test]
    fn only_missing_parents_are_made() {
        assert_eq!(listing(b"tree/z:/tmp/new/y"), ["40755 tmp/new", "100600 tmp/new/y"]);
        assert_eq!(listing(b"tree/z:lib/y"), ["100600 usr/lib/y"]);
    }

    #[test]
    fn a_file_goes_inside_a_destination_that_is_a_folder() {
        assert_eq!(listing(b"tree/z:/tmp"), ["100600 tmp/z"]);
        assert_eq!(listing(b"tree/z:/lib"), ["100600 usr/lib/z"]);
        assert_eq!(listing(b"tree/z:/new/"), ["40755 new", "100600 new/z"]);
    }

    #[test]
    fn both_sides_may_hold_colons() {
        assert_eq!(listing(b"tree/a:b, \xff"), [r"104755 a:b, \xff"]);
        assert_eq!(listing(b"tree/a:b, \xff:/c:d"), ["104755 c:d"]);
    }

    #[test]
    fn the_archive_does_not_depend_on_times_or_inodes() {
        let (first, second) = (sources(), sources());
        let file = File::open(second.path().join("tree/z")).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!(packed(&first, b"tree").unwrap(), packed(&second, b"tree").unwrap());
    }

    #[test]
    fn what_would_not_arrive_is_refused() {
        let folder = sources();
        File::create(folder.path().join("huge")).unwrap().set_len(1 << 40).unwrap();
        symlink("/dev/zero", folder.path().join("device")).unwrap();
        for (text, cause) in [
            ("missing:/x", "missing: No such file"),
            ("huge", "1 MiB at most"),
            ("device", "not a file"),
            ("tree:/dev/shm/x", "/dev would hide it"),
            ("tree:/init/x", "/init is there already"),
            ("tree:/tmp/../x", "holds `..`"),
        ] {
            let error = format!("{:#}", packed(&folder, text.as_bytes()).unwrap_err());
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
