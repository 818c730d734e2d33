//! The TPM key to which lockboxes are wrapped. The TPM's own structures are big-endian.

use sha2::{Digest as _, Sha256};
#[cfg(feature = "keys")]
use zeroize::Zeroizing;

use crate::boot::{Digest, digest};
#[cfg(feature = "keys")]
use crate::keys::{FirmwareSecret, Purpose};

/// A TPM object's name: the number of SHA-256, and that digest of the object's public area.
pub type Name = [u8; 34];

/// The name of the object whose `TPMT_PUBLIC` is `public_area`.
pub fn name_of(public_area: &[u8]) -> Name {
    concatenate(&[&SHA256, &digest(public_area)])
}

pub(super) const SHA256: [u8; 2] = [0, 0x0b];
pub(super) const DIGEST_SIZE: [u8; 2] = [0, 32];

/// The public half of a machine's storage key: a point on P-256.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StorageKey {
    /// Big-endian.
    pub x: [u8; 32],
    /// Big-endian.
    pub y: [u8; 32],
}

impl StorageKey {
    /// Where the firmware makes it persistent.
    pub const HANDLE: u32 = 0x8100_0006;
    /// fixedTPM, fixedParent, sensitiveDataOrigin, userWithAuth, adminWithPolicy, noDA, restricted
    /// and decrypt. With noDA, the host's wrong guesses cannot lock the monitor out.
    pub const ATTRIBUTES: u32 = 0x0003_04f2;
    /// The length of its `TPMT_PUBLIC`.
    pub const PUBLIC_AREA_SIZE: usize = 122;

    /// `TPM2_PolicyCommandCode` of `TPM2_ActivateCredential`: all that the key does without its
    /// password.
    pub fn policy() -> Digest {
        let (policy_command_code, activate_credential) = (0x16c_u32, 0x147_u32);
        let codes = [policy_command_code, activate_credential].map(u32::to_be_bytes);
        Sha256::new().chain_update([0; 32]).chain_update(codes.as_flattened()).finalize().into()
    }

    /// Its `TPMT_PUBLIC`.
    pub fn public_area(&self) -> [u8; Self::PUBLIC_AREA_SIZE] {
        const ECC: [u8; 2] = [0, 0x23];
        const AES_128_CFB: [u8; 6] = [0, 0x06, 0, 0x80, 0, 0x43];
        const P256: [u8; 2] = [0, 0x03];
        const NONE: [u8; 2] = [0, 0x10];
        let (attributes, policy) = (Self::ATTRIBUTES.to_be_bytes(), Self::policy());
        let object: [u8; 42] = concatenate(&[&ECC, &SHA256, &attributes, &DIGEST_SIZE, &policy]);
        let point: [u8; 68] = concatenate(&[&DIGEST_SIZE, &self.x, &DIGEST_SIZE, &self.y]);
        concatenate(&[&object, &AES_128_CFB, &NONE, &P256, &NONE, &point])
    }

    /// What `TPM2_CreatePrimary` makes it from, in the owner hierarchy.
    ///
    /// A primary key derives from the seed and its template. With a secret in the template, not
    /// even someone who had the hierarchy before the firmware can have made the same key.
    #[cfg(feature = "keys")]
    pub fn template(secret: &FirmwareSecret) -> Zeroizing<[u8; Self::PUBLIC_AREA_SIZE]> {
        Self { x: *secret.derive(Purpose::StorageKey, &[]), y: [0; 32] }.public_area().into()
    }

    /// The key in a `TPMT_PUBLIC`, if all else in that is as a storage key has it.
    pub fn from_public_area(public_area: &[u8]) -> Option<Self> {
        let point: &[u8; 66] = public_area.last_chunk()?;
        let key = Self { x: *point.first_chunk()?, y: *point.last_chunk()? };
        (key.public_area() == public_area).then_some(key)
    }

    /// Its name.
    pub fn name(&self) -> Name {
        name_of(&self.public_area())
    }
}

/// `parts` must have `N` bytes in all.
pub(super) fn concatenate<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let mut bytes = parts.iter().copied().flatten();
    core::array::from_fn(|_| *bytes.next().expect("the parts fill the whole"))
}
