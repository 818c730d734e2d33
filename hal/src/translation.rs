//! What the hardware needs to know of a realm's tables.

use redoubt_abi::Pa;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::engine::Key;

/// A realm's stage 2 translation.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Translation {
    /// The first root table.
    pub root: Pa,
    /// The width of the IPA space, in bits.
    pub ipa_width: u16,
    /// The level of the root tables.
    pub root_level: i16,
    /// 1 if the tables have the format of LPA2, and else 0.
    pub lpa2: u16,
    /// The tag of its TLB entries.
    pub vmid: u16,
}

impl Translation {
    /// The key of the realm's memory.
    #[inline]
    pub const fn key(&self) -> Key {
        Key::of_realm(self.vmid)
    }
}
