//! Copying and filling memory, for compiled code.
//!
//! These replace the standard library's loops, which this target makes with aligned words at best.
//! Each is one operation of the CPU's (FEAT_MOPS), whatever the size.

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
