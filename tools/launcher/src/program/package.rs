//! The provider's side: a package, of which it can read only the header.

use std::{fs::File, io::Read, os::unix::net::UnixStream, path::Path, time::UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use ed25519_dalek::{Signature, VerifyingKey};
use redoubt_abi::ultra::OwnerKey;
use redoubt_program::{Block, Digest, package::Header};
use redoubt_protocol::host::{self, GuestId, ProgramSpec};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::{LARGEST_CONTENT, results, sha256};
use crate::{Images, Machine, PreparedGuest, Size, boot::Boot, input};

/// An encrypted program, as its owner has sealed it.
pub struct Package {
    header: Header,
    bytes: Vec<u8>,
}

impl Package {
    /// Reads a package, and refuses a damaged one. The runtime relies on none of these checks.
    pub fn read(path: &Path) -> Result<Self> {
        let limit = Size::from_bytes(LARGEST_CONTENT.bytes() + LARGEST_CONTENT.bytes() / 64);
        Self::from_bytes(input::read("package", path, limit)?)
            .with_context(|| format!("cannot use the package {}", path.display()))
    }

    /// The same, for the content of its file.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        const DAMAGED: &str = "it is damaged or cut off";
        ensure!(bytes.starts_with(&Header::MAGIC), "it is not from `redoubt program seal`");
        let (header, rest) = Header::read_from_prefix(&bytes).ok().context(DAMAGED)?;
        check(&header)?;
        let blocks = header.cargo_blocks.saturating_add(header.program_blocks);
        let size = blocks.saturating_mul(size_of::<Block>() as u64);
        ensure!(size.checked_add(size_of::<Digest>() as u64) == Some(rest.len() as u64), DAMAGED);
        let (content, digest) = bytes.split_last_chunk().context(DAMAGED)?;
        ensure!(sha256(content, &[]) == *digest, DAMAGED);
        Ok(Self { header, bytes })
    }

    /// The ticket of the package at `path`, which must be for `machine`. `None` if it is no package.
    pub fn ticket_of(path: &Path, machine: &redoubt_identity::Machine) -> Result<Option<u64>> {
        // A pipe could not be read again as something else.
        let mut header = Header::new_zeroed();
        let is_read = path.is_file() && File::open(path)?.read_exact(header.as_mut_bytes()).is_ok();
        if !is_read || header.magic != Header::MAGIC {
            return Ok(None);
        }
        check(&header)?;
        check_machine(&header, machine).map(|()| Some(header.ticket))
    }

    /// Who has sealed it, and alone can read its results.
    pub fn owner(&self) -> OwnerKey {
        self.header.owner
    }

    /// The SHA-256 of its header, by which results and bills name it.
    pub fn id(&self) -> Digest {
        id(&self.header)
    }

    /// The guest that runs it on `machine`, and the start of the file of its results. The guest's
    /// console is the rest of that file.
    pub fn prepare(
        self,
        machine: &redoubt_identity::Machine,
        images: &Images,
    ) -> Result<(PreparedGuest, Vec<u8>)> {
        check_machine(&self.header, machine)?;
        let runtime = super::runtime(images)?;
        let rim = super::measure(&runtime, self.header.memory)?;
        ensure!(
            rim.digest() == self.header.rim,
            "the package is for another runtime: both sides need the same version of Redoubt"
        );
        let [certificate, _] = machine.program_certificates()?;
        let preface = results::preface(&self.header, &certificate);
        let boot = Boot::Program(Box::new(Loadable { package: self, runtime }));
        Ok((PreparedGuest::with(Some(rim), boot), preface))
    }
}

pub(super) fn id(header: &Header) -> Digest {
    sha256(header.as_bytes(), &[])
}

/// Refuses a header of another format, or one that its owner has not signed.
pub(super) fn check(header: &Header) -> Result<()> {
    let (format, known) = (header.format, Header::FORMAT);
    ensure!(format == known, "it has the format {format}, and this program knows only {known}");
    let signature = Signature::from_bytes(&header.signature);
    VerifyingKey::from_bytes(&header.owner)
        .and_then(|owner| owner.verify_strict(header.signed(), &signature))
        .ok()
        .context("it is damaged: its owner has not signed this header")
}

fn check_machine(header: &Header, machine: &redoubt_identity::Machine) -> Result<()> {
    let (wanted, serial) = (hex::encode(header.machine), machine.serial()?);
    ensure!(
        wanted == serial,
        "the package is for another processor: that of the machine {wanted}, and this is {serial}"
    );
    Ok(())
}

/// A package that is about to run.
pub(crate) struct Loadable {
    package: Package,
    runtime: Vec<u8>,
}

impl Loadable {
    pub fn memory(&self) -> u64 {
        self.package.header.memory
    }

    pub fn size(&self) -> u64 {
        (self.package.bytes.len() + self.runtime.len()) as u64
    }

    pub fn start(&self, machine: &Machine) -> Result<(UnixStream, GuestId)> {
        let Package { header, bytes } = &self.package;
        let spec = ProgramSpec {
            memory: header.memory,
            personalization: header.session().personalization(),
            date: UNIX_EPOCH.elapsed()?.as_secs(),
        };
        machine.request(|stream| host::start_program(stream, spec, &self.runtime, bytes))
    }
}
