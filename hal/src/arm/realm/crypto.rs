//! Calls into `redoubt-crypto`, the only compiled code that uses the SIMD registers.

use core::arch::asm;
use core::mem::MaybeUninit;

use redoubt_abi::measurement::{HashAlgorithm, Hasher, Measurement};

use super::Cpu;
use super::simd::{CPTR_OPEN, TRAP_SVE, set_traps};
use crate::arm::bytes;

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
        borrow_simd(|| unsafe {
            function(head.as_ptr(), head.len(), tail.as_ptr(), tail.len(), digest.0.as_mut_ptr());
        });
        digest
    }
}

/// Z0 to Z31 at the longest vector length.
#[repr(C, align(16))]
struct Vectors([[u8; 256]; 32]);

/// Repeats an instruction with `\n` running from 0 to 31.
macro_rules! each_vector {
    ($instruction:literal) => {
        concat!(
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,",
            "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n",
            $instruction,
            "\n.endr"
        )
    };
}

/// Lets `work` use the SIMD registers, whether the host's values are in them or a realm's.
///
/// Writing a V register clears the rest of its Z register, so those are saved whole: `ZCR_EL2` is
/// always at their owner's length. Integer SIMD code changes no predicate, nor `FPSR` or `FPCR`.
/// EL3 traps SME, so nobody is in streaming mode. Afterwards no register holds anything of `work`,
/// and the stack nothing of the owner.
#[inline]
fn borrow_simd(work: impl FnOnce()) {
    let traps = read_sysreg!(cptr_el2);
    let mut saved = MaybeUninit::<Vectors>::uninit();
    // SAFETY: `saved` has room for any length, and the traps are back before a lower level runs.
    unsafe {
        set_traps(CPTR_OPEN);
        asm!(
            ".arch_extension sve",
            each_vector!(r"str z\n, [{saved}, #\n, mul vl]"),
            saved = in(reg) saved.as_mut_ptr(),
            options(nostack),
        );
        // Without SVE, QEMU need not clear up to 240 more bytes for each SIMD instruction.
        set_traps(CPTR_OPEN | TRAP_SVE);
    }
    work();
    // SAFETY: the RMM's own code holds nothing in these registers. `saved` is out of use.
    unsafe {
        set_traps(CPTR_OPEN);
        asm!(
            ".arch_extension sve",
            each_vector!(r"ldr z\n, [{saved}, #\n, mul vl]"),
            saved = in(reg) saved.as_ptr(),
            options(nostack),
        );
        bytes::wipe(saved.as_mut_ptr().expose_provenance() as u64, size_of::<Vectors>() as u64);
        write_sysreg!(cptr_el2, traps);
    }
}
