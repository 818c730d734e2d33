//! Calls into `redoubt-crypto`, the only compiled code that uses the SIMD registers.

use redoubt_abi::measurement::{HashAlgorithm, Hasher, Measurement};
use zerocopy::transmute;

use super::{Cpu, simd};
use crate::arm::entropy::random;

unsafe extern "C" {
    fn redoubt_sha256(head: *const u8, _: usize, tail: *const u8, _: usize, digest: *mut u64);
    fn redoubt_sha512(head: *const u8, _: usize, tail: *const u8, _: usize, digest: *mut u64);
    fn redoubt_aes256_gcm_encrypt(
        key: &[u8; 32],
        nonce: &[u8; 12],
        associated: *const u8,
        _: usize,
        text: *mut u8,
        _: usize,
        tag: &mut [u8; 16],
    );
    fn redoubt_aes256_gcm_decrypt(
        key: &[u8; 32],
        nonce: &[u8; 12],
        associated: *const u8,
        _: usize,
        text: *mut u8,
        _: usize,
        tag: &[u8; 16],
    ) -> bool;
    fn redoubt_aes256_xts_encrypt(key: &[u8; 64], number: u64, sector: *mut u8, _: usize);
    fn redoubt_aes256_xts_decrypt(key: &[u8; 64], number: u64, sector: *mut u8, _: usize);
}

impl Cpu {
    /// `algorithm`, computed with the CPU's SHA instructions.
    #[inline]
    pub fn hasher(&self, algorithm: HashAlgorithm) -> impl Hasher + use<> {
        ShaInstructions(algorithm)
    }

    /// Encrypts `text` in place with AES-256-GCM, and returns the tag.
    pub fn encrypt(
        &self,
        key: &[u8; 32],
        nonce: &[u8; 12],
        associated: &[u8],
        text: &mut [u8],
    ) -> [u8; 16] {
        let (start, size) = (text.as_mut_ptr(), text.len());
        let mut tag = [0; 16];
        // SAFETY: the SIMD registers are borrowed, and each pointer comes with its slice's length.
        simd::borrow(|| unsafe {
            redoubt_aes256_gcm_encrypt(
                key,
                nonce,
                associated.as_ptr(),
                associated.len(),
                start,
                size,
                &mut tag,
            );
        });
        tag
    }

    /// Decrypts `text` in place with AES-256-GCM. If the tag is wrong, leaves it and returns false.
    #[must_use]
    pub fn decrypt(
        &self,
        key: &[u8; 32],
        nonce: &[u8; 12],
        associated: &[u8],
        text: &mut [u8],
        tag: &[u8; 16],
    ) -> bool {
        let (start, size) = (text.as_mut_ptr(), text.len());
        let (extra, extra_size) = (associated.as_ptr(), associated.len());
        let mut is_authentic = false;
        // SAFETY: the SIMD registers are borrowed, and each pointer comes with its slice's length.
        simd::borrow(|| unsafe {
            is_authentic =
                redoubt_aes256_gcm_decrypt(key, nonce, extra, extra_size, start, size, tag);
        });
        is_authentic
    }

    /// Encrypts a `sector` in place with AES-256-XTS. Its `number` is the tweak.
    pub fn encrypt_sector(&self, key: &[u8; 64], number: u64, sector: &mut [u8]) {
        let (start, size) = (sector.as_mut_ptr(), sector.len());
        // SAFETY: the SIMD registers are borrowed, and the pointer comes with its slice's length.
        simd::borrow(|| unsafe { redoubt_aes256_xts_encrypt(key, number, start, size) });
    }

    /// Its inverse.
    pub fn decrypt_sector(&self, key: &[u8; 64], number: u64, sector: &mut [u8]) {
        let (start, size) = (sector.as_mut_ptr(), sector.len());
        // SAFETY: the SIMD registers are borrowed, and the pointer comes with its slice's length.
        simd::borrow(|| unsafe { redoubt_aes256_xts_decrypt(key, number, start, size) });
    }

    /// Bytes from the CPU's entropy source, if it has them.
    pub fn random(&self) -> Option<[u8; 32]> {
        Some(transmute!([random()?, random()?, random()?, random()?]))
    }
}

#[derive(Clone, Copy)]
struct ShaInstructions(HashAlgorithm);

impl Hasher for ShaInstructions {
    #[inline]
    fn algorithm(self) -> HashAlgorithm {
        self.0
    }

    #[inline(never)]
    fn hash(self, head: &[u8], tail: &[u8]) -> Measurement {
        let function = match self.0 {
            HashAlgorithm::Sha256 => redoubt_sha256,
            HashAlgorithm::Sha512 => redoubt_sha512,
        };
        let mut digest = Measurement::default();
        // SAFETY: the SIMD registers are borrowed, and a measurement has room for either digest.
        simd::borrow(|| unsafe {
            function(head.as_ptr(), head.len(), tail.as_ptr(), tail.len(), digest.0.as_mut_ptr());
        });
        digest
    }
}
