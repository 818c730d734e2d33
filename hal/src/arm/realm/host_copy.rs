//! Copies to and from the host's memory. Another CPU can delegate that at any moment, so a fault in
//! the copy is an error code. Any other exception in the RMM is fatal.

use core::arch::{global_asm, naked_asm};

use redoubt_abi::Pa;

use super::Cpu;
use crate::granule::GranuleError;

const CHUNK: usize = 64;

unsafe extern "C" {
    /// Copies `size` bytes, a non-zero multiple of [`CHUNK`]. False if that faulted.
    fn host_copy(from: *const u8, to: *mut u8, size: usize) -> bool;
}

global_asm!(
    ".section .text.host_copy, \"ax\"",
    ".global host_copy, host_copy_end",
    "host_copy:",
    "    ldp x3, x4, [x0, #16]",
    "    ldp x5, x6, [x0, #32]",
    "    ldp x7, x8, [x0, #48]",
    "    ldp x9, x10, [x0], #64",
    "    stp x3, x4, [x1, #16]",
    "    stp x5, x6, [x1, #32]",
    "    stp x7, x8, [x1, #48]",
    "    stp x9, x10, [x1], #64",
    "    subs x2, x2, #64",
    "    b.ne host_copy",
    "host_copy_end:",
    "    mov x0, #1",
    "    ret",
);

/// Where an exception from the RMM itself goes. One in `host_copy` makes that return false.
#[unsafe(naked)]
pub(super) extern "C" fn recover_or_panic() {
    naked_asm!(
        "mrs x9, elr_el2",
        "adr x10, host_copy",
        "cmp x9, x10",
        "adr x10, host_copy_end",
        "ccmp x9, x10, #0b0010, hs",
        "b.hs {fatal}",
        "mov x0, #0",
        "msr elr_el2, x30",
        "eret",
        fatal = sym fatal,
    );
}

extern "C" fn fatal() -> ! {
    let (esr, elr, far) = (read_sysreg!(esr_el2), read_sysreg!(elr_el2), read_sysreg!(far_el2));
    panic!("exception in the RMM: ESR {esr:#x}, ELR {elr:#x}, FAR {far:#x}");
}

impl Cpu {
    /// Copies a `T` to or from a mapping of the host's granule at `_pa`.
    ///
    /// # Safety
    ///
    /// Both pointers must be valid for a `T`, but for granule protection.
    #[inline]
    pub(crate) unsafe fn copy_with_host<T>(
        &self,
        _pa: Pa,
        from: *const T,
        to: *mut T,
    ) -> Result<(), GranuleError> {
        const { assert!(size_of::<T>() != 0 && size_of::<T>().is_multiple_of(CHUNK)) };
        // SAFETY: the caller's promise, and the size is as `host_copy` needs it.
        let copied = unsafe { host_copy(from.cast(), to.cast(), size_of::<T>()) };
        if copied { Ok(()) } else { Err(GranuleError::State) }
    }
}
