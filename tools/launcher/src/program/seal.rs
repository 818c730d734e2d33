//! The owner's side: a program and its data, and encrypting them for one session.

use std::{
    ffi::OsString,
    io::{self, Write},
    path::PathBuf,
    time::UNIX_EPOCH,
};

use aes_gcm::{Aes256Gcm, KeyInit};
use anyhow::{Context, Result, ensure};
use p384::ecdsa::SigningKey;
use redoubt_abi::session::{self, Coordinate};
use redoubt_identity::{Offer, Owner, VendorKey, random_secret};
use redoubt_layout::Rim;
use redoubt_program::{
    Block, Digest, PAGE,
    cargo::{self, Manifest},
    package::Header,
};
use sha2::{Digest as _, Sha256};
use zerocopy::{FromZeros, IntoBytes};
use zeroize::{Zeroize, Zeroizing};

use super::{LARGEST_CONTENT, cargo::Files, executable::Executable, sha256, stack};
use crate::{Addition, Images, Size, input, options::whole_mebibytes};

/// For the runtime, and for the least that a program uses once it runs.
const WORKING_MEMORY: u64 = 4 << 20;

/// What an owner says about a program.
#[derive(Clone, Debug, Default)]
pub struct ProgramOptions {
    /// A static aarch64 Linux program. Its file's name becomes its first argument.
    pub program: PathBuf,
    /// Its further arguments.
    pub arguments: Vec<OsString>,
    /// Its whole environment, as `NAME=VALUE`.
    pub environment: Vec<OsString>,
    /// The file with its standard input.
    pub stdin: Option<PathBuf>,
    /// The files that it can read.
    pub additions: Vec<Addition>,
    /// The size of its realm's RAM. The default is 256 MiB.
    pub memory: Option<Size>,
}

/// A program and its data, read, checked and laid out.
pub struct Program {
    executable: Executable,
    heap: u64,
    stack: u64,
    files: Files,
    memory: u64,
    runtime: Digest,
    rim: Rim,
}

impl Program {
    /// Refuses whatever can be known to fail, so that no session is wasted on it.
    pub fn new(options: &ProgramOptions, images: &Images) -> Result<Self> {
        let path = &options.program;
        let mut executable = Executable::parse(&input::read("program", path, LARGEST_CONTENT)?)
            .with_context(|| format!("cannot seal {}", path.display()))?;
        let heap = executable.regions.last().map_or(0, |region| region.end);
        let name = path.file_name().unwrap_or_default().to_owned();
        let arguments = [&[name], &options.arguments[..]].concat();
        let stack = stack::add(&mut executable, &arguments, &options.environment)?;

        let stdin = options.stdin.as_ref();
        let stdin =
            stdin.map(|path| input::read_any("input", path, LARGEST_CONTENT)).transpose()?;
        let files = Files::gather(&Zeroizing::new(stdin.unwrap_or_default()), &options.additions)?;

        let memory = whole_mebibytes(options.memory.unwrap_or(Size::from_mib(256))).bytes();
        let runtime = super::runtime(images)?;
        let (rim, runtime) = (super::measure(&runtime, memory)?, sha256(&runtime, &[]));
        let content = executable.pages.0.len() as u64 * PAGE
            + (files.bytes.len() + files.nodes.as_bytes().len()) as u64;
        ensure!(
            content <= LARGEST_CONTENT.bytes(),
            "the program and its files may take {LARGEST_CONTENT} at most"
        );
        // The program's pages need tables too.
        let needed = Size::from_bytes(content + content / 256 + WORKING_MEMORY);
        ensure!(
            needed.bytes() <= memory,
            "the program and its files need over {needed} of --memory"
        );
        Ok(Self { executable, heap, stack, files, memory, runtime, rim })
    }

