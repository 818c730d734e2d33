//! The log of what the host asked for a realm, and was refused.

use sha2::{Digest, Sha256, Sha384};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Name;
use crate::assert_layout;
use crate::el3::Evidence;
use crate::token::cose::SIGNATURE_SIZE;

/// How many of the latest attempts a log keeps.
pub const KEPT: usize = 16;

/// A call that the monitor refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Attempt {
    /// The realm's counter then.
    pub time: u64,
    /// The call's number.
    pub function: u32,
    /// Its X0.
    pub status: u32,
    /// Its X2 and X3.
    pub arguments: [u64; 2],
    /// The start of the failure condition's name, padded with zeros.
    pub condition: [u8; 16],
}

/// A hash chain of all attempts so far, with the latest in full. It starts as zeros.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Log {
    /// How many attempts there have been.
    pub count: u64,
    /// The chain of those that are no longer kept.
    pub dropped: [u8; 32],
    /// Attempt number `n` is at `n % KEPT`.
    pub ring: [Attempt; KEPT],
}

impl Log {
    /// Adds an attempt. If the ring is full, the oldest moves into the chain.
    pub fn push(&mut self, attempt: Attempt) {
        let place = &mut self.ring[self.count as usize % KEPT];
        if self.count >= KEPT as u64 {
            self.dropped = link(self.dropped, place);
        }
        *place = attempt;
        self.count = self.count.saturating_add(1);
    }

    /// The attempts that are kept, from the oldest on.
    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        let numbers = self.count.saturating_sub(KEPT as u64)..self.count;
        numbers.map(|number| &self.ring[number as usize % KEPT])
    }
}

/// The chain that ends in `attempt`, given that of all before it.
pub fn link(before: [u8; 32], attempt: &Attempt) -> [u8; 32] {
    Sha256::new_with_prefix(before).chain_update(attempt.as_bytes()).finalize().into()
}

/// What the monitor signs.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Statement {
    /// [`Self::MAGIC`]. No COSE structure starts like this, so the signature fits no token.
    pub magic: [u8; 16],
    /// The asker's.
    pub challenge: [u8; 32],
    /// Whose log it is.
    pub realm: Name,
    /// The log.
    pub log: Log,
}

impl Statement {
    /// Names the format and its version.
    pub const MAGIC: [u8; 16] = *b"redoubt audit v1";

    /// What the key of realm tokens signs.
    pub fn digest(&self) -> [u8; 48] {
        Sha384::digest(self.as_bytes()).into()
    }
}

/// What `AUDIT_READ` writes: a page.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Report {
    /// The log.
    pub statement: Statement,
    /// Of the statement's digest.
    pub signature: [u8; SIGNATURE_SIZE],
    /// The key that made it, and the platform token that vouches for that.
    pub evidence: Evidence,
    /// Zero.
    pub reserved: [u8; 2344],
}

assert_layout!(Report, 4096, { signature @ 888, evidence @ 984 });
