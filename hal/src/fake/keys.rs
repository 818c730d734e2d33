//! The fake machine's cryptography, and what stands in for EL3's keys.

use std::hash::{BuildHasher, RandomState};

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use redoubt_abi::el3::{Evidence, StorageAccess};
use redoubt_abi::esm::Failure;
use redoubt_abi::measurement::{HashAlgorithm, Hasher};
use redoubt_abi::token::cose::SIGNATURE_SIZE;
use zerocopy::{FromBytes, FromZeros, IntoBytes, transmute};

use super::Cpu;

impl Cpu {
    /// `algorithm`, computed portably.
    pub fn hasher(&self, algorithm: HashAlgorithm) -> impl Hasher + use<> {
        algorithm
    }

    /// An empty platform token, and a key of zeros.
    pub fn evidence(&self) -> Evidence {
        Evidence::new_zeroed()
    }

    /// In place of a signature, `digest` twice.
    pub fn sign(&self, digest: &[u8; 48]) -> Option<[u8; SIGNATURE_SIZE]> {
        let left = self.interruptions.replace(self.interruptions.get().saturating_sub(1));
        (left == 0).then(|| transmute!([*digest; 2]))
    }

    /// In place of a key, `context` itself.
    pub fn sealing_key(&self, context: [u8; 32]) -> Option<[u64; 4]> {
        Some(transmute!(context))
    }

    /// A copy of the machine's.
    pub fn storage_access(&self) -> Result<StorageAccess, Failure> {
        let access = self.machine.storage_access.get().ok_or(Failure::NoRootOfTrust)?;
        Ok(StorageAccess::read_from_bytes(access.as_bytes()).expect("the sizes are the same"))
    }

    /// AES-256-GCM, computed portably.
    #[must_use]
    pub fn decrypt(
        &self,
        key: &[u8; 32],
        nonce: &[u8; 12],
        associated: &[u8],
        text: &mut [u8],
        tag: &[u8; 16],
    ) -> bool {
        let cipher = Aes256Gcm::new(key.into());
        cipher.decrypt_inout_detached(nonce.into(), associated, text.into(), tag.into()).is_ok()
    }

    /// Other bytes each time.
    pub fn random(&self) -> Option<[u8; 32]> {
        Some(transmute!([(); 4].map(|()| RandomState::new().hash_one(0))))
    }
}
