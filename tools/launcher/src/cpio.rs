//! Writes the "newc" cpio archives that Linux unpacks as its initramfs.
//!
//! An archive depends only on the calls that made it: root owns every entry, and every time is
//! zero. So it can be measured. The `cpio` crate would refuse names that are not UTF-8.

use std::{ffi::OsStr, iter, os::unix::ffi::OsStrExt, path::Path};

use anyhow::{Context, Result, ensure};

const DIRECTORY: u32 = 0o040_000;
const FILE: u32 = 0o100_000;
const SYMLINK: u32 = 0o120_000;
const PERMISSIONS: u32 = 0o7777;

const MAGIC: &[u8] = b"070701";
const HEADER_SIZE: usize = MAGIC.len() + 13 * 8;
const TRAILER: &str = "TRAILER!!!";
/// Linux silently skips an entry with a longer name.
const LONGEST_NAME: usize = 4095;

/// An archive being written. Paths are relative to its root, and a folder must come before what is
/// in it.
#[derive(Debug, Default)]
pub struct Archive {
    bytes: Vec<u8>,
    entries: u32,
}

impl Archive {
    /// An empty archive.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty archive that stays in place up to `size` bytes, and so leaves no copies behind.
    pub fn with_capacity(size: usize) -> Self {
        Self { bytes: Vec::with_capacity(size), entries: 0 }
    }

    /// Adds a folder with the permissions in `mode`.
    pub fn directory(&mut self, path: impl AsRef<Path>, mode: u32) -> Result<()> {
        self.entry(path.as_ref(), DIRECTORY | mode & PERMISSIONS, None, &[])
    }

    /// Adds a file with the permissions in `mode`.
    pub fn file(&mut self, path: impl AsRef<Path>, mode: u32, content: &[u8]) -> Result<()> {
        self.entry(path.as_ref(), FILE | mode & PERMISSIONS, None, content)
    }

    /// Adds a file that will have more names, and returns its inode for [`Self::hard_link`].
    pub(crate) fn linked_file(&mut self, path: &Path, mode: u32, content: &[u8]) -> Result<u32> {
        let inode = self.entries + 1;
        self.entry(path, FILE | mode & PERMISSIONS, Some(inode), content).map(|()| inode)
    }

    /// Adds another name for a file.
    pub(crate) fn hard_link(&mut self, path: &Path, mode: u32, inode: u32) -> Result<()> {
        self.entry(path, FILE | mode & PERMISSIONS, Some(inode), &[])
    }

    /// Adds a symbolic link to `target`.
    pub fn symlink(&mut self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
        let target = target.as_ref().as_os_str().as_bytes();
        self.entry(path.as_ref(), SYMLINK | 0o777, None, target)
    }

    /// Ends the archive. Its length is a multiple of four, so another can follow it.
    pub fn finish(mut self) -> Vec<u8> {
        self.header(TRAILER.as_bytes(), 0, None, 0);
        self.bytes
    }

    fn entry(&mut self, path: &Path, mode: u32, shared: Option<u32>, data: &[u8]) -> Result<()> {
        // A file of the trailer's name would end the archive.
        let path = if path == Path::new(TRAILER) { &Path::new(".").join(path) } else { path };
        let name = path.as_os_str().as_bytes();
        ensure!(name.len() <= LONGEST_NAME, "the path is longer than {LONGEST_NAME} bytes");
        let size = u32::try_from(data.len()).ok().context("the file has 4 GiB or more")?;
        self.header(name, mode, shared, size);
        self.bytes.extend(data);
        self.pad();
        Ok(())
    }

    /// Linux links entries that have the same inode, if they say that it is `shared`.
    fn header(&mut self, name: &[u8], mode: u32, shared: Option<u32>, size: u32) {
        self.entries += 1;
        let (inode, links) = shared.map_or((self.entries, 1), |inode| (inode, 2));
        let name_size = name.len() as u32 + 1;
        self.bytes.extend(MAGIC);
        // The zeros are the owner, group, time, device numbers and checksum.
        for field in [inode, mode, 0, 0, links, 0, size, 0, 0, 0, 0, name_size, 0] {
            self.bytes.extend(format!("{field:08x}").as_bytes());
        }
        self.bytes.extend(name);
        self.bytes.push(0);
        self.pad();
    }

    fn pad(&mut self) {
        self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
    }
}

/// One entry of an archive.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Entry<'a> {
    pub path: &'a Path,
    pub mode: u32,
    pub data: &'a [u8],
}

/// The entries of an uncompressed archive, up to its trailer or the first that is malformed.
pub(crate) fn entries(mut archive: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    iter::from_fn(move || {
        let fields = archive.strip_prefix(MAGIC)?;
        let field = |index: usize| {
            u32::from_str_radix(str::from_utf8(fields.get(8 * index..)?.get(..8)?).ok()?, 16).ok()
        };
        let (mode, size, name_size) = (field(1)?, field(6)? as usize, field(11)? as usize);
        let name = archive.get(HEADER_SIZE..)?.get(..name_size.checked_sub(1)?)?;
        let rest = archive.get((HEADER_SIZE + name_size).next_multiple_of(4)..)?;
        let entry = Entry { path: OsStr::from_bytes(name).as_ref(), mode, data: rest.get(..size)? };
        archive = rest.get(size.next_multiple_of(4)..)?;
        (name != TRAILER.as_bytes()).then_some(entry)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_named_like_the_trailer_does_not_end_the_archive() {
        let mut archive = Archive::new();
        archive.file(TRAILER, 0o644, b"odd").unwrap();
        archive.symlink("after", "target").unwrap();
        assert_eq!(
            entries(&archive.finish()).collect::<Vec<_>>(),
            [
                Entry { path: "./TRAILER!!!".as_ref(), mode: 0o100_644, data: b"odd" },
                Entry { path: "after".as_ref(), mode: 0o120_777, data: b"target" },
            ]
        );
    }

    #[test]
    fn a_truncated_archive_yields_only_whole_entries() {
        let mut archive = Archive::new();
        archive.file("a", 0o644, b"data").unwrap();
        let (entry_size, archive) = (archive.bytes.len(), archive.finish());
        for length in 0..archive.len() {
            assert_eq!(entries(&archive[..length]).count(), usize::from(length >= entry_size));
        }
    }

    #[test]
    fn a_name_that_linux_would_skip_is_refused() {
        assert!(Archive::new().directory("a".repeat(LONGEST_NAME), 0o755).is_ok());
        assert!(Archive::new().directory("a".repeat(LONGEST_NAME + 1), 0o755).is_err());
    }
}