    /// Writes the package for the processor and the session of `offer`, if `vendor` has certified
    /// that processor.
    pub fn seal(
        &self,
        offer: &Offer,
        vendor: &VendorKey,
        owner: &Owner,
        out: impl Write,
    ) -> Result<()> {
        let (serial, processor) = offer.check(vendor).context(
            "the offer cannot be trusted (for another vendor's machine, name it with --vendor)",
        )?;
        ensure!(
            offer.runtime == self.runtime,
            "the provider has another runtime: both sides need the same version of Redoubt"
        );
        let (ephemeral, peer) = new_key()?;
        let shared =
            session::agree(&ephemeral, &processor).context("the processor's key is bad")?;
        let cargo = self.cargo(owner, &peer)?;
        let mut header = Header {
            magic: Header::MAGIC,
            format: Header::FORMAT,
            machine: serial.0,
            ticket: offer.ticket,
            memory: self.memory,
            rim: self.rim.digest().try_into()?,
            owner: owner.public_key(),
            peer,
            cargo_blocks: cargo.len() as u64 / PAGE,
            program_blocks: self.executable.pages.0.len() as u64,
            ..Header::new_zeroed()
        };
        let session_key = header.session().key(&shared, &self.rim.value);
        header.key_check = Header::key_check(sha256, &session_key);
        header.signature = owner.sign(header.signed());

        let key = Zeroizing::new(header.block_key(sha256, &session_key));
        let cargo = (cargo::ADDRESS..).step_by(PAGE as usize).zip(cargo.as_chunks().0);
        let program = self.executable.pages.0.iter().map(|(&address, page)| (address, &**page));
        Ok(write(&header, &Aes256Gcm::new((&*key).into()), cargo.chain(program), out)?)
    }

    /// In whole pages.
    fn cargo(&self, owner: &Owner, peer: &Coordinate) -> Result<Zeroizing<Vec<u8>>> {
        let (regions, Files { nodes, bytes }) = (&self.executable.regions, &self.files);
        let mut manifest = Manifest {
            results_secret: *super::results_secret(owner, peer),
            entry: self.executable.entry,
            stack: self.stack,
            heap: self.heap,
            date: UNIX_EPOCH.elapsed()?.as_secs(),
            regions: regions.len() as u64,
            nodes: nodes.len() as u64,
        };
        let parts = [manifest.as_bytes(), regions.as_bytes(), nodes.as_bytes(), bytes];
        let size =
            parts.iter().map(|part| part.len()).sum::<usize>().next_multiple_of(PAGE as usize);
        let mut cargo = Zeroizing::new(Vec::with_capacity(size));
        parts.iter().for_each(|part| cargo.extend(*part));
        cargo.resize(size, 0);
        manifest.results_secret.zeroize();
        Ok(cargo)
    }
}

/// A key for one package, and its public half.
fn new_key() -> Result<(SigningKey, Coordinate)> {
    let random = Zeroizing::new([*random_secret()?, *random_secret()?]);
    let key = SigningKey::from_slice(&random.as_flattened()[..48]);
    let key = key.expect("all but one in 2^194 values are keys");
    let point = key.verifying_key().to_sec1_point(true);
    Ok((key, point.as_bytes()[1..].try_into()?))
}

/// The digest at the end only lets the provider see damage before the session is spent.
fn write<'a>(
    header: &Header,
    cipher: &Aes256Gcm,
    pages: impl Iterator<Item = (u64, &'a [u8; PAGE as usize])>,
    out: impl Write,
) -> io::Result<()> {
    let (mut out, mut digest) =
        (io::BufWriter::new(out), Sha256::new_with_prefix(header.as_bytes()));
    out.write_all(header.as_bytes())?;
    for (number, (address, &text)) in (0..).zip(pages) {
        let mut block = Block { address, text, tag: [0; _] };
        super::encrypt(cipher, number, &mut block);
        digest.update(block.as_bytes());
        out.write_all(block.as_bytes())?;
    }
    out.write_all(&digest.finalize())?;
    out.flush()
}
