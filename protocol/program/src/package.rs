//! A package: a [`Header`], and then [`Block`](crate::Block)s with the cargo and the program.

use redoubt_abi::session::{Coordinate, Session};
use redoubt_abi::ultra::OwnerKey;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{Digest, Key, Sha256};

/// What is public about a package.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// [`Self::MAGIC`].
    pub magic: [u8; 8],
    /// [`Self::FORMAT`].
    pub format: u64,
    /// The serial number of the machine that it is for.
    pub machine: [u8; 16],
    /// The ticket of its session.
    pub ticket: u64,
    /// The size of its realm's RAM.
    pub memory: u64,
    /// The RIM of a realm with that RAM and the runtime.
    pub rim: Digest,
    /// Who has sealed it.
    pub owner: OwnerKey,
    /// A public key that was made for this package alone.
    pub peer: Coordinate,
    /// [`Self::key_check`] of the session's key.
    pub key_check: Digest,
    /// How many blocks hold the cargo. They come first.
    pub cargo_blocks: u64,
    /// How many hold the program's memory.
    pub program_blocks: u64,
    /// The owner's Ed25519 signature of [`Self::signed`].
    pub signature: [u8; 64],
}

impl Header {
    /// What a package starts with.
    pub const MAGIC: [u8; 8] = *b"RDBTPROG";
    /// The only format so far.
    pub const FORMAT: u64 = 1;

    /// All before the signature.
    pub fn signed(&self) -> &[u8] {
        &self.as_bytes()[..core::mem::offset_of!(Self, signature)]
    }

    /// The session that it is for.
    pub fn session(&self) -> Session {
        Session::new(self.ticket, self.owner)
    }

    /// Tells a wrong key from a changed block.
    pub fn key_check(sha256: Sha256, session_key: &Key) -> Digest {
        sha256(session_key, b"key check")
    }

    /// The key of the blocks. With any change to the header, it is another.
    pub fn block_key(&self, sha256: Sha256, session_key: &Key) -> Key {
        sha256(session_key, self.as_bytes())
    }
}
