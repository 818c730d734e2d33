//! Pages that one realm shares with another.

use crate::call::flags;

/// How many grants a realm can have, offered or accepted.
pub const SLOTS: usize = 16;

flags! {
    /// What the accepting realm may do besides reading. Other bits must be zero.
    GrantFlags {
        /// Write.
        WRITABLE = 0,
    }
}

/// What `GRANT_STATE` says of a slot.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, zerocopy::FromZeros, zerocopy::IntoBytes, zerocopy::Immutable,
)]
#[repr(u8)]
pub enum GrantState {
    /// It is unused.
    Free = 0,
    /// It holds an offer, which the host has not connected yet.
    Offered,
    /// It holds an acceptance, which the host has not connected yet.
    Accepted,
    /// Another realm has this one's pages.
    Lending,
    /// This realm has another's pages.
    Borrowing,
    /// The other realm or the host has ended the grant.
    Ended,
}
