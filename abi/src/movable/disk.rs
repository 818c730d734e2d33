//! What a realm passes to have the monitor encrypt its disks. `docs/monitor-disks.md` has the rest.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{GRANULE_SIZE, Ipa, assert_layout};

/// A sector is a page.
pub const SECTOR_SIZE: usize = GRANULE_SIZE;

/// The most sectors that one call takes.
pub const MAX_SECTORS: usize = 16;

/// A disk's AES-256-XTS key: the key of the data, and then that of the tweak.
pub type Key = [u8; 64];

/// A [`Key`] under AES-256-GCM, which is all that a realm sees of one. Aligned to its size.
///
/// A *handle* works only in the running realm that got it, wherever that moves. A *stored key* can
/// be loaded after a reboot, and only on the machine that stored it. Disks hold those, so nothing
/// here may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct WrappedKey {
    /// The key, encrypted.
    pub ciphertext: Key,
    /// Its tag.
    pub tag: [u8; 16],
    /// Random.
    pub nonce: [u8; 12],
    /// Zeros, which are the associated data.
    pub reserved: [u8; 36],
}

assert_layout!(WrappedKey, 128, { tag @ 64, nonce @ 80 });

/// The two pages of one sector.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Pages {
    /// Its plaintext, at a protected address.
    pub private: Ipa,
    /// Its ciphertext, at an unprotected address.
    pub shared: Ipa,
}

/// The pages of consecutive sectors. Aligned to its size.
pub type Batch = [Pages; MAX_SECTORS];

assert_layout!(Pages, 16, { shared @ 8 });
