//! What the consoles printed in the last boots, on the disk.
//!
//! | Path in the store | Holds |
//! |---|---|
//! | `v1/TIME-PID/` | One boot. Whoever runs the machine holds an `flock` on the folder |
//! | `machine` in there | The path of the machine's folder. A throwaway machine has none |
//! | `LAYER.log` in there | A console. Whoever writes it holds an `flock` on it |

use std::{
    cmp::Reverse,
    ffi::OsString,
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Read, Write},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    },
    path::{self, Path, PathBuf},
    process,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{MachineFolder, log::printable};

const FORMAT: &str = "v1";
const MACHINE: &str = "machine";
const SUFFIX: &str = ".log";
/// The consoles that come before the guests', from the bottom up.
const MACHINE_LAYERS: [&str; 3] = ["emulator", "monitor", "host"];
const GUEST_PREFIX: &str = "guest-";

/// How many boots stay, and how many guests of each, beside those that are still running.
const KEPT_BOOTS: usize = 16;
const KEPT_GUESTS: usize = 16;
/// A file that would grow beyond this loses its older half.
const LARGEST_FILE: u64 = 256 << 10;

/// A folder that keeps the consoles of the last boots, within a bounded size.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogStore {
    #[serde(with = "crate::wire::path")]
    folder: PathBuf,
    machine: Option<OsString>,
}

/// The consoles of one boot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BootLogs(#[serde(with = "crate::wire::path")] PathBuf);

/// What one layer has printed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Console {
    /// `emulator`, `monitor`, `host`, or `guest-` and a guest's name.
    pub layer: String,
    /// Its last lines, without control characters.
    pub text: String,
}

impl LogStore {
    /// The store in `folder`, which is made when a machine boots.
    pub fn new(folder: &Path) -> Result<Self> {
        Ok(Self { folder: path::absolute(folder)?.join(FORMAT), machine: None })
    }

    /// The user's own: `redoubt/logs` in the XDG data folder.
    pub fn of_user() -> Result<Self> {
        Self::new(&MachineFolder::default_path()?.with_file_name("logs"))
    }

    /// The part of the store that belongs to the machine in the folder `machine`.
    pub fn of_machine(&self, machine: &Path) -> Self {
        let machine = machine.canonicalize().unwrap_or_else(|_| machine.to_owned());
        Self { folder: self.folder.clone(), machine: Some(machine.into()) }
    }

    /// The boots that are kept, the last one first.
    pub fn boots(&self) -> Result<Vec<BootLogs>> {
        let folders = list(&self.folder, "").with_context(|| unreadable(&self.folder))?;
        let mut boots: Vec<_> = folders.into_iter().map(BootLogs).collect();
        boots.retain(|boot| boot.started().is_some());
        if let Some(machine) = &self.machine {
            boots.retain(|boot| boot.machine().is_some_and(|found| found == *machine));
        }
        boots.sort_by_key(|boot| Reverse(boot.started()));
        Ok(boots)
    }

    /// Makes room for a new boot, which counts as running while the returned file is open.
    pub(crate) fn begin(&self) -> Result<(BootLogs, File)> {
        let all = Self { machine: None, ..self.clone() };
        prune(all.boots()?.into_iter().map(|boot| boot.0), KEPT_BOOTS - 1);
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos();
        let folder = self.folder.join(format!("{now}-{}", process::id()));
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let lock = File::open(&folder)?;
        lock.lock()?;
        if let Some(machine) = &self.machine {
            create(&folder.join(MACHINE))?.write_all(machine.as_bytes())?;
        }
        Ok((BootLogs(folder), lock))
    }
}

