//! A guest's disk: a file on this computer, served over the link.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Seek, SeekFrom},
    os::unix::{fs::FileTypeExt, net::UnixStream},
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use redoubt_protocol::{
    disk,
    host::{self, DiskId},
    stream::Duplex,
};

use crate::Machine;

const SECTOR_SIZE: u64 = 512;

/// An open disk file, locked against other runs.
#[derive(Debug)]
pub(crate) struct Disk {
    path: PathBuf,
    file: File,
    read_only: bool,
}

impl Disk {
    /// Opens the file for writing, or only for reading if the user may not write it.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_locked(path, true).with_context(|| unusable(path))
    }

    /// Opens the file so that other runs can share it.
    pub fn open_read_only(path: &Path) -> Result<Self> {
        Self::open_locked(path, false).with_context(|| unusable(path))
    }

    fn open_locked(path: &Path, writable: bool) -> Result<Self> {
        let metadata = fs::metadata(path)?;
        ensure!(
            metadata.is_file() || metadata.file_type().is_block_device(),
            "it is neither a file nor a block device"
        );
        let forbidden = [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem];
        let open = |write| File::options().read(true).write(write).open(path);
        // The permission bits are honoured even for root.
        let wanted = writable && !metadata.permissions().readonly();
        let (mut file, read_only) = match open(wanted) {
            Err(error) if forbidden.contains(&error.kind()) => (open(false)?, true),
            opened => (opened?, !wanted),
        };
        match if read_only { file.try_lock_shared() } else { file.try_lock() } {
            Err(TryLockError::WouldBlock) => bail!("it is in use by another run, or named twice"),
            locked => locked?,
        }
        ensure!(
            file.seek(SeekFrom::End(0))? >= SECTOR_SIZE,
            "it is smaller than one sector: give it a size, as with `truncate -s 64M`"
        );
        Ok(Self { path: path.to_owned(), file, read_only })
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
