//! Running a lower exception level like a function call, and handing an exception down to one.

use crate::vcpu::{Context, PSTATE_MASKED};

/// Which of its four vectors an exception from a lower level took.
#[derive(PartialEq, Eq)]
#[repr(u64)]
#[expect(dead_code, reason = "the vectors make these")]
pub enum Vector {
    Sync,
    Irq,
    Fiq,
    SError,
}

/// The syndrome of an undefined instruction.
pub const ESR_UNDEFINED: u64 = 1 << 25;

/// The class of the exception that `esr` describes.
#[inline]
pub const fn class(esr: u64) -> u64 {
    esr >> 26 & 0x3f
}

/// Defines, for exception level `$el`, a vector table and `run_lower`. An exception from the level
/// itself goes to `$own`, with X9 and X10 free. Code that runs on `SP_EL0` counts as lower.
///
/// `run_lower` loads a [`Context`] and returns to it. Its own frame stays on the stack, where the
/// next exception finds it, saves the context again, and returns to the caller. It keeps only the
/// two registers that the compiler reserves, so the caller saves just what it still needs.
macro_rules! vectors {
    ($el:literal, own = $own:path) => {
        unsafe extern "C" {
            #[link_name = concat!("vectors_el", $el)]
            static VECTORS: u8;
        }

        /// The system registers must confine the lower level to what is its own.
        #[inline(always)]
        unsafe fn run_lower(context: &mut $crate::vcpu::Context) -> $crate::arm::exception::Vector {
            let vector: u64;
            // SAFETY: the caller's promise. Each vector returns its own number.
            unsafe {
                core::arch::asm!(
                    concat!("bl run_from_el", $el),
                    inout("x0") context => _,
                    out("x1") vector,
                    out("x20") _, out("x21") _, out("x22") _, out("x23") _, out("x24") _,
                    out("x25") _, out("x26") _, out("x27") _, out("x28") _,
                    clobber_abi("C"),
                );
                core::mem::transmute::<u64, $crate::arm::exception::Vector>(vector)
            }
        }

        // The frame holds X19, X29, the return address, the context's address, and a spare word.
        core::arch::global_asm!(
            ".section .text.vectors_el{el}, \"ax\"",
            ".global vectors_el{el}, run_from_el{el}",
            ".macro each_pair_el{el} op",
            "    \\op x0, x1, [x30]; \\op x2, x3, [x30, #16]; \\op x4, x5, [x30, #32]",
            "    \\op x6, x7, [x30, #48]; \\op x8, x9, [x30, #64]; \\op x10, x11, [x30, #80]",
            "    \\op x12, x13, [x30, #96]; \\op x14, x15, [x30, #112]; \\op x16, x17, [x30, #128]",
            "    \\op x18, x19, [x30, #144]; \\op x20, x21, [x30, #160]; \\op x22, x23, [x30, #176]",
            "    \\op x24, x25, [x30, #192]; \\op x26, x27, [x30, #208]; \\op x28, x29, [x30, #224]",
            ".endm",

            // 26 instructions, and a vector has room for 32.
            ".macro leave_lower_el{el}",
            ".irp vector, 0, 1, 2, 3",
            "    .balign 128",
            "    str x30, [sp, #32]",
            "    ldr x30, [sp, #24]",
            "    each_pair_el{el} stp",
            "    ldr x0, [sp, #32]",
            "    mrs x1, elr_el{el}",
            "    mrs x2, spsr_el{el}",
            "    stp x0, x1, [x30, #240]",
            "    str x2, [x30, #256]",
            "    mov x1, #\\vector",
            "    ldr x30, [sp, #16]",
            "    ldp x19, x29, [sp], #48",
            "    ret",
            ".endr",
            ".endm",

            ".balign 2048",
            "vectors_el{el}:",
            "leave_lower_el{el}",
            ".rept 4",
            "    .balign 128",
            "    b {own}",
            ".endr",
            "leave_lower_el{el}",
            "leave_lower_el{el}",

            "run_from_el{el}:",
            "    stp x19, x29, [sp, #-48]!",
            "    stp x30, x0, [sp, #16]",
            "    mov x30, x0",
            "    ldp x0, x1, [x30, #248]",
            "    msr elr_el{el}, x0",
            "    msr spsr_el{el}, x1",
            "    each_pair_el{el} ldp",
            "    ldr x30, [x30, #240]",
            "    eret",
            el = const $el,
            own = sym $own,
        );
    };
}
pub(super) use vectors;

const _: () = assert!(core::mem::offset_of!(Context, pc) == 248 && size_of::<Context>() == 264);

/// Changes `context` as a synchronous exception to `level` would, given that level's `vbar` and
/// `sctlr`. The caller sets the level's link, status and syndrome registers.
pub fn take(context: &mut Context, level: u64, vbar: u64, sctlr: u64) {
    const AARCH32: u64 = 1 << 4;
    const SSBS: u64 = 1 << 12;
    const PAN: u64 = 1 << 22;
    const DIT: u64 = 1 << 24;
    const FLAGS: u64 = 0xf << 28;
    const SCTLR_SPAN: u64 = 1 << 23;
    const SCTLR_DSSBS: u64 = 1 << 44;

    let old = context.pstate;
    let offset = match (old & AARCH32 != 0, old >> 2 & 3 == level, old & 1 != 0) {
        (true, ..) => 0x600,
        (_, false, _) => 0x400,
        (_, true, true) => 0x200,
        (_, true, false) => 0,
    };
    context.pc = (vbar & !0x7ff) + offset;
    context.pstate = old & (FLAGS | DIT | PAN)
        | PSTATE_MASKED
        | if sctlr & SCTLR_SPAN == 0 { PAN } else { 0 }
        | if sctlr & SCTLR_DSSBS != 0 { SSBS } else { 0 }
        | level << 2
        | 1;
}
