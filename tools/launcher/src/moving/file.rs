//! A stored stream, in the format of [`redoubt_protocol::transfer::file`].
//!
//! The monitor protects its own records. The rest is encrypted here, under a key from the folder of
//! the destination: the shared pages hold the realm's last I/O, and the manifest names files that
//! `resume` gives to the host. An empty [`Part::Host`] marks that only the closing is to come.

use std::{
    fs::{self, File, TryLockError},
    io::{self, BufReader, Seek},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{self, Path},
};

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use anyhow::{Context, Result, anyhow, bail, ensure};
use redoubt_abi::movable::{Tag, nonce};
use redoubt_identity::{Machine, random_secret};
use redoubt_protocol::{
    message::{printable, receive, send},
    transfer::{
        Closing, Header, Part,
        file::{CLOSING_ROOM, Item, Reader, Writer},
    },
};
use rustix::{
    fs::{FallocateFlags, OFlags, fallocate},
    io::Errno,
};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Manifest;

const CHANGED: &str = "the file has been changed";

/// What the file has beside the stream.
#[derive(Serialize, Deserialize)]
struct Notes {
    /// The destination's serial number.
    machine: String,
    /// Makes the file's key its own.
    salt: [u8; 32],
    /// Encrypted, with the header as its associated data.
    manifest: ByteBuf,
}

/// Encrypts the manifest and then each [`Part::Host`]. Their numbers are their nonces.
struct Cipher {
    key: Aes256Gcm,
    next: u64,
}

impl Cipher {
    fn new(machine: &Machine, salt: &[u8; 32]) -> Result<Self> {
        let key = machine.derive_key(&[b"stored realm".as_slice(), salt].concat())?;
        Ok(Self { key: Aes256Gcm::new((&*key).into()), next: 0 })
    }

    fn nonce(&mut self) -> [u8; 12] {
        self.next += 1;
        nonce(self.next - 1)
    }

    fn seal(&mut self, mut text: Vec<u8>, associated: &[u8]) -> Result<Vec<u8>> {
        let nonce = self.nonce().into();
        let tag = self.key.encrypt_inout_detached(&nonce, associated, text.as_mut_slice().into());
        text.extend_from_slice(&tag.map_err(|_| anyhow!("cannot encrypt the stream"))?);
        Ok(text)
    }

    fn open(&mut self, mut sealed: Vec<u8>, associated: &[u8]) -> Result<Vec<u8>> {
        const TAG_SIZE: usize = size_of::<Tag>();
        let (text, tag) = sealed.split_last_chunk_mut::<TAG_SIZE>().context(CHANGED)?;
        let (nonce, tag, length) = (self.nonce().into(), (*tag).into(), text.len());
        let opened = self.key.decrypt_inout_detached(&nonce, associated, text.into(), &tag);
        opened.map_err(|_| anyhow!("{CHANGED}: a part of it is not authentic"))?;
        sealed.truncate(length);
        Ok(sealed)
    }
}

fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    send(&mut bytes, value).map(|()| bytes)
}

/// Opens a stream to read it, unless it is still being written.
pub fn open(path: &Path) -> Result<File> {
    let file = open_regular(path, File::options().read(true))?;
    check_lock(file.try_lock_shared()).map(|()| file)
}

/// Makes an empty file for a stream to `machine`, of which these `tickets` are out. It replaces only
/// a stream to that machine that can never be resumed.
pub fn create(path: &Path, machine: &Machine, tickets: &[u64]) -> Result<File> {
    let file = open_regular(path, File::options().read(true).write(true).create(true).mode(0o600))?;
    check_lock(file.try_lock())?;
    if file.metadata()?.len() > 0 {
        let (mut parts, _, old) = Parts::new(&file, machine).ok().context("it exists")?;
        ensure!(
            !tickets.contains(&old.ticket) || parts.skip_all().is_err(),
            "it holds the realm {}, which can still be resumed",
            old.name
        );
        file.set_len(0)?;
    }
    // A folder that cannot be read cannot be flushed either.
    if let Some(Ok(folder)) = path::absolute(path)?.parent().map(File::open) {
        folder.sync_all()?;
    }
    Ok(file)
}

/// Whether `path` is a stream with a manifest, for whichever machine.
pub fn has_manifest(path: &Path) -> bool {
    let file = open_regular(path, File::options().read(true));
    file.is_ok_and(|file| Reader::new(file).is_ok_and(|(_, _, notes)| !notes.is_empty()))
}

fn open_regular(path: &Path, options: &mut fs::OpenOptions) -> Result<File> {
    let file = options.custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(path)?;
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    Ok(file)
}

fn check_lock(locked: Result<(), TryLockError>) -> Result<()> {
    match locked {
        Err(TryLockError::WouldBlock) => bail!("another move is using the file"),
        locked => Ok(locked?),
    }
}

