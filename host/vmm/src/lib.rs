//! A VMM for one guest, which is a realm or an ordinary VM. `docs/vmm.md` is its manual.
//!
//! There is a thread for each vCPU, for each virtio device and for each UART's input. What leads to
//! KVM needs arm64: the devices build and are tested on any Linux.

#[cfg(target_arch = "aarch64")]
mod boot;
pub mod bus;
pub mod console;
#[cfg(target_arch = "aarch64")]
mod control;
pub mod courier;
pub mod ending;
#[cfg(target_arch = "aarch64")]
mod ends;
pub mod gate;
#[cfg(target_arch = "aarch64")]
mod kvm;
#[cfg(target_arch = "aarch64")]
pub mod machine;
pub mod mailbox;
pub mod memory;
pub mod options;
pub mod parent;
pub mod poll;
pub mod shared;
pub mod tap;
pub mod tpm;
pub mod uart;
pub mod virtio;

use std::sync::{Mutex, MutexGuard};

const UNPOISONED: &str = "a panic ends the whole VMM, so no lock is poisoned";

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect(UNPOISONED)
}
