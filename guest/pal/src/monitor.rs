//! Calling the monitor.

use core::arch::asm;

use redoubt_abi::call::{Conduit, Registers, Reply, Status};
use redoubt_abi::movable::AGAIN;
use redoubt_abi::pal::Client;
use redoubt_abi::{GRANULE_SIZE, Ipa};
use redoubt_pal_io::PAUSE;

pub struct Monitor;

impl Conduit for Monitor {
    fn call(&self, x: &mut Registers) {
        // SAFETY: the monitor writes only to a `Page` that was borrowed mutably for its address. No
        // call of a PAL's goes beyond X4.
        unsafe {
            asm!(
                "smc #0",
                inout("x0") x[0], inout("x1") x[1], inout("x2") x[2], inout("x3") x[3],
                inout("x4") x[4],
                clobber_abi("C"),
            );
        }
    }
}

/// Makes a call until the CPU has had the entropy for it.
pub fn patiently<T>(mut call: impl FnMut() -> Reply<T>) -> Result<T, Status> {
    loop {
        match call().ok() {
            Err(AGAIN) => _ = Monitor.syield(PAUSE),
            outcome => return outcome,
        }
    }
}

/// A page for the monitor to fill.
#[repr(align(4096))]
pub struct Page(pub [u8; GRANULE_SIZE]);

impl Page {
    pub fn zeroed() -> Self {
        Self([0; GRANULE_SIZE])
    }

    /// The MMU is off, so a pointer is an IPA.
    pub fn address(&mut self) -> Ipa {
        Ipa((&raw mut *self).expose_provenance() as u64)
    }
}
