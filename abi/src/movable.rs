//! What the ultracalls for movable realms pass: paging, transfers, grants, disks and the audit
//! log.
//!
//! `docs/movable.md` has the protocols.

#[cfg(feature = "movable")]
pub mod audit;
#[cfg(feature = "disks")]
pub mod disk;
#[cfg(feature = "movable")]
pub mod grant;
#[cfg(feature = "movable")]
pub mod transfer;

use sha2::{Digest, Sha256};

use crate::call::Status;
use crate::measurement::REM_COUNT;

/// The realm has not consented.
pub const ERROR_NO_CONSENT: Status = Status(0x40);
/// A page, a record or a key is changed, old, out of order, or from another address or realm.
pub const ERROR_NOT_AUTHENTIC: Status = Status(0x41);
/// The stream is for another machine.
pub const ERROR_OTHER_MACHINE: Status = Status(0x42);
/// This machine's vendor does not vouch for the other machine.
pub const ERROR_OTHER_VENDOR: Status = Status(0x43);
/// The ticket has been spent or cancelled, or was never issued.
pub const ERROR_TICKET_SPENT: Status = Status(0x44);
/// All of the machine's tickets are out.
pub const ERROR_NO_TICKET: Status = Status(0x45);
/// The root of trust stored nothing: the machine is a copy, or its disk has failed.
pub const ERROR_NOT_STORED: Status = Status(0x46);
/// An interrupt is pending, or the CPU has no entropy now: make the call again.
pub const AGAIN: Status = Status(0x47);

/// What `CONSENT` extends the last REM with.
pub const CONSENT: &[u8] = b"redoubt: this realm is movable, v1";

/// The index of that REM, as RSI counts.
pub const CONSENT_REM: usize = REM_COUNT;

/// An AES-256-GCM tag.
pub type Tag = [u64; 2];

/// Tells a running realm from all others.
pub type Name = [u8; 32];

/// The name of the realm whose token has these claims. Its first REM tells it from other runs of
/// the same image, if it holds something that the realm made, as the agent's channel key is. Only
/// the first extension of that REM counts, so that a realm keeps its name, and only 32 bytes.
pub fn name(rim: &[u8], personalization: &[u8; 64], first_rem: &[u8]) -> Name {
    let first_rem = first_rem.get(..32).unwrap_or(first_rem);
    let parts = [b"redoubt: realm's name, v1".as_slice(), personalization, rim, first_rem];
    parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into()
}

/// The AES-GCM nonce of the page or the record with this `number`.
pub fn nonce(number: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&number.to_le_bytes());
    nonce
}
