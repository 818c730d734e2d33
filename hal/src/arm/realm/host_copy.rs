//! Copies to and from the host's memory. Another CPU can delegate that at any moment, so a fault in
//! the copy is an error code. So is one in finding out whether a realm's page is intact. Any other
//! exception in the RMM is fatal.

use core::arch::{global_asm, naked_asm};

use redoubt_abi::Pa;

use super::Cpu;
use crate::granule::GranuleError;

unsafe extern "C" {
    /// Copies `size` bytes. False if that faulted.
    fn host_copy(from: *const u8, to: *mut u8, size: usize) -> bool;
}

global_asm!(
    ".section .text.host_copy, \"ax\"",
    ".arch_extension mops",
    ".global host_copy, host_copy_end",
    "host_copy:",
    "    cpyfp [x1]!, [x0]!, x2!",
    "    cpyfm [x1]!, [x0]!, x2!",
    "    cpyfe [x1]!, [x0]!, x2!",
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
        "b.hs 1f",
        "mov x0, #0",
        "msr elr_el2, x30",
        "eret",
        "1: adr x3, {halt}",
        "b call_on_spare_stack",
        halt = sym super::halt::halt_on_exception,
    );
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
        // SAFETY: the caller's promise.
        let copied = unsafe { host_copy(from.cast(), to.cast(), size_of::<T>()) };
        if copied { Ok(()) } else { Err(GranuleError::State) }
    }

    /// Whether `byte` can be read without a fault.
    ///
    /// # Safety
    ///
    /// It must be in a mapping of the granule at `pa`.
    #[inline(always)]
    pub(crate) unsafe fn can_read(&self, pa: Pa, byte: *const u8) -> bool {
        // SAFETY: the caller's promise, and the copy survives any fault.
        unsafe { self.copy_with_host(pa, byte, &mut 0) }.is_ok()
    }
}
