//! Copying and filling memory.
//!
//! The first three replace the standard library's loops, which this target makes with aligned words
//! at best. Each is one operation of the CPU's (FEAT_MOPS), whatever the size.

core::arch::global_asm!(
    ".arch_extension mops",
    ".section .text.bytes, \"ax\"",
    ".global memcpy, memmove, memset",
    "memcpy:",
    "memmove:",
    "    mov x3, x0",
    "    cpyp [x3]!, [x1]!, x2!",
    "    cpym [x3]!, [x1]!, x2!",
    "    cpye [x3]!, [x1]!, x2!",
    "    ret",
    "memset:",
    "    mov x3, x0",
    "    setp [x3]!, x2!, x1",
    "    setm [x3]!, x2!, x1",
    "    sete [x3]!, x2!, x1",
    "    ret",
);

/// Fills `size` bytes with zeros, which the compiler cannot leave out. QEMU does this a page at a
/// time, and so twice as fast as with `DC ZVA`.
///
/// # Safety
///
/// They must be mapped, and the caller's to change.
#[inline]
pub unsafe fn wipe(address: u64, size: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        core::arch::asm!(
            ".arch_extension mops",
            "setp [{0}]!, {1}!, xzr",
            "setm [{0}]!, {1}!, xzr",
            "sete [{0}]!, {1}!, xzr",
            inout(reg) address => _,
            inout(reg) size => _,
            options(nostack),
        );
    }
}
