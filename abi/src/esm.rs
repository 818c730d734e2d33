//! Entering secure mode: what a sealed realm gives to [`ESM`](crate::ultra::realm::ESM).
//!
//! The owner encrypts some of a realm's pages, and signs the RIM that the realm has with that
//! ciphertext in it. Only the [`Operand`] itself is not measured, since it holds that RIM.
//! `docs/esm.md` says why this is safe. Numbers are little-endian.

mod failure;
#[cfg(feature = "keys")]
mod keys;
mod lockbox;
#[cfg(feature = "seal")]
mod seal;
mod storage_key;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, LE, U32, U64};

pub use self::failure::Failure;
#[cfg(feature = "keys")]
pub use self::keys::Keys;
pub use self::lockbox::{Blob, Lockbox, MAX_PCR_VALUES, PCR, Policy};
#[cfg(feature = "seal")]
pub use self::seal::seal;
pub use self::storage_key::{Name, StorageKey, name_of};
use crate::call::Status;
use crate::ultra::OwnerKey;
use crate::{GRANULE_SIZE, assert_layout};

/// The call has done one step of its work: make it again.
pub const INCOMPLETE: Status = crate::rsi::INCOMPLETE;
/// The call has left a command for the TPM: make it again with the response.
pub const ASK_TPM: Status = Status(0x12);

/// No command for the TPM is longer, and no response that the monitor accepts.
pub const MAX_MESSAGE_SIZE: usize = 1024;
/// How many runs of encrypted pages a header can name.
pub const MAX_EXTENTS: usize = 4;
/// How many pages they can have in all: 1 GiB.
pub const MAX_PAGES: u64 = 1 << 18;

/// An image's secret. It is random, and each [`Lockbox`] holds it for one machine.
pub type Seed = [u8; 32];
/// The AES-256-GCM tag of one page.
pub type Tag = [u8; 16];

/// The nonce of page number `index`, counted through all extents in their order. Each page is an
/// AES-256-GCM message of its own, with no associated data.
pub fn nonce(index: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&index.to_le_bytes());
    nonce
}

/// The one page of a sealed realm whose content is not measured.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Operand {
    /// The same on every machine.
    pub header: Header,
    /// The image's lockbox for this machine, or zeros if it has none.
    pub lockbox: Lockbox,
    /// Zero.
    pub reserved: [u8; 2952],
}

assert_layout!(Operand, GRANULE_SIZE, { lockbox @ 336 });

impl Operand {
    /// The page for a machine with this `lockbox`.
    pub fn new(header: Header, lockbox: Option<Lockbox>) -> Self {
        Self { header, lockbox: lockbox.unwrap_or_else(Lockbox::new_zeroed), ..Self::new_zeroed() }
    }
}

/// A run of encrypted pages. One that is not used is zero.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Extent {
    /// The realm's address of the first.
    pub address: U64<LE>,
    /// How many there are.
    pub pages: U64<LE>,
}

/// What the owner signs, and the signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// [`Self::MAGIC`].
    pub magic: [u8; 8],
    /// [`Self::FORMAT`].
    pub format: U32<LE>,
    /// What the machine must have: [`Self::ENCRYPTED_MEMORY`]. A monitor refuses any other bit.
    pub requires: U32<LE>,
    /// The signer, who must be the realm's owner.
    pub owner: OwnerKey,
    /// Random, so that no two headers share a key even if they share a seed.
    pub salt: [u8; 32],
    /// Tells the right seed from any other: see `Keys`.
    pub seed_check: [u8; 32],
    /// The realm's RIM, padded with zeros. It must cover the content of the extents and the tags.
    pub rim: [u8; 64],
    /// The realm's address of the [`Tag`]s, one for each page in order. Aligned to a page.
    pub tags: U64<LE>,
    /// What the monitor decrypts in place: the body, and perhaps the kernel and the initrd.
    pub extents: [Extent; MAX_EXTENTS],
    /// Zero.
    pub reserved: [u8; 24],
    /// The owner's Ed25519 signature of [`Self::signed`].
    pub signature: [u8; 64],
}

assert_layout!(Header, 336, { owner @ 16, rim @ 112, tags @ 176, extents @ 184, signature @ 272 });

impl Header {
    /// How it starts. Nothing else that an owner signs starts like this.
    pub const MAGIC: [u8; 8] = *b"RDBTESMH";
    /// The version of its layout.
    pub const FORMAT: u32 = 1;
    /// The bit of `requires` for the memory-encryption engine.
    pub const ENCRYPTED_MEMORY: u32 = 1 << 0;

    /// A header that lacks its seed check, RIM, addresses and signature.
    pub fn new(owner: OwnerKey, salt: [u8; 32]) -> Self {
        Self { magic: Self::MAGIC, format: Self::FORMAT.into(), owner, salt, ..Self::new_zeroed() }
    }

    /// Whether it opens only on a machine whose memory is encrypted.
    pub fn requires_encrypted_memory(&self) -> bool {
        self.requires.get() & Self::ENCRYPTED_MEMORY != 0
    }

    /// All of it that comes before the signature.
    pub fn signed(&self) -> &[u8] {
        &self.as_bytes()[..core::mem::offset_of!(Self, signature)]
    }

    /// Checks all that needs no key: the format, and that the pages are aligned, apart from each
    /// other and within the limit. Returns how many are encrypted.
    pub fn check_form(&self) -> Result<u64, Failure> {
        if self.magic != Self::MAGIC {
            return Err(Failure::MalformedOperand);
        }
        if self.format != Self::FORMAT || self.requires.get() & !Self::ENCRYPTED_MEMORY != 0 {
            return Err(Failure::Unsupported);
        }
        self.count_pages().filter(|_| self.reserved == [0; 24]).ok_or(Failure::MalformedOperand)
    }

    fn count_pages(&self) -> Option<u64> {
        const PAGE: u64 = GRANULE_SIZE as u64;
        let mut counts = self.extents.iter().map(|extent| extent.pages.get());
        let pages = counts.try_fold(0, u64::checked_add).filter(|&pages| pages <= MAX_PAGES)?;

        let mut ranges = [(self.tags.get(), pages * size_of::<Tag>() as u64); MAX_EXTENTS + 1];
        for (range, extent) in ranges.iter_mut().zip(&self.extents) {
            *range = (extent.address.get(), extent.pages.get() * PAGE);
        }
        ranges.sort_unstable();
        let mut end = 0;
        for (address, size) in ranges.into_iter().filter(|&(_, size)| size != 0) {
            if address < end || !address.is_multiple_of(PAGE) {
                return None;
            }
            end = address.checked_add(size)?;
        }
        Some(pages)
    }

    /// The address of encrypted page number `index`, if there is one. The form must be right.
    pub fn page(&self, mut index: u64) -> Option<u64> {
        for extent in &self.extents {
            if index < extent.pages.get() {
                return Some(extent.address.get() + index * GRANULE_SIZE as u64);
            }
            index -= extent.pages.get();
        }
        None
    }
}
