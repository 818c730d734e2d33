//! The fake machine's cryptography, and what stands in for EL3's keys.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::SeqCst;

use aes::Aes256;
use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use curve25519_dalek::MontgomeryPoint;
use redoubt_abi::call::Refusal;
use redoubt_abi::el3::{Evidence, StorageAccess};
use redoubt_abi::esm::Failure;
use redoubt_abi::measurement::{HashAlgorithm, Hasher};
use redoubt_abi::token::cose::SIGNATURE_SIZE;
use xts_mode::{Xts128, get_tweak_default};
use zerocopy::{FromBytes, FromZeros, IntoBytes, transmute};
use zeroize::Zeroizing;

use super::Cpu;

impl Cpu {
    /// `algorithm`, computed portably.
    pub fn hasher(&self, algorithm: HashAlgorithm) -> impl Hasher + use<> {
        algorithm
    }

    /// An empty platform token, and in place of a key, the letter K.
    pub fn evidence(&self) -> Evidence {
        let mut evidence = Evidence::new_zeroed();
        evidence.realm_key.fill(b'K');
        evidence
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

    /// X25519 of the machine's transfer key and `peer`.
    pub fn agree(&self, peer: &[u8; 32]) -> Result<Zeroizing<[u8; 32]>, Refusal> {
        let [key, _] = self.machine.transfer.get().copied().unwrap_or_default();
        Ok(Zeroizing::new(MontgomeryPoint(*peer).mul_clamped(key).0))
    }

    /// In place of a shared secret, `peer` itself.
    pub fn processor_secret(&self, peer: &[u8; 48]) -> Result<Zeroizing<[u8; 48]>, Refusal> {
        self.sign(peer).ok_or(redoubt_abi::movable::AGAIN.because("interrupted"))?;
        Ok(Zeroizing::new(*peer))
    }

    /// The digest of the key of the machine's vendor.
    pub fn vendor(&self) -> Result<[u8; 32], Refusal> {
        Ok(self.machine.transfer.get().copied().unwrap_or_default()[1])
    }

    /// One of the machine's counters.
    pub fn read_record(&self, index: u64) -> Result<u32, Refusal> {
        Ok(self.machine.records[index as usize].load(SeqCst))
    }

    /// Adds one to such a counter if it is `count`, and says whether it was.
    pub fn raise_record(&self, index: u64, count: u32) -> Result<bool, Refusal> {
        Ok(self.machine.records[index as usize]
            .compare_exchange(count, count + 1, SeqCst, SeqCst)
            .is_ok())
    }

    /// One of the machine's slots.
    pub fn read_slot(&self, index: u64) -> Result<[u64; 6], Refusal> {
        Ok(*self.machine.slots[index as usize].lock().expect("no other thread has panicked"))
    }

    /// Replaces such a slot.
    pub fn write_slot(&self, index: u64, content: [u64; 6]) -> Result<(), Refusal> {
        *self.machine.slots[index as usize].lock().expect("no other thread has panicked") = content;
        Ok(())
    }

    /// AES-256-GCM, computed portably.
    pub fn encrypt(
        &self,
        key: &[u8; 32],
        nonce: &[u8; 12],
        associated: &[u8],
        text: &mut [u8],
    ) -> [u8; 16] {
        let cipher = Aes256Gcm::new(key.into());
        cipher
            .encrypt_inout_detached(nonce.into(), associated, text.into())
            .expect("it is short")
            .into()
    }

    /// Its inverse.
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

    /// AES-256-XTS, computed portably.
    pub fn encrypt_sector(&self, key: &[u8; 64], number: u64, sector: &mut [u8]) {
        xts(key).encrypt_sector(sector, get_tweak_default(number.into()));
    }

    /// Its inverse.
    pub fn decrypt_sector(&self, key: &[u8; 64], number: u64, sector: &mut [u8]) {
        xts(key).decrypt_sector(sector, get_tweak_default(number.into()));
    }

    /// Other bytes each time.
    pub fn random(&self) -> Option<[u8; 32]> {
        Some(transmute!([(); 4].map(|()| RandomState::new().hash_one(0))))
    }
}

fn xts(key: &[u8; 64]) -> Xts128<Aes256> {
    let [data, tweak]: [[u8; 32]; 2] = transmute!(*key);
    Xts128::new(Aes256::new((&data).into()), Aes256::new((&tweak).into()))
}
