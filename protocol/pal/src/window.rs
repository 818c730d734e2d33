//! The layout of the pages that a PAL shares with its host.

use core::ops::Range;

use redoubt_abi::GRANULE_SIZE;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Where the sealed state is: first the host's, and then what the PAL seals.
pub const STATE: Range<usize> = GRANULE_SIZE..2 * GRANULE_SIZE;
/// Where the host puts the encoded [`Input`](crate::Input).
pub const INPUT: Range<usize> = STATE.end..STATE.end + (32 << 10);
/// Where the PAL puts its output.
pub const OUTPUT: Range<usize> = INPUT.end..INPUT.end + (32 << 10);
/// The size of the window.
pub const SIZE: usize = OUTPUT.end;

/// The start of the window. The host writes it before the launch, and the PAL changes two sizes.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// [`Self::FORMAT`].
    pub format: u32,
    /// How much of [`STATE`] counts. With 0 there is no state.
    pub state_size: u32,
    /// How much of [`INPUT`] counts.
    pub input_size: u32,
    /// How much of [`OUTPUT`] counts.
    pub output_size: u32,
    /// The host's clock, in seconds since 1970.
    pub time: u64,
}

impl Header {
    /// The version of the window's layout.
    pub const FORMAT: u32 = 1;
}
