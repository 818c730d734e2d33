//! The CPU's entropy source.

use core::arch::asm;

/// 64 bits from it, if it has them.
pub fn random() -> Option<u64> {
    let (value, ok): (u64, u64);
    // SAFETY: the read changes only the condition flags.
    unsafe {
        asm!(".arch_extension rng", "mrs {}, rndrrs", "cset {}, ne", out(reg) value, out(reg) ok, options(nostack));
    }
    (ok != 0).then_some(value)
}
