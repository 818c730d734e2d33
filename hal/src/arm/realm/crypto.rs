//! Calls into `redoubt-crypto`, the only compiled code that uses the SIMD registers.

use redoubt_abi::measurement::{HashAlgorithm, Hasher, Measurement};

use super::{Cpu, simd};

unsafe extern "C" {
    fn redoubt_sha256(head: *const u8, _: usize, tail: *const u8, _: usize, digest: *mut u64);
    fn redoubt_sha512(head: *const u8, _: usize, tail: *const u8, _: usize, digest: *mut u64);
}

impl Cpu {
    /// `algorithm`, computed with the CPU's SHA instructions.
    #[inline]
    pub fn hasher(&self, algorithm: HashAlgorithm) -> impl Hasher + use<> {
        ShaInstructions(algorithm)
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