/// A stream that is being stored.
pub struct Store {
    file: File,
    length: u64,
    writer: Writer<Vec<u8>>,
    cipher: Cipher,
}

impl Store {
    pub fn new(
        file: File,
        machine: &Machine,
        header: &Header,
        manifest: &Manifest,
    ) -> Result<Self> {
        let salt = *random_secret()?;
        let mut cipher = Cipher::new(machine, &salt)?;
        let manifest = cipher.seal(encode(manifest)?, &encode(header)?)?.into();
        let notes = encode(&Notes { machine: machine.serial()?, salt, manifest })?;
        let writer = Writer::new(Vec::new(), header, &notes)?;
        let mut this = Self { file, length: 0, writer, cipher };
        this.flush().map(|()| this)
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn add(&mut self, part: &Part) -> Result<()> {
        match part {
            Part::Host(text) if text.is_empty() => bail!("the host sent an empty part"),
            Part::Host(text) => self.add_sealed(text),
            Part::Records(_) => {
                self.writer.part(part)?;
                self.flush()
            }
        }
    }

    fn add_sealed(&mut self, text: &[u8]) -> Result<()> {
        self.writer.part(&Part::Host(self.cipher.seal(text.to_vec(), &[])?))?;
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        let bytes = self.writer.file();
        self.file.write_all_at(bytes, self.length)?;
        self.length += bytes.len() as u64;
        bytes.clear();
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        Ok(self.file.sync_data()?)
    }

    /// Makes all but the closing durable, and sets room aside for that.
    pub fn prepare(&mut self) -> Result<()> {
        self.add_sealed(&[])?;
        match fallocate(&self.file, FallocateFlags::KEEP_SIZE, self.length, CLOSING_ROOM as u64) {
            // The source keeps the closing until it is stored, so this only spares a second try.
            Ok(()) | Err(Errno::OPNOTSUPP) => self.sync(),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns the file's length.
    pub fn finish(self, closing: &Closing) -> Result<u64> {
        end(&self.file, self.length, self.writer, closing)
    }
}

/// Ends the file at `path`, which `file` reads, and which has all but its closing.
pub fn complete(path: &Path, mut file: &File, closing: &Closing) -> Result<()> {
    file.rewind()?;
    let (mut reader, header, notes) = Reader::new(BufReader::new(file))?;
    // The last checksum covers all the rest.
    let mut writer = Writer::new(Vec::new(), &header, &notes)?;
    let mut length = 0;
    loop {
        length += std::mem::take(writer.file()).len() as u64;
        let Ok(Item::Part(part)) = reader.next_item() else { break };
        writer.part(&part)?;
    }
    end(&File::options().write(true).open(path)?, length, writer, closing).map(drop)
}

fn end(file: &File, start: u64, writer: Writer<Vec<u8>>, closing: &Closing) -> Result<u64> {
    let bytes = writer.finish(closing)?;
    let length = start + bytes.len() as u64;
    file.write_all_at(&bytes, start)?;
    file.set_len(length)?;
    file.sync_data()?;
    Ok(length)
}

/// A stream that is being read.
pub struct Parts<'a> {
    reader: Reader<BufReader<&'a File>>,
    cipher: Cipher,
}

impl<'a> Parts<'a> {
    pub fn new(mut file: &'a File, machine: &Machine) -> Result<(Self, Header, Manifest)> {
        file.rewind()?;
        let (reader, header, notes) = Reader::new(BufReader::new(file))?;
        let notes: Notes = receive(&mut &notes[..]).ok().context(CHANGED)?;
        ensure!(
            notes.machine == machine.serial()?,
            "the file is for another machine, with the serial number {}: name it with --machine",
            printable(&notes.machine)
        );
        let mut cipher = Cipher::new(machine, &notes.salt)?;
        let manifest = cipher.open(notes.manifest.into_vec(), &encode(&header)?)?;
        let manifest = receive(&mut &manifest[..]).context("the file's manifest is malformed")?;
        Ok((Self { reader, cipher }, header, manifest))
    }

    /// Returns `None` once, when only the closing is left.
    pub fn next_part(&mut self) -> Result<Option<Part>> {
        match self.reader.next_item()? {
            Item::Part(Part::Host(sealed)) => {
                let text = self.cipher.open(sealed, &[])?;
                Ok((!text.is_empty()).then_some(Part::Host(text)))
            }
            Item::Part(records) => Ok(Some(records)),
            Item::Closing(_) => bail!("{CHANGED}: its last record comes early"),
        }
    }

    /// Checks all the parts.
    pub fn skip_all(&mut self) -> Result<()> {
        while self.next_part()?.is_some() {}
        Ok(())
    }

    pub fn closing(mut self) -> Result<Closing> {
        match self.reader.next_item()? {
            Item::Closing(closing) => Ok(closing),
            Item::Part(_) => bail!("{CHANGED}: it has a part too many"),
        }
    }
}
