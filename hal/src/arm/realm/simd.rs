//! Lending the SIMD and SVE registers to a realm, or to the RMM's hashes.

use core::arch::asm;
use core::mem::MaybeUninit;

use crate::arm::bytes;
use crate::vcpu::Vectors;
use crate::vcpu::units::{Predicates, Simd, SimdStatus};

/// `CPTR_EL2` with SME, trace and the activity monitors trapped. The low bits are RES1.
const CPTR_OPEN: u64 = 1 << 30 | 1 << 20 | 1 << 12 | 0x22ff;
const TRAP_SVE: u64 = 1 << 8;
const TRAP_SIMD: u64 = 1 << 10;

/// `CPTR_EL2` for a realm that has not used SIMD yet, while the host's values are in place.
pub const CPTR_TRAPPED: u64 = CPTR_OPEN | TRAP_SVE | TRAP_SIMD;

/// What only a realm with SVE has.
pub struct Sve<'a> {
    /// The length of its vectors, as in `ZCR_EL2`.
    pub length: u8,
    pub vectors: [&'a mut Vectors; 2],
}

register_bank! {
    struct Lengths { zcr_el2, zcr_el1 }
}

/// The host's whole SVE state, at the vector length that it has chosen. It is needed for any realm,
/// because a write to a SIMD register clears the rest of its vector.
#[repr(C, align(16))]
pub struct HostSve {
    vectors: [Vectors; 2],
    predicates: Predicates,
    status: SimdStatus,
    lengths: Lengths,
}

/// Assembles an instruction for each `\n` from 0 to 15, in which `\m` is 16 more.
macro_rules! sixteen {
    ($($instruction:literal),+) => {
        concat!(
            ".macro one n, m\n", $($instruction, "\n",)+ ".endm\n",
            "one 0, 16; one 1, 17; one 2, 18; one 3, 19; one 4, 20; one 5, 21; one 6, 22\n",
            "one 7, 23; one 8, 24; one 9, 25; one 10, 26; one 11, 27; one 12, 28; one 13, 29\n",
            "one 14, 30; one 15, 31\n",
            ".purgem one",
        )
    };
}

/// The longest vectors that this CPU has, as in `ZCR_EL2`.
pub fn longest_vector() -> u8 {
    let cptr = read_sysreg!(cptr_el2);
    let bytes: u64;
    // SAFETY: compiled code uses no vectors, and the old values are back at the end.
    unsafe {
        set_traps(CPTR_OPEN);
        let lengths = Lengths::save();
        write_sysreg!(zcr_el2, 0xf);
        asm!(".arch_extension sve", "rdvl {}, #1", out(reg) bytes, options(nostack));
        lengths.load();
        write_sysreg!(cptr_el2, cptr);
    }
    (bytes / 16 - 1) as u8
}

/// Puts the host's registers in `host` and the realm's in their place, and lets the realm use them.
pub fn lend(host: &mut MaybeUninit<HostSve>, realm: &Simd, sve: Option<&Sve>) {
    let host = host.as_mut_ptr();
    // SAFETY: compiled code holds nothing in these registers, and `host` has room for them.
    unsafe {
        set_traps(CPTR_OPEN);
        let vectors = [&raw mut (*host).vectors[0], &raw mut (*host).vectors[1]];
        save_sve(vectors, &raw mut (*host).predicates);
        (*host).status = status();
        (*host).lengths = Lengths::save();

        set_status(realm.status);
        if let Some(Sve { length, vectors: [low, high] }) = sve {
            Lengths { zcr_el2: (*length).into(), zcr_el1: realm.zcr_el1 }.load();
            load_sve([*low, *high], &realm.predicates);
        } else {
            asm!(
                ".arch_extension simd",
                sixteen!(r"ldp q\n, q\m, [{v}, #\n * 32]"),
                v = in(reg) &realm.v,
                options(nostack),
            );
            write_sysreg!(cptr_el2, CPTR_OPEN | TRAP_SVE);
        }
    }
}

