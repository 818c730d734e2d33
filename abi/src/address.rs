//! Physical and intermediate addresses, which must never be mixed up.

use core::{fmt, ops};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The unit in which memory changes hands, in bytes.
pub const GRANULE_SIZE: usize = 4096;

macro_rules! address {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(transparent)]
        pub struct $name(pub u64);

        impl $name {
            /// Whether this is a multiple of `size`, which is a power of two.
            pub const fn is_aligned(self, size: u64) -> bool {
                self.0 & (size - 1) == 0
            }

            /// Whether this is the start of a granule.
            pub const fn is_granule_aligned(self) -> bool {
                self.is_aligned(GRANULE_SIZE as u64)
            }

            /// Rounds down to a multiple of `size`, which is a power of two.
            pub const fn align_down(self, size: u64) -> Self {
                Self(self.0 & !(size - 1))
            }
        }

        /// For addresses that have passed their bounds check: an overflow is a bug.
        impl ops::Add<u64> for $name {
            type Output = Self;

            #[inline]
            fn add(self, bytes: u64) -> Self {
                Self(self.0 + bytes)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({:#x})", stringify!($name), self.0)
            }
        }
    };
}

address! {
    /// A physical address.
    Pa
}

address! {
    /// An intermediate physical address: what a realm takes for a physical one.
    Ipa
}
