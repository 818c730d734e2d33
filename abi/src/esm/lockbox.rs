//! A seed, wrapped for one machine's TPM, and the policy under which the TPM gives it out.

use sha2::{Digest as _, Sha256};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, LE, U16};

use super::storage_key::{DIGEST_SIZE, SHA256, concatenate};
use super::{Failure, Name};
use crate::assert_layout;
use crate::boot::{Digest, digest};

/// The PCR that tells who verified the firmware, and how.
pub const PCR: u32 = 6;
/// How many values of it a lockbox can accept, which is as many as `TPM2_PolicyOR` takes.
pub const MAX_PCR_VALUES: usize = 8;

/// The content of a `TPM2B`, of at most `N` bytes, padded with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Blob<const N: usize> {
    size: U16<LE>,
    bytes: [u8; N],
}

impl<const N: usize> Blob<N> {
    /// `None` if `content` is too long.
    pub fn new(content: &[u8]) -> Option<Self> {
        let mut blob = Self { size: u16::try_from(content.len()).ok()?.into(), bytes: [0; N] };
        blob.bytes.get_mut(..content.len())?.copy_from_slice(content);
        Some(blob)
    }

    /// Empty if its size is impossible.
    pub fn content(&self) -> &[u8] {
        self.bytes.get(..self.size.get().into()).unwrap_or_default()
    }
}

/// A sealed-data object that holds a [`Seed`](super::Seed), duplicated to a storage key with an
/// outer wrapper and no inner one. Nobody signs it: a false one gives no seed, or a wrong one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Lockbox {
    format: U16<LE>,
    pcr_value_count: U16<LE>,
    /// The name of the machine's storage key.
    pub storage_key: Name,
    pcr_values: [Digest; MAX_PCR_VALUES],
    /// The object's `TPMT_PUBLIC`.
    pub public: Blob<126>,
    /// `duplicate` of `TPM2_Import`.
    pub duplicate: Blob<256>,
    /// `inSymSeed` of `TPM2_Import`.
    pub wrapping_seed: Blob<126>,
}

assert_layout!(Lockbox, 808, { pcr_values @ 38, public @ 294, duplicate @ 422 });

impl Lockbox {
    /// The version of its layout.
    pub const FORMAT: u16 = 1;
    /// The object's attributes: adminWithPolicy and noDA. So its policy is the only way to use it.
    pub const ATTRIBUTES: u32 = 0x480;

    /// The lockbox of an object whose `authPolicy` is `policy`'s digest, and whose password is
    /// empty. The parts come without their sizes. `None` if one is too long.
    pub fn new(
        policy: &Policy,
        public: &[u8],
        duplicate: &[u8],
        wrapping_seed: &[u8],
    ) -> Option<Self> {
        let mut pcr_values = [[0; 32]; MAX_PCR_VALUES];
        pcr_values[..policy.pcr_values.len()].copy_from_slice(policy.pcr_values);
        Some(Self {
            format: Self::FORMAT.into(),
            pcr_value_count: (policy.pcr_values.len() as u16).into(),
            storage_key: *policy.storage_key,
            pcr_values,
            public: Blob::new(public)?,
            duplicate: Blob::new(duplicate)?,
            wrapping_seed: Blob::new(wrapping_seed)?,
        })
    }

    /// Checks all that needs no TPM, and returns the policy.
    pub fn check_form(&self) -> Result<Policy<'_>, Failure> {
        if *self == Self::new_zeroed() {
            return Err(Failure::NoLockbox);
        }
        let values = self.pcr_values.get(..self.pcr_value_count.get().into());
        let policy = values.and_then(|values| Policy::new(&self.storage_key, values));
        let policy = policy.ok_or(Failure::DamagedLockbox)?;
        let public = self.public.content();
        let tidy =
            Self::new(&policy, public, self.duplicate.content(), self.wrapping_seed.content());
        if tidy != Some(*self) || !public.starts_with(&policy.public_area_start()) {
            return Err(Failure::DamagedLockbox);
        }
        Ok(policy)
    }
}

/// `TPM2_PolicyPCR`, then `TPM2_PolicyOR` if there are several values, and then
/// `TPM2_PolicySecret` of the storage key. It names no command, so it allows no duplication.
#[derive(Clone, Copy, Debug)]
pub struct Policy<'a> {
    storage_key: &'a Name,
    pcr_values: &'a [Digest],
}

impl<'a> Policy<'a> {
    /// A `TPML_PCR_SELECTION` of [`PCR`] in the SHA-256 bank.
    pub const PCR_SELECTION: [u8; 10] = [0, 0, 0, 1, SHA256[0], SHA256[1], 3, 1 << PCR, 0, 0];

    /// `None` unless there are 1 to [`MAX_PCR_VALUES`] values.
    pub fn new(storage_key: &'a Name, pcr_values: &'a [Digest]) -> Option<Self> {
        (1..=MAX_PCR_VALUES).contains(&pcr_values.len()).then_some(Self { storage_key, pcr_values })
    }

    /// The values of [`PCR`] that it accepts.
    pub fn pcr_values(&self) -> &'a [Digest] {
        self.pcr_values
    }

    /// For each value, a session's digest after `TPM2_PolicyPCR`.
    pub fn branches(&self) -> impl Iterator<Item = Digest> + use<'a> {
        const POLICY_PCR: u32 = 0x17f;
        self.pcr_values.iter().map(|value| {
            let hash = extend(&[0; 32], POLICY_PCR).chain_update(Self::PCR_SELECTION);
            hash.chain_update(digest(value)).finalize().into()
        })
    }

    /// The object's `authPolicy`.
    pub fn digest(&self) -> Digest {
        const POLICY_OR: u32 = 0x171;
        const POLICY_SECRET: u32 = 0x151;
        let pcr = match self.branches().next() {
            Some(only) if self.pcr_values.len() == 1 => only,
            _ => self
                .branches()
                .fold(extend(&[0; 32], POLICY_OR), Sha256::chain_update)
                .finalize()
                .into(),
        };
        // The second hash adds the policy's reference, which is empty.
        digest(&extend(&pcr, POLICY_SECRET).chain_update(self.storage_key).finalize())
    }

    /// The object's `TPMT_PUBLIC`, but for the 32 bytes of its unique value, which end it.
    pub fn public_area_start(&self) -> [u8; 46] {
        const KEYED_HASH: [u8; 2] = [0, 0x08];
        const NO_SCHEME: [u8; 2] = [0, 0x10];
        let (attributes, policy) = (Lockbox::ATTRIBUTES.to_be_bytes(), self.digest());
        let size = &DIGEST_SIZE;
        concatenate(&[&KEYED_HASH, &SHA256, &attributes, size, &policy, &NO_SCHEME, size])
    }
}

fn extend(policy: &Digest, command: u32) -> Sha256 {
    Sha256::new().chain_update(policy).chain_update(command.to_be_bytes())
}
