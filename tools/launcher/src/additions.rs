//! The user's files, packed to be unpacked over a root file system.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, File, Metadata},
    io::Read,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::FileType;

use crate::{
    Size,
    cpio::{self, Archive},
};

/// File systems that are mounted over whatever the archive puts there.
const MOUNTED: [&str; 3] = ["dev", "proc", "sys"];
const DEEPEST: usize = 256;
const PAGE_SIZE: u64 = 4096;
/// About what Linux spends on a file beside its pages.
const ENTRY_COST: u64 = 1024;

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
pub(crate) fn pack(additions: &[Addition], base: &[u8], limit: Size) -> Result<Vec<u8>> {
    let mut tree = BTreeMap::from([(PathBuf::new(), FileType::Directory)]);
    for entry in cpio::entries(base) {
        if let Ok(path) = from_root(entry.path) {
            tree.insert(path, FileType::from_raw_mode(entry.mode));
        }
    }
    let mut packer = Packer { archive: Archive::new(), tree, footprint: 0, limit };
    for addition in additions {
        packer
            .add(addition)
            .with_context(|| format!("cannot add {}", addition.source.display()))?;
    }
    Ok(packer.archive.finish())
}

struct Packer {
    archive: Archive,
    /// What the root file system holds so far. Linux skips an entry that has no parent, and
    /// replaces a link or changes a folder's mode if the archive names it again.
    tree: BTreeMap<PathBuf, FileType>,
    footprint: u64,
    limit: Size,
}

impl Packer {
    fn add(&mut self, Addition { source, destination }: &Addition) -> Result<()> {
        let metadata = fs::metadata(source)?;
        let mut target = from_root(destination)?;
        if destination.as_os_str().as_bytes().ends_with(b"/")
            || !metadata.is_dir() && self.tree.get(&target) == Some(&FileType::Directory)
        {
            match source.file_name() {
                Some(name) => target.push(name),
                None => target.push(source.canonicalize()?.file_name().context("it has no name")?),
            }
        }
        let parents: Vec<_> = target.ancestors().skip(1).collect();
        for parent in parents.into_iter().rev() {
            self.folder(parent, 0o755)?;
        }
        self.copy(source, &metadata, &target)
    }

    fn copy(&mut self, source: &Path, metadata: &Metadata, target: &Path) -> Result<()> {
        ensure!(target.iter().count() <= DEEPEST, "folders nest more than {DEEPEST} deep");
        let unreadable = || format!("cannot read {}", source.display());
        if metadata.is_dir() {
            self.folder(target, metadata.mode())?;
            let children = fs::read_dir(source).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let mut children = children.with_context(unreadable)?;
            children.sort_by_key(fs::DirEntry::file_name);
            children.iter().try_for_each(|child| {
                let metadata = child.metadata().with_context(unreadable)?;
                self.copy(&child.path(), &metadata, &target.join(child.file_name()))
            })
        } else if metadata.is_symlink() {
            self.record(target, FileType::Symlink, 0)?;
            self.archive.symlink(target, fs::read_link(source).with_context(unreadable)?)
        } else if metadata.is_file() {
            self.record(target, FileType::RegularFile, metadata.len())?;
            let mut content = Vec::new();
            File::open(source)
                .and_then(|file| file.take(self.limit.bytes()).read_to_end(&mut content))
                .with_context(unreadable)?;
            self.archive.file(target, metadata.mode(), &content)
        } else {
            bail!("{} is not a file, a folder or a symbolic link", source.display())
        }
    }

    fn folder(&mut self, target: &Path, mode: u32) -> Result<()> {
        match self.tree.get(target) {
            Some(FileType::Directory | FileType::Symlink) => Ok(()),
            Some(_) => bail!("/{} is there already, and is not a folder", target.display()),
            None => {
                self.record(target, FileType::Directory, 0)?;
                self.archive.directory(target, mode)
            }
        }
    }

    fn record(&mut self, target: &Path, kind: FileType, size: u64) -> Result<()> {
        if let Some(mounted) = MOUNTED.iter().find(|mounted| target.starts_with(mounted)) {
            bail!("the file system on /{mounted} would hide it");
        }
        let before = self.tree.insert(target.to_owned(), kind);
        ensure!(before != Some(FileType::Directory), "/{} is a folder", target.display());
        self.footprint += ENTRY_COST + size.next_multiple_of(PAGE_SIZE);
        ensure!(
            self.footprint <= self.limit.bytes(),
            "with this much memory, the added files may take {} at most",
            self.limit
        );
        Ok(())
    }
}

/// `path` relative to the root, which is also where commands start.
fn from_root(path: &Path) -> Result<PathBuf> {
    ensure!(!path.iter().any(|part| part == ".."), "the destination {} holds `..`", path.display());
    Ok(path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

#[cfg(test)]
mod tests {
    use std::{
        fs::Permissions,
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
        base.symlink("lib", "usr/lib")?;
        base.file("init", 0o755, b"")?;
        let addition = Addition::parse(folder.path().join(OsStr::from_bytes(text)).as_os_str());
        pack(&[addition], &base.finish(), Size::from_mib(1))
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
        assert_eq!(listing(b"tree/z:lib/y"), ["100600 lib/y"]);
    }

    #[test]
    fn a_file_goes_inside_a_destination_that_is_a_folder() {
        assert_eq!(listing(b"tree/z:/tmp"), ["100600 tmp/z"]);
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