impl BootLogs {
    /// The folder of its files.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// When the machine was powered on. `None` if the folder is not a boot's.
    pub fn started(&self) -> Option<SystemTime> {
        let nanoseconds = self.0.file_name()?.to_str()?.split_once('-')?.0.parse().ok()?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_nanos(nanoseconds))
    }

    /// The machine's folder, or `None` for a throwaway machine.
    pub fn machine(&self) -> Option<PathBuf> {
        Some(OsString::from_vec(read(&self.0.join(MACHINE)).ok()?).into())
    }

    /// Whether the machine is still up.
    pub fn is_up(&self) -> bool {
        is_in_use(&self.0)
    }

    /// Every layer's console, from the bottom up.
    pub fn consoles(&self) -> Result<Vec<Console>> {
        let mut paths = MACHINE_LAYERS.map(|layer| self.file(layer)).to_vec();
        paths.extend(list(&self.0, GUEST_PREFIX).with_context(|| unreadable(&self.0))?);
        let console = |path: &PathBuf| {
            let bytes = read(path).with_context(|| unreadable(path))?;
            let lines = bytes.split_inclusive(|&byte| byte == b'\n');
            Ok(Console {
                layer: printable(path.file_stem().unwrap_or_default().as_bytes()),
                text: lines.map(|line| printable(line) + "\n").collect(),
            })
        };
        paths.iter().filter(|path| path.is_file()).map(console).collect()
    }

    /// Whether it has the console of the guest with this name.
    pub fn has_guest(&self, name: &str) -> bool {
        self.file(&Console::guest_layer(name)).is_file()
    }

    /// Starts the file of one of the machine's own layers.
    pub(crate) fn open(&self, layer: &str) -> io::Result<LogFile> {
        let path = self.file(layer);
        // A new file, as the process of an earlier guest may still have the old one open.
        let _ = fs::remove_file(&path);
        let file = create(&path)?;
        file.lock()?;
        Ok(LogFile { file, size: 0 })
    }

    /// Starts the file of a guest, in place of that of an earlier one with its name.
    pub(crate) fn open_guest(&self, name: &str) -> io::Result<LogFile> {
        let mut guests = list(&self.0, GUEST_PREFIX)?;
        guests.sort_by_cached_key(|path| Reverse(path.metadata().and_then(|m| m.modified()).ok()));
        prune(guests, KEPT_GUESTS - 1);
        self.open(&Console::guest_layer(name))
    }

    fn file(&self, layer: &str) -> PathBuf {
        self.0.join(format!("{layer}{SUFFIX}"))
    }
}

impl Console {
    /// The layer of the guest with this name.
    pub fn guest_layer(name: &str) -> String {
        format!("{GUEST_PREFIX}{name}")
    }

    /// Whether it is a guest's.
    pub fn is_guest(&self) -> bool {
        self.layer.starts_with(GUEST_PREFIX)
    }
}

/// A console's file, which keeps its last lines.
pub(crate) struct LogFile {
    file: File,
    size: u64,
}

impl LogFile {
    pub fn append(&mut self, line: &str) -> io::Result<()> {
        if self.size + line.len() as u64 >= LARGEST_FILE {
            let mut newer = vec![0; self.size as usize / 2];
            self.file.read_exact_at(&mut newer, self.size - self.size / 2)?;
            let whole_lines = newer.splitn(2, |&byte| byte == b'\n').last().unwrap_or_default();
            self.file.write_all_at(whole_lines, 0)?;
            self.size = whole_lines.len() as u64;
            self.file.set_len(self.size)?;
        }
        self.file.write_all_at(format!("{line}\n").as_bytes(), self.size)?;
        self.size += line.len() as u64 + 1;
        Ok(())
    }
}

fn create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(path)
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_FILE).read_to_end(&mut bytes).map(|_| bytes)
}

/// A folder's entries whose names start with `prefix`, sorted. A missing folder has none.
fn list(folder: &Path, prefix: &str) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.flatten(),
    };
    let wanted =
        entries.filter(|entry| entry.file_name().as_bytes().starts_with(prefix.as_bytes()));
    let mut paths: Vec<_> = wanted.map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

/// Removes what nobody writes any more, but for the first `kept` of those.
fn prune(newest_first: impl IntoIterator<Item = PathBuf>, kept: usize) {
    for path in newest_first.into_iter().filter(|path| !is_in_use(path)).skip(kept) {
        let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
    }
}

fn is_in_use(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}

fn unreadable(path: &Path) -> String {
    format!("cannot read the logs in {}", path.display())
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    #[test]
    fn a_console_that_never_stops_keeps_its_last_lines_within_the_limit() {
        let folder = TempDir::new().unwrap();
        let (boot, _up) = LogStore::new(folder.path()).unwrap().begin().unwrap();
        let mut file = boot.open("host").unwrap();
        (0..20_000).for_each(|line| file.append(&format!("{line:99}")).unwrap());
        let text = &boot.consoles().unwrap()[0].text;
        assert!((LARGEST_FILE / 3..=LARGEST_FILE).contains(&(text.len() as u64)));
        assert!(text.lines().all(|line| line.len() == 99) && text.ends_with(" 19999\n"));
    }

    #[test]
    fn old_boots_and_guests_go_but_not_while_they_run() {
        let folder = TempDir::new().unwrap();
        let store = LogStore::new(folder.path()).unwrap();
        let (first, _up) = store.of_machine("m".as_ref()).begin().unwrap();
        let _running = first.open_guest("first").unwrap();
        // Unlocked by hand: another test's child process may hold the file for a moment.
        for round in 0..40 {
            store.begin().unwrap().1.unlock().unwrap();
            first.open_guest(&round.to_string()).unwrap().file.unlock().unwrap();
        }
        assert_eq!(store.boots().unwrap().len(), KEPT_BOOTS + 1);
        assert_eq!(first.consoles().unwrap().len(), KEPT_GUESTS + 1);
        assert!(first.is_up() && first.has_guest("first") && first.has_guest("39"));
        assert_eq!(store.of_machine("m".as_ref()).boots().unwrap().len(), 1);
    }
}
