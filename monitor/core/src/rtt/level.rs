//! The levels of a realm's tables.

use redoubt_abi::call::Refusal;
use redoubt_abi::rmi::error_rtt;

use super::{ENTRIES, MAX_IPA_WIDTH};

/// A depth in the tree, from -1 to 3. Only LPA2 has level -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level(pub(super) i8);

impl Level {
    /// The first level whose entries can map memory. With LPA2 the hardware has blocks at level 0
    /// too, but the specification does not.
    pub const FIRST_BLOCK: Self = Self(1);
    pub const PAGE: Self = Self(3);

    pub(super) fn new(level: i64) -> Option<Self> {
        matches!(level, -1..=3).then_some(Self(level as i8))
    }

    pub const fn number(self) -> i8 {
        self.0
    }

    const fn shift(self) -> u32 {
        (39 - 9 * self.0 as i32) as u32 % u64::BITS
    }

    /// How many bytes one entry covers.
    pub const fn span(self) -> u64 {
        1 << self.shift()
    }

    /// How many entries a table has. At level -1, the widest IPA space ends after 16.
    pub const fn entries(self) -> usize {
        if self.0 < 0 { 1 << (MAX_IPA_WIDTH as u32 - Self(-1).shift()) } else { ENTRIES }
    }

    /// How many bytes one table covers.
    pub const fn table_span(self) -> u64 {
        (self.entries() as u64) << self.shift()
    }

    pub const fn child(self) -> Self {
        Self(self.0 + 1)
    }

    /// Refuses with `RMI_ERROR_RTT` and this level.
    pub const fn refuse(self, condition: &'static str) -> Refusal {
        error_rtt(self.0.cast_unsigned()).because(condition)
    }

    /// Refuses like that if the failure `condition` `holds`.
    pub const fn when(self, condition: &'static str, holds: bool) -> Result<(), Refusal> {
        if holds { Err(self.refuse(condition)) } else { Ok(()) }
    }
}
