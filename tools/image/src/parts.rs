//! The container: a magic number, a version, and named parts with their digests.
//!
//! The digests tell which part is damaged. They stop no attacker: that is the monitor's work.

use std::io::{self, ErrorKind, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

const MAGIC: [u8; 8] = *b"RDBTSEAL";
/// The version of the format that this crate writes.
pub const VERSION: u32 = 1;
const NAME_SIZE: usize = 16;

pub type PartDigest = [u8; 32];

/// The SHA-256 of a part's name, size and content.
pub fn digest(name: &str, content: &[u8]) -> PartDigest {
    let hash = Sha256::new().chain_update(padded(name));
    hash.chain_update((content.len() as u64).to_le_bytes()).chain_update(content).finalize().into()
}

fn padded(name: &str) -> [u8; NAME_SIZE] {
    let mut field = [0; NAME_SIZE];
    field.iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from);
    field
}

pub fn write<'a>(
    file: &mut impl Write,
    parts: impl IntoIterator<Item = (&'a str, &'a [u8])>,
) -> io::Result<()> {
    file.write_all(&MAGIC)?;
    file.write_all(&VERSION.to_le_bytes())?;
    for (name, content) in parts {
        file.write_all(&padded(name))?;
        file.write_all(&(content.len() as u64).to_le_bytes())?;
        file.write_all(&digest(name, content))?;
        file.write_all(content)?;
    }
    Ok(())
}

pub struct Reader<R> {
    file: R,
    /// Of each part that has been read.
    pub digests: Vec<PartDigest>,
}

impl<R: Read> Reader<R> {
    pub fn new(mut file: R) -> Result<Self> {
        let mut magic = Vec::new();
        file.by_ref().take(MAGIC.len() as u64).read_to_end(&mut magic)?;
        ensure!(!magic.is_empty(), "it is empty");
        ensure!(MAGIC.starts_with(&magic), "it is not a sealed image, or its header is damaged");
        let mut this = Self { file, digests: Vec::new() };
        let version = u32::from_le_bytes(this.field("header")?);
        ensure!(
            version == VERSION,
            "its format has version {version}, and this program knows only {VERSION}: \
            it is from a newer release, or its header is damaged"
        );
        Ok(this)
    }

    /// Reads the next part, which must be `name`, of at most `limit` bytes.
    pub fn part(&mut self, name: &str, limit: u64) -> Result<Vec<u8>> {
        let damaged = || format!("it is damaged: its part `{name}` has been changed");
        ensure!(self.field(name)? == padded(name), damaged());
        let (size, expected) = (u64::from_le_bytes(self.field(name)?), self.field(name)?);
        ensure!(size <= limit, "{}, or is over the limit of {limit} bytes", damaged());
        let mut content = Vec::new();
        content.try_reserve_exact(size as usize).context("there is too little memory for it")?;
        self.file.by_ref().take(size).read_to_end(&mut content)?;
        ensure!(content.len() as u64 == size, truncated(name));
        ensure!(digest(name, &content) == expected, damaged());
        self.digests.push(expected);
        Ok(content)
    }

    pub fn finish(mut self) -> Result<()> {
        ensure!(self.file.read(&mut [0])? == 0, "it is damaged: bytes follow its last part");
        Ok(())
    }

    fn field<const N: usize>(&mut self, part: &str) -> Result<[u8; N]> {
        let mut field = [0; N];
        match self.file.read_exact(&mut field) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => bail!(truncated(part)),
            read => Ok(read.map(|()| field)?),
        }
    }
}

fn truncated(part: &str) -> String {
    format!("it is truncated: it ends within its part `{part}`")
}
