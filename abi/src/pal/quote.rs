//! The monitor's signed word on a PAL that has ended.

use sha2::{Digest, Sha256, Sha384};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Identity;
use crate::assert_layout;
use crate::el3::Evidence;
use crate::token::cose::SIGNATURE_SIZE;

/// What the sePCR of a killed PAL is extended with. Nothing is known to have this digest.
pub const KILLED: [u8; 32] = [0xff; 32];

/// The sePCR of the PAL with this `identity`, once it has been extended with each of `digests`.
pub fn sepcr(identity: &Identity, digests: &[[u8; 32]]) -> [u8; 32] {
    core::iter::once(identity).chain(digests).fold([0; 32], |value, digest| {
        Sha256::new_with_prefix(value).chain_update(digest).finalize().into()
    })
}

/// What the monitor signs.
#[derive(Clone, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Statement {
    /// [`Self::MAGIC`]. Neither a COSE structure nor an audit log's statement starts like this.
    pub magic: [u8; 16],
    /// The asker's.
    pub nonce: [u8; 32],
    /// Which PAL ran.
    pub identity: Identity,
    /// Its [`sepcr`] at the end.
    pub sepcr: [u8; 32],
    /// 0 if it called `SFREE`, and 1 if it was killed.
    pub killed: u64,
    /// What it gave to `SFREE`, or else 0.
    pub code: u64,
}

impl Statement {
    /// Names the format and its version.
    pub const MAGIC: [u8; 16] = *b"redoubt quote v1";

    /// What the key of realm tokens signs.
    pub fn digest(&self) -> [u8; 48] {
        Sha384::digest(self.as_bytes()).into()
    }
}

/// What `SEPCR_QUOTE` writes: a page.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Quote {
    /// What happened.
    pub statement: Statement,
    /// Of the statement's digest.
    pub signature: [u8; SIGNATURE_SIZE],
    /// The key that made it, and the platform token that vouches for that.
    pub evidence: Evidence,
    /// Zero.
    pub reserved: [u8; 3104],
}

assert_layout!(Quote, 4096, { signature @ 128, evidence @ 224 });
