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
/// next exception finds it, saves the context again, and returns to the caller.
macro_rules! vectors {
    ($el:literal, own = $own:path) => {
        unsafe extern "C" {
            #[link_name = concat!("vectors_el", $el)]
            static VECTORS: u8;

            /// The system registers must confine the lower level to what is its own.
            #[link_name = concat!("run_from_el", $el)]
            fn run_lower(context: &mut $crate::vcpu::Context) -> $crate::arm::exception::Vector;
        }

        core::arch::global_asm!(
            ".section .text.vectors_el{el}, \"ax\"",
            ".global vectors_el{el}, run_from_el{el}",
            ".macro leave_lower_el{el}",
            ".irp vector, 0, 1, 2, 3",
            "    .balign 128",
            "    stp x0, x1, [sp, #112]",
            "    mov x0, #\\vector",
            "    b 1f",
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

            ".macro each_pair_el{el} op",
            "    \\op x2, x3, [x1, #16]; \\op x4, x5, [x1, #32]; \\op x6, x7, [x1, #48]",
            "    \\op x8, x9, [x1, #64]; \\op x10, x11, [x1, #80]; \\op x12, x13, [x1, #96]",
            "    \\op x14, x15, [x1, #112]; \\op x16, x17, [x1, #128]; \\op x18, x19, [x1, #144]",
            "    \\op x20, x21, [x1, #160]; \\op x22, x23, [x1, #176]; \\op x24, x25, [x1, #192]",
            "    \\op x26, x27, [x1, #208]; \\op x28, x29, [x1, #224]",
            ".endm",
            ".macro callee_saved_el{el} op",
            "    \\op x29, x30, [sp]; \\op x19, x20, [sp, #16]; \\op x21, x22, [sp, #32]",
            "    \\op x23, x24, [sp, #48]; \\op x25, x26, [sp, #64]; \\op x27, x28, [sp, #80]",
            ".endm",

            "run_from_el{el}:",
            "    sub sp, sp, #128",
            "    callee_saved_el{el} stp",
            "    str x0, [sp, #96]",
            "    mov x1, x0",
            "    ldp x30, x2, [x1, #240]",
            "    ldr x3, [x1, #256]",
            "    msr elr_el{el}, x2",
            "    msr spsr_el{el}, x3",
            "    each_pair_el{el} ldp",
            "    ldp x0, x1, [x1]",
            "    eret",

            "1:  ldr x1, [sp, #96]",
            "    each_pair_el{el} stp",
            "    ldp x2, x3, [sp, #112]",
            "    stp x2, x3, [x1]",
            "    mrs x2, elr_el{el}",
            "    mrs x3, spsr_el{el}",
            "    stp x30, x2, [x1, #240]",
            "    str x3, [x1, #256]",
            "    callee_saved_el{el} ldp",
            "    add sp, sp, #128",
            "    ret",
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
