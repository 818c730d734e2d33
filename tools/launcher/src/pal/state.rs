//! Keeping what a PAL seals. To lose the latest of its fresh states is to lose them all.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use redoubt_abi::pal::Sealed;

/// A PAL's sealed state. By default there is none, and what the PAL seals lasts as long as this.
#[derive(Debug, Default)]
pub struct PalState {
    sealed: Vec<u8>,
    /// The path, and the file that is there, locked.
    file: Option<(PathBuf, File)>,
}

impl PalState {
    /// The state in a file, which is made if it is missing. This waits for its other users: of two
    /// launches from one state, the loser would overwrite the winner's.
    pub fn open(path: &Path) -> Result<Self> {
        let failed = || format!("cannot use the state {}", path.display());
        let (real_path, file) = lock(path).with_context(failed)?;
        let mut sealed = Vec::new();
        (&file)
            .take(size_of::<Sealed>() as u64 + 1)
            .read_to_end(&mut sealed)
            .with_context(failed)?;
        ensure!(sealed.is_empty() || is_sealed(&sealed), "{} is no PAL's state", path.display());
        Ok(Self { sealed, file: Some((real_path, file)) })
    }

    /// Its bytes. There are none until the PAL has sealed something.
    pub fn sealed(&self) -> &[u8] {
        &self.sealed
    }

    /// Once this returns, the new state outlasts a power cut.
    pub(crate) fn replace(&mut self, sealed: Vec<u8>) -> Result<()> {
        ensure!(is_sealed(&sealed), "the host sent something else than a sealed state");
        if let Some((path, file)) = &mut self.file {
            let failed = || format!("cannot write the state {}", path.display());
            *file = write(path, &sealed).with_context(failed)?;
        }
        self.sealed = sealed;
        Ok(())
    }
}

fn is_sealed(bytes: &[u8]) -> bool {
    bytes.starts_with(&Sealed::MAGIC) && bytes.len() <= size_of::<Sealed>()
}

fn lock(path: &Path) -> Result<(PathBuf, File)> {
    loop {
        let file = open(path)?;
        let opened = file.metadata()?;
        ensure!(opened.is_file(), "it is not a regular file");
        file.lock()?;
        // Whoever had the lock may have put another file in its place.
        let path = path.canonicalize()?;
        if fs::metadata(&path)?.ino() == opened.ino() {
            return Ok((path, file));
        }
    }
}

fn write(path: &Path, sealed: &[u8]) -> io::Result<File> {
    let draft = path.with_added_extension("draft");
    let mut file = open(&draft)?;
    file.lock()?;
    file.set_len(0)?;
    file.write_all(sealed)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()?;
    Ok(file)
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

#[cfg(test)]
mod tests {
    use std::{thread, time::Duration};

    use super::*;

    #[test]
    fn a_second_user_waits_and_gets_the_first_ones_last_state() {
        let folder = tempfile::tempdir().unwrap();
        let (path, state) = (folder.path().join("state"), |n| [&Sealed::MAGIC[..], &[n]].concat());
        let mut first = PalState::open(&path).unwrap();
        let second = thread::spawn(move || PalState::open(&path).unwrap());
        for n in 0..3 {
            thread::sleep(Duration::from_millis(20));
            first.replace(state(n)).unwrap();
        }
        drop(first);
        assert_eq!(second.join().unwrap().sealed(), state(2));
    }

    #[test]
    fn a_file_that_holds_something_else_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "my notes").unwrap();
        for path in [file.path(), Path::new("/dev/null")] {
            assert!(PalState::open(path).is_err());
        }
    }
}