/// Undoes [`lend`]. Every bit that the realm could write is overwritten.
///
/// # Safety
///
/// `lend` must have filled `host`.
pub unsafe fn take_back(host: &MaybeUninit<HostSve>, realm: &mut Simd, sve: Option<&mut Sve>) {
    let host = host.as_ptr();
    // SAFETY: compiled code holds nothing in these registers, and any bytes make a `Simd`.
    unsafe {
        set_traps(CPTR_OPEN);
        realm.status = status();
        if let Some(Sve { vectors: [low, high], .. }) = sve {
            save_sve([*low, *high], &mut realm.predicates);
            realm.zcr_el1 = Lengths::save().zcr_el1;
            // If the host's vectors are shorter, a CPU may keep the rest for when they grow again.
            asm!(
                ".arch_extension sve",
                sixteen!(r"dup z\n\().b, #0", r"dup z\m\().b, #0", r"pfalse p\n\().b"),
                "wrffr p0.b",
                options(nostack),
            );
            (*host).lengths.load();
        } else {
            asm!(
                ".arch_extension simd",
                sixteen!(r"stp q\n, q\m, [{v}, #\n * 32]"),
                v = in(reg) &mut realm.v,
                options(nostack),
            );
        }

        set_status((*host).status);
        let vectors = [&raw const (*host).vectors[0], &raw const (*host).vectors[1]];
        load_sve(vectors, &raw const (*host).predicates);
    }
}

/// Lets `work` use the SIMD registers, whether the host's values are in them or a realm's.
///
/// Writing a V register clears the rest of its Z register, so those are saved whole: `ZCR_EL2` is
/// always at their owner's length. Integer SIMD code changes no predicate, nor `FPSR` or `FPCR`.
/// EL3 traps SME, so nobody is in streaming mode. Afterwards no register holds anything of `work`,
/// and the stack nothing of the owner.
#[inline]
pub fn borrow(work: impl FnOnce()) {
    let traps = read_sysreg!(cptr_el2);
    let mut saved = MaybeUninit::<[Vectors; 2]>::uninit();
    // SAFETY: `saved` has room for any length, and the traps are back before a lower level runs.
    unsafe {
        set_traps(CPTR_OPEN);
        asm!(
            ".arch_extension sve",
            sixteen!(r"str z\n, [{saved}, #\n, mul vl]", r"str z\m, [{saved}, #\m, mul vl]"),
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
            sixteen!(r"ldr z\n, [{saved}, #\n, mul vl]", r"ldr z\m, [{saved}, #\m, mul vl]"),
            saved = in(reg) saved.as_ptr(),
            options(nostack),
        );
        bytes::wipe(saved.as_mut_ptr().expose_provenance() as u64, size_of_val(&saved) as u64);
        write_sysreg!(cptr_el2, traps);
    }
}

#[inline]
unsafe fn set_traps(cptr: u64) {
    // SAFETY: the caller's concern.
    unsafe {
        write_sysreg!(cptr_el2, cptr);
        asm!("isb", options(nostack));
    }
}

#[inline]
fn status() -> SimdStatus {
    [read_sysreg!(fpsr), read_sysreg!(fpcr)]
}

#[inline]
unsafe fn set_status([fpsr, fpcr]: SimdStatus) {
    // SAFETY: the caller's concern.
    unsafe {
        write_sysreg!(fpsr, fpsr);
        write_sysreg!(fpcr, fpcr);
    }
}

/// Stores the SVE registers at the current vector length, and spoils P0.
unsafe fn save_sve([low, high]: [*mut Vectors; 2], predicates: *mut Predicates) {
    // SAFETY: the caller passes valid pointers, and those types have room for any length.
    unsafe {
        asm!(
            ".arch_extension sve",
            sixteen!(
                r"str z\n, [{low}, #\n, mul vl]",
                r"str z\m, [{high}, #\n, mul vl]",
                r"str p\n, [{predicates}, #\n, mul vl]"
            ),
            "rdffr p0.b",
            "str p0, [{predicates}, #16, mul vl]",
            low = in(reg) low,
            high = in(reg) high,
            predicates = in(reg) predicates,
            options(nostack),
        );
    }
}

/// Loads the SVE registers at the current vector length.
unsafe fn load_sve([low, high]: [*const Vectors; 2], predicates: *const Predicates) {
    // SAFETY: as for `save_sve`.
    unsafe {
        asm!(
            ".arch_extension sve",
            "ldr p0, [{predicates}, #16, mul vl]",
            "wrffr p0.b",
            sixteen!(
                r"ldr z\n, [{low}, #\n, mul vl]",
                r"ldr z\m, [{high}, #\n, mul vl]",
                r"ldr p\n, [{predicates}, #\n, mul vl]"
            ),
            low = in(reg) low,
            high = in(reg) high,
            predicates = in(reg) predicates,
            options(nostack),
        );
    }
}
