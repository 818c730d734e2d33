//! What the runtime sends: a [`Salt`], [`Block`](crate::Block)s, [`END`], and an attestation token
//! whose challenge is a [`Receipt`].
//!
//! Each block's address is its offset in the plaintext. That is a series of [`Record`]s, and zeros
//! after the last.

use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::package::Header;
use crate::{Digest, Key, Sha256};

/// Random bytes. Even if a session were ever run twice, no key would be used twice.
pub type Salt = [u8; 32];

/// Stands where the next block's address would, after the last.
pub const END: u64 = u64::MAX;

/// The key of the blocks, from [the manifest's secret](crate::cargo::Manifest::results_secret).
pub fn block_key(sha256: Sha256, secret: &Key, salt: &Salt) -> Key {
    sha256(secret, salt)
}

/// Says what the next `size` bytes of the plaintext are.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Record {
    /// [`Self::STDOUT`], [`Self::STDERR`] or [`Self::ENDING`].
    pub kind: u16,
    /// Their number.
    pub size: u16,
}

impl Record {
    /// Standard output.
    pub const STDOUT: u16 = 1;
    /// Standard error.
    pub const STDERR: u16 = 2;
    /// An [`Ending`], which is the last record.
    pub const ENDING: u16 = 3;
}

/// How a program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Ending {
    /// Its exit status, as a shell reports it.
    pub status: u32,
    /// The signal that killed it, or 0. `SIGKILL` from the runtime means that memory ran out.
    pub signal: u32,
    /// With a signal, the instruction that it had reached.
    pub pc: u64,
}

/// What the runtime has the monitor sign.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Receipt {
    magic: [u8; 24],
    /// How many cycles the processor has spent in the realm.
    pub cycles: u64,
    /// A hash chain of the package's header, the salt, and each block of the results.
    pub chain: Digest,
}

impl Receipt {
    /// For no time and no blocks yet.
    pub fn new(sha256: Sha256, header: &Header, salt: &Salt) -> Self {
        let magic = *b"redoubt: a receipt, v1\0\0";
        Self { magic, cycles: 0, chain: sha256(header.as_bytes(), salt) }
    }

    /// Adds the next block to the chain.
    pub fn add(&mut self, sha256: Sha256, block: &crate::Block) {
        self.chain = sha256(&self.chain, block.as_bytes());
    }

    /// As a token's challenge.
    pub fn challenge(self) -> [u8; 64] {
        transmute!(self)
    }
}
