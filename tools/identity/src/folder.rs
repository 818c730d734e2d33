//! Private files that change atomically.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, DirBuilder, File, Metadata, Permissions},
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{self, Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use rustix::{fs::OFlags, process::geteuid};
use zeroize::Zeroizing;

const PRIVATE_FOLDER: u32 = 0o700;
const PRIVATE_FILE: u32 = 0o600;

/// An open folder. It stays the same one if it is moved, and clones share it.
#[derive(Clone, Debug)]
pub struct Folder {
    path: PathBuf,
    handle: Arc<File>,
}

impl Folder {
    /// Returns `None` if there is nothing at `path`.
    pub(crate) fn open(path: &Path) -> io::Result<Option<Self>> {
        let Some(handle) = if_present(open_with(OFlags::DIRECTORY, path))? else { return Ok(None) };
        Ok(Some(Self { path: path::absolute(path)?, handle: Arc::new(handle) }))
    }

    /// Makes the folder and its parents, where they are missing.
    pub fn create(path: &Path) -> Result<Self> {
        if let Some(folder) = Self::open(path)? {
            return Ok(folder);
        }
        DirBuilder::new().recursive(true).mode(PRIVATE_FOLDER).create(path)?;
        let folder = Self::open(path)?.context("it was removed")?;
        // A parent that cannot be read cannot be flushed either.
        if let Ok(parent) = File::open(folder.entry("..")) {
            parent.sync_all()?;
        }
        Ok(folder)
    }

    /// Where the folder was when it was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A path to an entry, for this process and for children that inherit the folder's descriptor.
    /// It is short enough for a socket's address, and has nothing that an option's syntax minds.
    pub fn entry(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new("/proc/self/fd").join(self.handle.as_raw_fd().to_string()).join(name)
    }

    /// Waits for the sole right to change the folder. It lasts while the result is open anywhere.
    pub(crate) fn lock(&self) -> io::Result<File> {
        let lock = File::open(self.entry("."))?;
        lock.lock()?;
        Ok(lock)
    }

    /// Whether the folder holds nothing, except what an interrupted write of `first` has left.
    pub(crate) fn is_unused(&self, first: &str) -> io::Result<bool> {
        let leftover = draft(first.as_ref());
        Ok(fs::read_dir(self.entry("."))?.flatten().all(|entry| entry.file_name() == leftover))
    }

    pub(crate) fn has(&self, name: impl AsRef<Path>) -> io::Result<bool> {
        Ok(if_present(self.entry(name).symlink_metadata())?.is_some())
    }

    /// Refuses a folder of another user's.
    pub(crate) fn check_owner(&self) -> Result<()> {
        check_owner(&self.handle.metadata()?)
    }

    /// Takes from other users all access to the folder, and to those of `entries` that exist.
    pub fn make_private(&self, entries: &[&str]) -> Result<()> {
        make_private(&self.entry("."))?;
        entries.iter().try_for_each(|name| {
            make_private(&self.entry(name)).with_context(|| format!("its file `{name}`"))
        })
    }

    /// Reads a regular file of at most `limit` bytes, if it exists.
    pub(crate) fn read(&self, name: &str, limit: usize) -> Result<Option<Zeroizing<Vec<u8>>>> {
        let read = || {
            let opened = open_with(OFlags::NONBLOCK, &self.entry(name));
            let Some(file) = if_present(opened)? else { return Ok(None) };
            let metadata = file.metadata()?;
            ensure!(metadata.is_file(), "it is not a regular file");
            ensure!(metadata.len() <= limit as u64, "it is damaged: it has over {limit} bytes");
            Ok(Some(read_up_to(file, metadata.len() as usize)?))
        };
        read().with_context(|| format!("cannot read its file `{name}`"))
    }

    /// Replaces a file, durably and all at once. The caller holds the folder's lock.
    pub(crate) fn write(&self, name: impl AsRef<OsStr>, content: &[u8]) -> Result<()> {
        let name = name.as_ref();
        let write = || {
            let draft = self.entry(draft(name));
            if_present(fs::remove_file(&draft))?;
            let mut file =
                File::options().write(true).create_new(true).mode(PRIVATE_FILE).open(&draft)?;
            file.write_all(content)?;
            file.sync_all()?;
            fs::rename(draft, self.entry(name))?;
            self.handle.sync_all()
        };
        write().with_context(|| format!("cannot write the file `{}`", name.display()))
    }

    /// Removes a file durably, if it exists.
    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        let removed = if_present(fs::remove_file(self.entry(name)));
        removed
            .and_then(|_| self.handle.sync_all())
            .with_context(|| format!("cannot remove `{name}`"))
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}

/// The name under which a file is written, before it is renamed.
fn draft(name: &OsStr) -> OsString {
    [name, ".new".as_ref()].into_iter().collect()
}

fn open_with(flags: OFlags, path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(flags.bits().cast_signed()).open(path)
}

/// Turns "no such file" into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Reads into a buffer that never grows, since growing would leave copies behind.
pub(crate) fn read_up_to(file: File, limit: usize) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut content = Zeroizing::new(Vec::with_capacity(limit + 1));
    file.take(limit as u64).read_to_end(&mut content)?;
    Ok(content)
}

/// Takes from other users all access to a file or folder, if it exists.
pub(crate) fn make_private(path: &Path) -> Result<()> {
    let Some(metadata) = if_present(path.metadata())? else { return Ok(()) };
    check_owner(&metadata)?;
    if metadata.mode() & 0o077 != 0 && (metadata.is_file() || metadata.is_dir()) {
        let mode = if metadata.is_dir() { PRIVATE_FOLDER } else { PRIVATE_FILE };
        fs::set_permissions(path, Permissions::from_mode(mode))
            .context("other users have access to it, and that cannot be changed")?;
    }
    Ok(())
}

fn check_owner(metadata: &Metadata) -> Result<()> {
    ensure!(metadata.uid() == geteuid().as_raw(), "it belongs to another user");
    Ok(())
}
