//! What a factory does to a new TPM, and the file in which swtpm keeps one.
//!
//! The commands are those of part 3 of the TPM 2.0 Library. The key and the place of its
//! certificate are template L-2 of the TCG's EK Credential Profile, so standard tools find both.

use std::{
    fs::File,
    io::{Read, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::{
    io::{Errno, FdFlags, fcntl_setfd},
    process::{Signal, getpid, getppid, set_parent_process_death_signal},
};
use zeroize::Zeroizing;

use crate::Folder;

/// The TPM emulator, to be found in `PATH`.
pub const SWTPM: &str = "swtpm";
/// Only a TPM that hangs comes near this.
const PATIENCE: Duration = Duration::from_secs(60);

const NO_SESSIONS: u16 = 0x8001;
const SESSIONS: u16 = 0x8002;
const HEADER_SIZE: usize = 10;
const MAX_RESPONSE_SIZE: usize = 4096;
/// An authorization area with one password session, whose password is empty.
const EMPTY_PASSWORD: [u8; 13] = [0, 0, 0, 9, 0x40, 0, 0, 9, 0, 0, 0, 0, 0];

const NV_DEFINE_SPACE: u32 = 0x12a;
const PCR_ALLOCATE: u32 = 0x12b;
const CREATE_PRIMARY: u32 = 0x131;
const NV_WRITE: u32 = 0x137;
const NV_WRITE_LOCK: u32 = 0x138;
const SHUTDOWN: u32 = 0x145;
const GET_CAPABILITY: u32 = 0x17a;

const ENDORSEMENT: u32 = 0x4000_000b;
const PLATFORM: u32 = 0x4000_000c;
const CERTIFICATE_INDEX: u32 = 0x01c0_000a;
/// PLATFORMCREATE, NO_DA, AUTHREAD, OWNERREAD, PPREAD, WRITEDEFINE and PPWRITE.
const CERTIFICATE_ATTRIBUTES: u32 = 0x4207_2001;

const TPM_PROPERTIES: u32 = 6;
const MANUFACTURER: u32 = 0x105;
const FIRMWARE_VERSION: u32 = 0x10b;

const SHA256: u16 = 0x0b;
/// SHA-1, SHA-256, SHA-384 and SHA-512.
const BANKS: [u16; 4] = [0x04, SHA256, 0x0c, 0x0d];

/// The endorsement key's `TPMT_PUBLIC`, up to its point.
const KEY_TEMPLATE: &str = concat!(
    "0023",                                                                 // ECC
    "000b",                                                                 // named by SHA-256
    "000300b2",                                                             // a fixed storage key
    "0020837197674484b3f81a90cc8d46a5d724fd52d76e06520b64f2a1da1b331469aa", // the profile's policy A
    "000600800043",                                                         // AES-128-CFB
    "0010",                                                                 // no scheme
    "0003",                                                                 // P-256
    "0010",                                                                 // no KDF
);

/// What an endorsement certificate says of a TPM.
pub(crate) struct Endorsement {
    /// A P-256 key, as an uncompressed SEC1 point.
    pub public_key: Vec<u8>,
    pub manufacturer: u32,
    pub version: u32,
}

/// Makes a TPM in the empty `folder`, and stores in it the certificate that `certify` gives, in
/// DER. swtpm dies with this thread, and keeps `lock` open until then.
pub(crate) fn manufacture(
    folder: &Folder,
    lock: &File,
    certify: impl FnOnce(&Endorsement) -> Result<Vec<u8>>,
) -> Result<()> {
    // swtpm would make this file readable by its group.
    folder.write(".lock", b"")?;
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(PATIENCE))?;
    let mut command = Command::new(SWTPM);
    command.args(["socket", "--tpm2", "--flags", "not-need-init,startup-clear"]);
    command.arg("--tpmstate").arg(format!("dir={},mode=0600", folder.entry(".").display()));
    command.arg("--fd").arg(theirs.as_raw_fd().to_string());
    command.stdin(lock.try_clone()?).stdout(Stdio::null()).stderr(Stdio::piped());
    let (state, parent) = (folder.clone(), getpid());
    let tether = move || {
        // swtpm's own `--terminate` is not enough: if its peer dies at the wrong moment, it spins.
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() != Some(parent) {
            return Err(Errno::SRCH.into());
        }
        let files = [theirs.as_fd(), state.as_fd()];
        Ok(files.into_iter().try_for_each(|file| fcntl_setfd(file, FdFlags::empty()))?)
    };
    // SAFETY: `tether` only makes system calls, so it may run between fork and exec.
    let spawned = unsafe { command.pre_exec(tether) }.spawn();
    drop(command);
    let mut swtpm = spawned.context("cannot start swtpm (install the package of that name)")?;

    let mut tpm = Tpm(ours);
    let provisioned = tpm.provision(certify);
    // It has stored its state before it answers.
    swtpm.kill()?;
    let messages = swtpm.wait_with_output()?.stderr;
    provisioned.with_context(|| match String::from_utf8_lossy(&messages).trim() {
        "" => "cannot make its TPM".to_owned(),
        messages => format!("cannot make its TPM ({messages})"),
    })
}

struct Tpm(UnixStream);

impl Tpm {
    fn provision(&mut self, certify: impl FnOnce(&Endorsement) -> Result<Vec<u8>>) -> Result<()> {
        let certificate = certify(&Endorsement {
            public_key: self.endorsement_key()?,
            manufacturer: self.property(MANUFACTURER)?,
            version: self.property(FIRMWARE_VERSION)?,
        })?;
        self.store(&certificate)?;
        self.keep_only_sha256()?;
        self.call(SHUTDOWN, &[], &[&[0, 0]]).map(drop)
    }

    fn endorsement_key(&mut self) -> Result<Vec<u8>> {
        let (template, zero) = (hex::decode(KEY_TEMPLATE)?, sized(&[0; 32]));
        let public = sized(&[&template[..], &zero, &zero].concat());
        let (no_secret, no_creation_data) = (sized(&[0; 4]), [0; 6]);
        let response =
            self.call(CREATE_PRIMARY, &[ENDORSEMENT], &[&no_secret, &public, &no_creation_data])?;
        // A handle and two sizes come first. Then comes the template, with a point for the zeros.
        let point = response.get(10..).and_then(|public| public.strip_prefix(&template[..]));
        let coordinate = |at| point?.get(at..at + zero.len())?.strip_prefix(&zero[..2]);
        let (x, y) = coordinate(0).zip(coordinate(zero.len())).context("its key is malformed")?;
        Ok([&[4], x, y].concat())
    }

    fn property(&mut self, property: u32) -> Result<u32> {
        let query = [TPM_PROPERTIES, property, 1].map(u32::to_be_bytes).concat();
        let response = self.call(GET_CAPABILITY, &[], &[&query])?;
        Ok(u32::from_be_bytes(*response.last_chunk().context("it has no properties")?))
    }

    fn store(&mut self, certificate: &[u8]) -> Result<()> {
        let content = sized(certificate);
        let (no_password, no_policy, size, offset) = (&[0; 2], &[0; 2], &content[..2], &[0; 2]);
        let public: [&[u8]; _] = [
            &CERTIFICATE_INDEX.to_be_bytes(),
            &SHA256.to_be_bytes(),
            &CERTIFICATE_ATTRIBUTES.to_be_bytes(),
            no_policy,
            size,
        ];
        self.call(NV_DEFINE_SPACE, &[PLATFORM], &[no_password, &sized(&public.concat())])?;
        self.call(NV_WRITE, &[PLATFORM, CERTIFICATE_INDEX], &[&content, offset])?;
        self.call(NV_WRITE_LOCK, &[PLATFORM, CERTIFICATE_INDEX], &[]).map(drop)
    }

    /// The firmware measures with SHA-256 alone.
    fn keep_only_sha256(&mut self) -> Result<()> {
        let selections = BANKS.map(|bank| {
            let pcrs = if bank == SHA256 { 0xff } else { 0 };
            [&bank.to_be_bytes()[..], &[3, pcrs, pcrs, pcrs]].concat()
        });
        let count = (BANKS.len() as u32).to_be_bytes();
        self.call(PCR_ALLOCATE, &[PLATFORM], &[&count, &selections.concat()]).map(drop)
    }

    /// Returns what follows the response's header. The first handle gets an empty password.
    fn call(&mut self, code: u32, handles: &[u32], parameters: &[&[u8]]) -> Result<Vec<u8>> {
        let mut body: Vec<u8> = handles.iter().flat_map(|handle| handle.to_be_bytes()).collect();
        let mut tag = NO_SESSIONS;
        if !handles.is_empty() {
            tag = SESSIONS;
            body.extend(EMPTY_PASSWORD);
        }
        body.extend(parameters.concat());
        let size = ((HEADER_SIZE + body.len()) as u32).to_be_bytes();
        self.0.write_all(&[&tag.to_be_bytes()[..], &size, &code.to_be_bytes(), &body].concat())?;

        let mut header = [0; HEADER_SIZE];
        self.0.read_exact(&mut header).context("swtpm does not answer")?;
        let word = |at: usize| u32::from_be_bytes([0, 1, 2, 3].map(|byte| header[at + byte]));
        let (size, status) = (word(2) as usize, word(6));
        ensure!(status == 0, "the command {code:#x} failed with {status:#x}");
        ensure!((HEADER_SIZE..=MAX_RESPONSE_SIZE).contains(&size), "a response has {size} bytes");
        let mut response = vec![0; size - HEADER_SIZE];
        self.0.read_exact(&mut response)?;
        Ok(response)
    }
}

/// A `TPM2B`.
fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

/// Whether `state` has the length that its own header gives.
pub(crate) fn is_whole(state: &[u8]) -> bool {
    state.get(6..10) == Some(&(state.len() as u32).to_be_bytes())
}

/// A TPM's `state` in swtpm's "linear" store, which is one file and so can live in memory.
pub(crate) fn linear_store(state: &[u8]) -> Zeroizing<Vec<u8>> {
    const MAGIC: u64 = u64::from_be_bytes(*b"swtpmlin");
    const VERSION: u16 = 1;
    const TABLE_END: u16 = 192;

    // Only the table's first entry is used: the offset, the length and the room of the state.
    let room = state.len().next_power_of_two();
    let entry = [TABLE_END.into(), state.len() as u32, room as u32].map(u32::to_le_bytes);
    let mut store = Zeroizing::new(Vec::with_capacity(usize::from(TABLE_END) + room));
    store.extend(MAGIC.to_le_bytes());
    store.extend([VERSION, TABLE_END].map(u16::to_le_bytes).concat());
    store.extend(entry.concat());
    store.resize(TABLE_END.into(), 0);
    store.extend(state);
    store.resize(usize::from(TABLE_END) + room, 0);
    store
}
