//! A PAL's sealed data. Stored data depends on every byte here.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::call::flags;
use crate::{GRANULE_SIZE, assert_layout};

flags! {
    /// How data is sealed. Other bits must be zero.
    SealFlags {
        /// It is the PAL's state, and opens only while it is the latest.
        FRESH = 0,
    }
}

/// What comes before the ciphertext. All before the tag is its associated data.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SealedHeader {
    /// [`Sealed::MAGIC`].
    pub magic: [u8; 8],
    /// [`Sealed::FORMAT`].
    pub format: u32,
    /// How many bytes of data follow.
    pub size: u32,
    /// Random. It makes the key, and names a fresh state.
    pub salt: [u8; 16],
    /// The name of the state that a fresh one follows, and otherwise zeros.
    pub parent: [u8; 16],
    /// AES-256-GCM's.
    pub tag: [u8; 16],
}

/// The page in which a PAL seals and unseals. The host stores its [`blob`](Self::blob).
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Sealed {
    /// The monitor writes it.
    pub header: SealedHeader,
    /// The plaintext or the ciphertext.
    pub data: [u8; Sealed::MAX_SIZE],
}

assert_layout!(SealedHeader, 64, { format @ 8, size @ 12, salt @ 16, parent @ 32, tag @ 48 });
assert_layout!(Sealed, GRANULE_SIZE, { data @ 64 });

impl Sealed {
    /// How it starts.
    pub const MAGIC: [u8; 8] = *b"RDBTPALS";
    /// The version of its layout.
    pub const FORMAT: u32 = 1;
    /// The most data, in bytes.
    pub const MAX_SIZE: usize = GRANULE_SIZE - size_of::<SealedHeader>();

    /// The header, and the data that counts.
    pub fn blob(&self) -> &[u8] {
        let size = (self.header.size as usize).min(Self::MAX_SIZE);
        &self.as_bytes()[..size_of::<SealedHeader>() + size]
    }
}
