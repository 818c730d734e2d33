//! Lending the SIMD registers to a realm. The monitor's own code never uses them.

use core::arch::asm;
use core::mem::MaybeUninit;

use crate::vcpu::Simd;

/// `CPTR_EL2` with SME, trace and the activity monitors trapped. The low bits are RES1.
const CPTR_OPEN: u64 = 1 << 30 | 1 << 20 | 1 << 12 | 0x22ff;
const TRAP_SVE: u64 = 1 << 8;
const TRAP_SIMD: u64 = 1 << 10;

/// `CPTR_EL2` for a realm that has not used SIMD on this run, while the host's values are in place.
pub const CPTR_TRAPPED: u64 = CPTR_OPEN | TRAP_SVE | TRAP_SIMD;

/// The host's whole SVE state, at the vector length that it has chosen: up to 2048 bits. A return
/// to a level with shorter vectors may clear the rest, predicates included.
#[repr(C, align(16))]
pub struct HostSve {
    z: [[u8; 256]; 32],
    p_and_ffr: [[u8; 32]; 17],
    fpsr_and_fpcr: [u64; 2],
}

/// Repeats an instruction with `\n` running over the vector or the predicate registers.
macro_rules! each {
    (vector, $instruction:literal) => {
        concat!(
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,",
            "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n",
            $instruction,
            "\n.endr"
        )
    };
    (predicate, $instruction:literal) => {
        concat!(".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n", $instruction, "\n.endr")
    };
}

/// Puts the host's registers in `host` and the realm's in their place, and lets the realm use them.
pub fn lend(host: &mut MaybeUninit<HostSve>, realm: &Simd) {
    let host = host.as_mut_ptr();
    // SAFETY: compiled code holds nothing in these registers, and `host` has room for any length.
    unsafe {
        write_sysreg!(cptr_el2, CPTR_OPEN);
        asm!(
            ".arch_extension sve",
            "isb",
            each!(vector, "str z\\n, [{z}, #\\n, mul vl]"),
            each!(predicate, "str p\\n, [{p}, #\\n, mul vl]"),
            "rdffr p0.b",
            "str p0, [{p}, #16, mul vl]",
            "mrs {a}, fpsr",
            "mrs {b}, fpcr",
            "stp {a}, {b}, [{status}]",

            each!(vector, "ldr q\\n, [{realm}, #\\n * 16]"),
            "ldr {a}, [{realm}, #512]",
            "ldr {b}, [{realm}, #520]",
            "msr fpsr, {a}",
            "msr fpcr, {b}",
            z = in(reg) &raw mut (*host).z,
            p = in(reg) &raw mut (*host).p_and_ffr,
            status = in(reg) &raw mut (*host).fpsr_and_fpcr,
            realm = in(reg) realm,
            a = out(reg) _,
            b = out(reg) _,
            options(nostack),
        );
        write_sysreg!(cptr_el2, CPTR_OPEN | TRAP_SVE);
    }
}

/// Undoes [`lend`], which has filled `host`. Every bit that the realm could write is overwritten.
pub fn take_back(host: &MaybeUninit<HostSve>, realm: &mut Simd) {
    let host = host.as_ptr();
    // SAFETY: compiled code holds nothing in these registers, and any bytes make a `Simd`.
    unsafe {
        write_sysreg!(cptr_el2, CPTR_OPEN);
        asm!(
            ".arch_extension sve",
            "isb",
            each!(vector, "str q\\n, [{realm}, #\\n * 16]"),
            "mrs {a}, fpsr",
            "mrs {b}, fpcr",
            "str {a}, [{realm}, #512]",
            "str {b}, [{realm}, #520]",

            "ldp {a}, {b}, [{status}]",
            "msr fpsr, {a}",
            "msr fpcr, {b}",
            "ldr p0, [{p}, #16, mul vl]",
            "wrffr p0.b",
            each!(predicate, "ldr p\\n, [{p}, #\\n, mul vl]"),
            each!(vector, "ldr z\\n, [{z}, #\\n, mul vl]"),
            z = in(reg) &raw const (*host).z,
            p = in(reg) &raw const (*host).p_and_ffr,
            status = in(reg) &raw const (*host).fpsr_and_fpcr,
            realm = in(reg) realm,
            a = out(reg) _,
            b = out(reg) _,
            options(nostack),
        );
    }
}
