//! A realm on its way to a file, to another machine or to its owner.
//!
//! A stream is a [`Header`], any number of [`Part`]s, and the [`Closing`]. One VMM makes it
//! ([`export`]), another takes it ([`import`]), and the launcher between them may store it
//! ([`file`](mod@file)). Suspended realms hold these types, so a change needs a new
//! [`file::FORMAT`]. `docs/streams.md` is the manual.

pub mod export;
pub mod file;
pub mod import;

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::host::{CpuSpec, HashAlgorithm};
use crate::message::{invalid, receive_reply, send_first};

/// The size of each of the monitor's records.
pub const RECORD_SIZE: usize = 4096;

/// The most records in one part.
pub const MAX_RECORDS: usize = 256;

/// The first message on each connection to a VMM's control socket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// See [`export::Export::begin`].
    Export(Purpose),
    /// See [`export::Export::closing_again`].
    ClosingAgain,
    /// See [`audit`].
    Audit {
        /// What the monitor signs with the log.
        challenge: [u8; 32],
    },
}

/// Where a realm is going, and what the source's monitor wants to see for that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// To the same machine, later.
    Suspend {
        /// One of that machine's.
        ticket: u64,
    },
    /// To another machine.
    Migrate {
        /// One of the destination's.
        ticket: u64,
        /// The destination's transfer key.
        destination: [u8; 32],
        /// With the certificate of that key.
        papers: Box<Papers>,
    },
    /// Nowhere. The stream has no [`Part::Host`].
    Dump {
        /// The Ed25519 key of the realm's owner, who can read the stream.
        owner: [u8; 32],
        /// The monitor puts this in the header, so that the host cannot serve an older dump.
        challenge: u64,
    },
}

/// What each monitor wants to see in a migration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Papers {
    /// The vendor's, of the other machine's transfer key.
    pub certificate: Signed,
    /// The owner's, of this move.
    pub permit: Signed,
}

/// An Ed25519 key, and a signature that it made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed {
    /// The key.
    pub signer: [u8; 32],
    /// The signature.
    #[serde(with = "serde_bytes")]
    pub signature: [u8; 64],
}

/// The start of a stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// What the destination has to build.
    pub shape: Shape,
    /// The bytes of `redoubt_abi::movable::transfer::Header`.
    #[serde(with = "serde_bytes")]
    pub monitor: Vec<u8>,
}

/// The virtual machine around a realm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// Its RAM in bytes.
    pub memory: u64,
    /// How many CPUs it has.
    pub cpus: u32,
    /// What each of those has.
    pub cpu: CpuSpec,
    /// The algorithm of its measurements.
    pub hash: HashAlgorithm,
    /// Whether the console is virtio's.
    pub virtio_console: bool,
    /// Whether it has vsock.
    pub vsock: bool,
    /// Whether it has a network card.
    pub network: bool,
    /// How many disks it has.
    pub disks: u32,
}

/// A piece of a stream. The destination needs them all, in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// The monitor's ciphertext.
    Records(Records),
    /// What one VMM tells the other: shared pages, and the state of the devices. This is in the
    /// clear, and has the realm's recent I/O, so whoever stores it must encrypt it.
    Host(#[serde(with = "serde_bytes")] Vec<u8>),
}

/// Records that follow one another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Records {
    /// One for each record.
    pub labels: Vec<(Label, Tag)>,
    /// [`RECORD_SIZE`] bytes for each record.
    #[serde(with = "serde_bytes")]
    pub ciphertext: Vec<u8>,
}

/// A record's AES-GCM tag.
pub type Tag = [u8; 16];

/// What a record holds. The monitor binds each to the record, but for a map's `level`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Label {
    /// The page at this address. A later record for the same address replaces it.
    Page(u64),
    /// This part of the CPUs, counted over all of them.
    Rec(u64),
    /// What the realm has at each of a run of addresses.
    Map {
        /// The first address.
        base: u64,
        /// The level of the table that the entries are in.
        level: u8,
    },
}

impl Records {
    /// Each record's label, tag and ciphertext, unless the part is malformed.
    pub fn each(&self) -> io::Result<impl Iterator<Item = (Label, Tag, &[u8; RECORD_SIZE])>> {
        let (texts, rest) = self.ciphertext.as_chunks();
        if texts.len() != self.labels.len() || !rest.is_empty() || texts.len() > MAX_RECORDS {
            return Err(invalid("a part of the stream has the wrong size for its records"));
        }
        Ok(self.labels.iter().zip(texts).map(|(&(label, tag), text)| (label, tag, text)))
    }
}

/// The monitor's last record. Whoever has this and the rest of the stream has the realm.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Closing {
    /// Its tag.
    pub tag: Tag,
    /// [`RECORD_SIZE`] bytes.
    #[serde(with = "serde_bytes")]
    pub ciphertext: Vec<u8>,
}

/// Asks the VMM at the other end of `control` for the monitor's signed report of what the host was
/// refused: the bytes of `redoubt_abi::movable::audit::Report`.
pub fn audit(control: &mut (impl Read + Write), challenge: [u8; 32]) -> io::Result<Vec<u8>> {
    send_first(control, &Request::Audit { challenge })?;
    receive_reply(control).map(ByteBuf::into_vec)
}
