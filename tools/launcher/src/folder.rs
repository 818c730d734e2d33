//! The entries of a machine's folder that last only while it is up. [`redoubt_identity`] has the rest.
//!
//! | Entry | Holds |
//! |---|---|
//! | `lock` | Nothing. Whoever runs the machine holds an `flock` on it |
//! | `socket` | The supervisor's socket, while the machine is up |
//!
//! No file says that the machine is up, so none can be stale after `kill -9`.

use std::{
    fs::{self, File, TryLockError},
    io::ErrorKind,
    os::unix::{
        fs::OpenOptionsExt,
        net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use redoubt_identity::{Folder, Machine};

const LOCK_FILE: &str = "lock";
const SOCKET: &str = "socket";

/// An open machine folder. Clones share it.
#[derive(Clone, Debug)]
pub struct MachineFolder(Folder);

/// The sole right to run a machine. It ends with this value, or with the process.
#[derive(Debug)]
pub struct Claim {
    folder: MachineFolder,
    _lock: File,
}

impl MachineFolder {
    /// The user's default machine: `redoubt/machine` in the XDG data folder.
    pub fn default_path() -> Result<PathBuf> {
        Machine::default_path()
    }

    /// Opens the machine at `path`. A missing or empty folder becomes a new machine, which gets
    /// its identity when it first needs one.
    pub fn create(path: &Path) -> Result<Self> {
        Machine::reserve_folder(path).map(Self)
    }

    /// Opens the machine at `path`, if one has been made there. It makes nothing.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        Ok(Machine::find_folder(path)?.map(Self))
    }

    /// Where the folder is.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Takes the right to run the machine, unless another process has it.
    pub fn claim(&self) -> Result<Option<Claim>> {
        let lock =
            File::options().append(true).create(true).mode(0o600).open(self.0.entry(LOCK_FILE));
        let lock = lock.with_context(|| self.unusable())?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.with_context(|| self.unusable())?,
        }
        self.remove_socket();
        Ok(Some(Claim { folder: self.clone(), _lock: lock }))
    }

    /// Connects to the supervisor, if there is one.
    pub(crate) fn connect(&self) -> Result<Option<UnixStream>> {
        let absent = [ErrorKind::NotFound, ErrorKind::ConnectionRefused];
        match UnixStream::connect(self.socket()) {
            Err(error) if absent.contains(&error.kind()) => Ok(None),
            connected => connected.map(Some).with_context(|| self.unusable()),
        }
    }

    /// Whether a supervisor's socket is still in the folder.
    pub(crate) fn has_socket(&self) -> bool {
        self.socket().exists()
    }

    fn socket(&self) -> PathBuf {
        self.0.entry(SOCKET)
    }

    fn unusable(&self) -> String {
        format!("cannot use {} as a machine's folder", self.path().display())
    }

    fn remove_socket(&self) {
        let _ = fs::remove_file(self.socket());
    }
}

impl Claim {
    pub(crate) fn listen(&self) -> Result<UnixListener> {
        UnixListener::bind(self.folder.socket()).with_context(|| self.folder.unusable())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.folder.remove_socket();
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    #[test]
    fn one_claim_listens_under_a_long_path_and_over_a_stale_socket() {
        let parent = TempDir::new().unwrap();
        let folder = MachineFolder::create(&parent.path().join("x".repeat(200))).unwrap();
        fs::write(folder.socket(), "").unwrap();
        assert!(folder.connect().unwrap().is_none());

        let claim = folder.claim().unwrap().unwrap();
        let _listener = claim.listen().unwrap();
        assert!(folder.claim().unwrap().is_none());
        assert!(folder.connect().unwrap().is_some());
        drop(claim);
        assert!(!folder.has_socket());
    }
}
