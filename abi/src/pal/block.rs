//! What the host says of a PAL that it launches.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::Header;
use crate::{GRANULE_SIZE, Pa, assert_layout};

/// The paper's SECB. It starts the first of a PAL's pages, which follow one another within one
/// aligned 2 MiB: [`Self::OWN_PAGES`] for the monitor, then the file, the work pages and the stack.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ControlBlock {
    /// [`Self::MAGIC`].
    pub magic: [u8; 8],
    /// [`Self::FORMAT`].
    pub format: u32,
    /// A VMID that no realm and no other PAL has.
    pub vmid: u16,
    /// Zero.
    pub reserved: u16,
    /// How many pages the PAL has, with this one: its [`Header::pages`].
    pub pages: u64,
    /// For how many ticks of the counter it may run without yielding. 0 is for ever.
    pub time_slice: u64,
    /// The first of the host's pages that the PAL may read and write.
    pub window: Pa,
    /// How many of those there are, up to [`Self::MAX_WINDOW_PAGES`].
    pub window_pages: u64,
    /// The first of the host's pages that the PAL may copy with [`READ_HOST`](super::READ_HOST).
    pub readable: Pa,
    /// How many of those there are.
    pub readable_pages: u64,
}

assert_layout!(ControlBlock, 64, {
    format @ 8, vmid @ 12, pages @ 16, time_slice @ 24, window @ 32, readable @ 48,
});

impl ControlBlock {
    /// How it starts.
    pub const MAGIC: [u8; 8] = *b"RDBTSECB";
    /// The version of its layout.
    pub const FORMAT: u32 = 1;
    /// The pages that the monitor uses: this one, one for the registers, and three tables.
    pub const OWN_PAGES: u64 = 5;
    /// How far after the control block the host puts the file.
    pub const FILE_OFFSET: u64 = Self::OWN_PAGES * GRANULE_SIZE as u64;
    /// The size of the largest window.
    pub const MAX_WINDOW_PAGES: u64 = 512;

    /// One for a PAL with this `header`, and with no time limit, no window and nothing readable.
    pub fn new(header: &Header, vmid: u16) -> Self {
        let (magic, format, pages) = (Self::MAGIC, Self::FORMAT, header.pages());
        Self { magic, format, vmid, pages, ..Self::new_zeroed() }
    }
}
