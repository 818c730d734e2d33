//! A guest's disk: a file on this computer, served over the link.

use std::{
    fs::{self, File, Metadata, TryLockError},
    io::{self, ErrorKind, Seek, SeekFrom},
    os::unix::{
        fs::{FileTypeExt, MetadataExt},
        net::UnixStream,
    },
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result, anyhow, ensure};
use redoubt_protocol::{
    disk,
    host::{self, DiskId},
    stream::Duplex,
};

use serde::{Deserialize, Serialize};

use crate::Machine;

const SECTOR_SIZE: u64 = 512;

/// An open disk file.
#[derive(Debug)]
pub(crate) struct Disk {
    path: PathBuf,
    file: File,
    read_only: bool,
}

/// What it takes to open a disk again, for a realm that has moved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DiskNote {
    #[serde(with = "crate::wire::path")]
    pub path: PathBuf,
    read_only: bool,
    size: u64,
    /// Its device and its inode.
    identity: (u64, u64),
}

impl DiskNote {
    /// Fails if the path no longer leads to the file that the guest has.
    pub fn check_in_place(&self) -> Result<()> {
        let is_same = fs::metadata(&self.path).is_ok_and(|found| identity(&found) == self.identity);
        ensure!(is_same, "its disk {} has been removed or replaced", self.path.display());
        Ok(())
    }

    /// Opens the disk as it was, at `path`, but does not lock it: the source may still have it.
    pub fn reopen(&self, path: &Path) -> Result<Disk> {
        let reopen = || {
            let disk = Disk::open_unlocked(path, !self.read_only)?;
            ensure!(
                disk.read_only == self.read_only,
                "the realm writes to it, and it is read-only"
            );
            let (size, expected) = (disk.size()?, self.size);
            ensure!(size == expected, "it has {size} bytes, and the realm left one of {expected}");
            Ok(disk)
        };
        reopen().with_context(|| unusable(path))
    }
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

impl Disk {
    /// Opens the file for writing, or only for reading if the user may not write it.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_locked(path, true)
    }

    /// Opens the file so that other runs can share it.
    pub fn open_read_only(path: &Path) -> Result<Self> {
        Self::open_locked(path, false)
    }

    fn open_locked(path: &Path, writable: bool) -> Result<Self> {
        let disk = Self::open_unlocked(path, writable).with_context(|| unusable(path))?;
        disk.lock().map(|()| disk)
    }

    fn open_unlocked(path: &Path, writable: bool) -> Result<Self> {
        let metadata = fs::metadata(path)?;
        ensure!(
            metadata.is_file() || metadata.file_type().is_block_device(),
            "it is neither a file nor a block device"
        );
        let forbidden = [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem];
        let open = |write| File::options().read(true).write(write).open(path);
        // The permission bits are honoured even for root.
        let wanted = writable && !metadata.permissions().readonly();
        let (file, read_only) = match open(wanted) {
            Err(error) if forbidden.contains(&error.kind()) => (open(false)?, true),
            opened => (opened?, !wanted),
        };
        let disk = Self { path: path.to_owned(), file, read_only };
        ensure!(
            disk.size()? >= SECTOR_SIZE,
            "it is smaller than one sector: give it a size, as with `truncate -s 64M`"
        );
        Ok(disk)
    }

    /// Locks the file, for as long as this or a clone has it open.
    pub fn lock(&self) -> Result<()> {
        let Self { path, file, read_only } = self;
        let locked = if *read_only { file.try_lock_shared() } else { file.try_lock() };
        let explain = |error| match error {
            TryLockError::WouldBlock => anyhow!("it is in use by another run, or named twice"),
            TryLockError::Error(error) => error.into(),
        };
        locked.map_err(explain).with_context(|| unusable(path))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { path: self.path.clone(), file: self.file.try_clone()?, ..*self })
    }

    fn size(&self) -> io::Result<u64> {
        (&self.file).seek(SeekFrom::End(0))
    }

    pub fn note(&self) -> io::Result<DiskNote> {
        Ok(DiskNote {
            path: self.path.canonicalize().unwrap_or_else(|_| self.path.clone()),
            read_only: self.read_only,
            size: self.size()?,
            identity: identity(&self.file.metadata()?),
        })
    }

    /// Offers the disk to the host, and serves it in the background.
    pub fn attach(self, machine: &Machine) -> Result<(DiskId, ServedDisk)> {
        let (stream, id) = machine.request(host::attach_disk)?;
        let Self { path, file, read_only } = self;
        let mut served = stream.try_clone()?;
        let server = thread::spawn(move || disk::serve(&mut served, &file, read_only));
        Ok((id, ServedDisk { path, read_only, stream, server: Some(server) }))
    }
}

fn unusable(path: &Path) -> String {
    format!("cannot use the disk {}", path.display())
}

/// A disk in use. Dropping it takes it away from the guest.
pub(crate) struct ServedDisk {
    path: PathBuf,
    pub read_only: bool,
    stream: UnixStream,
    server: Option<JoinHandle<io::Result<()>>>,
}

impl ServedDisk {
    /// Returns once every write is durable and the file is unlocked.
    pub fn detach(&mut self) -> Result<()> {
        self.stream.close();
        let Some(server) = self.server.take() else { return Ok(()) };
        let served = server.join().map_err(|_| anyhow!("the disk's server panicked"))?;
        served.with_context(|| format!("the disk {} failed", self.path.display()))
    }
}

impl Drop for ServedDisk {
    fn drop(&mut self) {
        let _ = self.detach();
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use tempfile::NamedTempFile;

    use super::*;

    fn refusal(path: &Path) -> String {
        format!("{:#}", Disk::open(path).unwrap_err())
    }

    #[test]
    fn a_writable_disk_has_one_user() {
        let image = NamedTempFile::new().unwrap();
        assert!(refusal(image.path()).contains("smaller than one sector"));
        let image = NamedTempFile::new().unwrap();
        image.as_file().set_len(SECTOR_SIZE).unwrap();
        let first = Disk::open(image.path()).unwrap();
        assert!(!first.read_only);
        assert!(refusal(image.path()).contains("in use"));
    }

    #[test]
    fn a_read_only_disk_can_be_shared() {
        let image = NamedTempFile::new().unwrap();
        image.as_file().set_len(SECTOR_SIZE).unwrap();
        fs::set_permissions(image.path(), fs::Permissions::from_mode(0o444)).unwrap();
        let disks = [Disk::open(image.path()).unwrap(), Disk::open(image.path()).unwrap()];
        assert!(disks.iter().all(|disk| disk.read_only));
    }

    #[test]
    fn a_folder_is_no_disk() {
        assert!(refusal(Path::new("/")).contains("neither a file nor a block device"));
    }
}
