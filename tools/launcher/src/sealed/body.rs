//! The operand's body before it is encrypted: an archive with the command and the secrets.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::File,
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use redoubt_protocol::sealed::{COMMAND, FOLDER, SECRETS, check_secret_name};
use zeroize::Zeroizing;

use crate::{Size, cpio::Archive};

const LARGEST_SECRET: Size = Size::from_mib(64);
/// Linux spends whole pages on a file, and about this much beside them.
const ENTRY_COST: u64 = 1024;
const PAGE_SIZE: u64 = 4096;

/// A secret to seal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Secret {
    /// What the guest asks for.
    pub name: String,
    /// The file or pipe that holds it.
    pub file: PathBuf,
}

impl Secret {
    /// Parses `NAME=FILE`.
    pub fn parse(text: &OsStr) -> Result<Self> {
        let mut halves = text.as_bytes().splitn(2, |&byte| byte == b'=');
        let halves = halves.next().zip(halves.next()).filter(|(_, file)| !file.is_empty());
        let (name, file) = halves.context("it takes NAME=FILE")?;
        let name = String::from_utf8_lossy(name).into_owned();
        check_secret_name(&name).map_err(|reason| anyhow!(reason))?;
        Ok(Self { name, file: OsStr::from_bytes(file).into() })
    }

    /// The buffer never grows, since that would leave copies behind.
    fn read(&self) -> Result<Zeroizing<Vec<u8>>> {
        let file = File::open(&self.file)?;
        // A pipe has no size.
        let size = Some(file.metadata()?.len()).filter(|&size| size != 0);
        let limit = size.unwrap_or(u64::MAX).min(LARGEST_SECRET.bytes());
        let mut buffer = Zeroizing::new(Vec::with_capacity(limit as usize + 1));
        let length = file.take(limit + 1).read_to_end(&mut buffer)? as u64;
        ensure!(length <= LARGEST_SECRET.bytes(), "it is larger than {LARGEST_SECRET}");
        ensure!(length <= limit, "it is being written");
        Ok(Zeroizing::new(buffer.to_vec()))
    }
}

/// The files of the guest's [`FOLDER`], by their paths in it.
pub(super) struct Body {
    files: BTreeMap<PathBuf, Zeroizing<Vec<u8>>>,
    footprint: u64,
    room: Size,
}

impl Body {
    /// A body that may take `room` of the guest's memory.
    pub fn new(room: Size) -> Self {
        Self { files: BTreeMap::new(), footprint: 0, room }
    }

    pub fn add_command(&mut self, words: &[OsString]) -> Result<()> {
        ensure!(words.iter().all(|word| !word.as_bytes().contains(&0)), "the command holds a NUL");
        let words: Vec<_> = words.iter().flat_map(|word| [word.as_bytes(), &[0]]).collect();
        self.add(COMMAND, Zeroizing::new(words.concat()))
    }

    pub fn add_secret(&mut self, secret: &Secret) -> Result<()> {
        let Secret { name, file } = secret;
        check_secret_name(name).map_err(|reason| anyhow!(reason))?;
        let added = secret.read().and_then(|value| self.add(Path::new(SECRETS).join(name), value));
        added.with_context(|| format!("cannot seal {} as the secret {name}", file.display()))
    }

    pub fn add(&mut self, path: impl Into<PathBuf>, content: Zeroizing<Vec<u8>>) -> Result<()> {
        self.footprint += ENTRY_COST + (content.len() as u64).next_multiple_of(PAGE_SIZE);
        ensure!(
            self.footprint <= self.room.bytes(),
            "with this much --memory, the secrets may take {} at most",
            self.room
        );
        ensure!(self.files.insert(path.into(), content).is_none(), "that name is given twice");
        Ok(())
    }

    pub fn pack(&self) -> Result<Zeroizing<Vec<u8>>> {
        let mut archive = Archive::with_capacity((self.footprint + PAGE_SIZE) as usize);
        let folder = Path::new(FOLDER);
        for (path, mode) in [("run", 0o755), ("run/redoubt", 0o755), (FOLDER, 0o700)] {
            archive.directory(path, mode)?;
        }
        archive.directory(folder.join(SECRETS), 0o700)?;
        for (path, content) in &self.files {
            archive.file(folder.join(path), 0o400, content)?;
        }
        Ok(Zeroizing::new(archive.finish()))
    }
}
