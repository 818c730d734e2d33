//! A machine's folder.
//!
//! | Entry | Holds |
//! |---|---|
//! | `version` | The format of the folder. It is written once, by a rename |
//! | `lock` | Nothing. Whoever runs the machine holds an `flock` on it |
//! | `socket` | The supervisor's socket, while the machine is up |
//!
//! No file says that the machine is up, so none can be stale after `kill -9`.

use std::{
    env,
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::AsRawFd,
        unix::{
            fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
            net::{UnixListener, UnixStream},
        },
    },
    path::{self, Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use rustix::{fs::OFlags, process::geteuid};

const VERSION_FILE: &str = "version";
const NEW_VERSION_FILE: &str = "version.new";
const LOCK_FILE: &str = "lock";
const SOCKET: &str = "socket";

const VERSION: &str = "redoubt machine 1\n";
const PRIVATE_FOLDER: u32 = 0o700;
const PRIVATE_FILE: u32 = 0o600;

/// An open machine folder. Clones share it.
#[derive(Clone, Debug)]
pub struct MachineFolder {
    path: PathBuf,
    handle: Arc<File>,
}

/// The sole right to run a machine. It ends with this value, or with the process.
#[derive(Debug)]
pub struct Claim {
    folder: MachineFolder,
    _lock: File,
}

impl MachineFolder {
    /// The user's default machine: `redoubt/machine` in the XDG data folder.
    pub fn default_path() -> Result<PathBuf> {
        let data = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|p| p.is_absolute());
        let data = data.or_else(|| Some(env::home_dir()?.join(".local/share")));
        Ok(data.context("there is no home folder: name a machine")?.join("redoubt/machine"))
    }

    /// Opens the machine at `path`. A missing or empty folder becomes a new machine.
    pub fn create(path: &Path) -> Result<Self> {
        let create = || {
            DirBuilder::new().recursive(true).mode(PRIVATE_FOLDER).create(path)?;
            Self::load(path, true)?.context("it was removed")
        };
        create().with_context(|| unusable(path))
    }

    /// Opens the machine at `path`, if one has been made there. It makes nothing.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        Self::load(path, false).with_context(|| unusable(path))
    }

    fn load(path: &Path, initialize: bool) -> Result<Option<Self>> {
        let only_folder = OFlags::DIRECTORY.bits().cast_signed();
        let handle = match File::options().read(true).custom_flags(only_folder).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            handle => Arc::new(handle?),
        };
        let metadata = handle.metadata()?;
        ensure!(metadata.uid() == geteuid().as_raw(), "it belongs to another user");
        let this = Self { path: path::absolute(path)?, handle };

        // The folder's own lock keeps two first uses apart.
        this.handle.lock()?;
        let made = this.has_version()?;
        if !made {
            let mut entries = fs::read_dir(this.entry("."))?.flatten();
            let unused = entries.all(|entry| entry.file_name() == NEW_VERSION_FILE);
            ensure!(unused, "it is not empty, and holds no machine");
            if !initialize {
                return Ok(None);
            }
        }
        if metadata.mode() & 0o777 != PRIVATE_FOLDER {
            this.handle.set_permissions(Permissions::from_mode(PRIVATE_FOLDER))?;
        }
        if !made {
            this.write_version()?;
        }
        this.handle.unlock()?;
        Ok(Some(this))
    }

    fn has_version(&self) -> Result<bool> {
        let path = self.entry(VERSION_FILE);
        if !path.is_file() {
            return Ok(false);
        }
        let mut version = Vec::new();
        File::open(path)?.take(64).read_to_end(&mut version)?;
        ensure!(
            version == VERSION.as_bytes(),
            "its version is \"{}\", and this program knows only \"{}\"",
            version.trim_ascii().escape_ascii(),
            VERSION.trim()
        );
        Ok(true)
    }

    fn write_version(&self) -> io::Result<()> {
        let mut file = self.create_file(NEW_VERSION_FILE)?;
        file.write_all(VERSION.as_bytes())?;
        file.sync_all()?;
        fs::rename(self.entry(NEW_VERSION_FILE), self.entry(VERSION_FILE))?;
        self.handle.sync_all()
    }

    fn create_file(&self, name: &str) -> io::Result<File> {
        let mut options = File::options();
        options.write(true).create(true).truncate(true).mode(PRIVATE_FILE).open(self.entry(name))
    }

    /// A path that is short enough for a socket's address, however long the folder's own is.
    fn entry(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.handle.as_raw_fd()).into()
    }

    /// Where the folder is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Takes the right to run the machine, unless another process has it.
    pub fn claim(&self) -> Result<Option<Claim>> {
        let lock = self.create_file(LOCK_FILE).with_context(|| unusable(&self.path))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.with_context(|| unusable(&self.path))?,
        }
        self.remove_socket();
        Ok(Some(Claim { folder: self.clone(), _lock: lock }))
    }

    /// Connects to the supervisor, if there is one.
    pub(crate) fn connect(&self) -> Result<Option<UnixStream>> {
        let absent = [ErrorKind::NotFound, ErrorKind::ConnectionRefused];
        match UnixStream::connect(self.entry(SOCKET)) {
            Err(error) if absent.contains(&error.kind()) => Ok(None),
            connected => connected.map(Some).with_context(|| unusable(&self.path)),
        }
    }

    /// Whether a supervisor's socket is still in the folder.
    pub(crate) fn has_socket(&self) -> bool {
        self.entry(SOCKET).exists()
    }

    fn remove_socket(&self) {
        let _ = fs::remove_file(self.entry(SOCKET));
    }
}

