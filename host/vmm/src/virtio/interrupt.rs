//! A device's interrupt, and the `InterruptStatus` register that explains it.

use std::io;
use std::sync::{Mutex, MutexGuard};

use virtio_bindings::virtio_mmio::VIRTIO_MMIO_INT_VRING;
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

use crate::lock;

/// It has a lock of its own, so that the guest's handler never waits for a disk.
pub struct Interrupt {
    line: EventFd,
    status: Mutex<u32>,
    /// KVM counts the usual acknowledgement here, which saves an exit for each interrupt.
    pub queue_acknowledged: EventFd,
}

impl Interrupt {
    pub fn new(line: EventFd) -> io::Result<Self> {
        Ok(Self { line, status: Mutex::new(0), queue_acknowledged: EventFd::new(EFD_NONBLOCK)? })
    }

    pub fn raise(&self, cause: u32) {
        *self.current() |= cause;
        // An irqfd never fills up.
        let _ = self.line.write(1);
    }

    /// Sets the register without an edge: the interrupt controller has its own state.
    pub fn restore(&self, status: u32) {
        *self.current() = status;
    }

    pub fn status(&self) -> u32 {
        *self.current()
    }

    pub fn acknowledge(&self, causes: u32) {
        *self.current() &= !causes;
    }

    /// Applies what KVM has counted first, so that no one can tell that it came late.
    fn current(&self) -> MutexGuard<'_, u32> {
        let mut status = lock(&self.status);
        if self.queue_acknowledged.read().is_ok() {
            *status &= !VIRTIO_MMIO_INT_VRING;
        }
        status
    }
}