impl Claim {
    pub(crate) fn listen(&self) -> Result<UnixListener> {
        UnixListener::bind(self.folder.entry(SOCKET)).with_context(|| unusable(&self.folder.path))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.folder.remove_socket();
    }
}

fn unusable(path: &Path) -> String {
    format!("cannot use {} as a machine's folder", path.display())
}

#[cfg(test)]
mod tests {
    use std::thread;

    use tempfile::TempDir;

    use super::*;

    fn mode(path: &Path) -> u32 {
        fs::metadata(path).unwrap().mode() & 0o777
    }

    #[test]
    fn racing_first_uses_all_get_one_private_machine() {
        let parent = TempDir::new().unwrap();
        let path = parent.path().join("a/b");
        assert!(MachineFolder::open(&path).unwrap().is_none());
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| MachineFolder::create(&path).unwrap());
            }
        });
        assert_eq!(fs::read_to_string(path.join(VERSION_FILE)).unwrap(), VERSION);
        assert_eq!((mode(&path), mode(&path.join(VERSION_FILE))), (PRIVATE_FOLDER, PRIVATE_FILE));
    }

    #[test]
    fn a_creation_that_was_killed_is_completed() {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(NEW_VERSION_FILE), "redou").unwrap();
        MachineFolder::create(folder.path()).unwrap();
        assert!(MachineFolder::open(folder.path()).unwrap().is_some());
    }

    #[test]
    fn another_version_and_a_folder_of_other_files_are_refused_untouched() {
        for (name, cause) in [(VERSION_FILE, "redoubt machine 2"), ("notes", "not empty")] {
            let folder = TempDir::new().unwrap();
            fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
            fs::write(folder.path().join(name), "redoubt machine 2\n").unwrap();
            let error = format!("{:#}", MachineFolder::create(folder.path()).unwrap_err());
            assert!(error.contains(cause), "{error}");
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
            assert_eq!(mode(folder.path()), 0o755);
        }
    }

    #[test]
    fn one_claim_listens_under_a_long_path_and_over_a_stale_socket() {
        let parent = TempDir::new().unwrap();
        let folder = MachineFolder::create(&parent.path().join("x".repeat(200))).unwrap();
        fs::write(folder.entry(SOCKET), "").unwrap();
        assert!(folder.connect().unwrap().is_none());

        let claim = folder.claim().unwrap().unwrap();
        let _listener = claim.listen().unwrap();
        assert!(folder.claim().unwrap().is_none());
        assert!(folder.connect().unwrap().is_some());
        drop(claim);
        assert!(!folder.has_socket());
    }
}
