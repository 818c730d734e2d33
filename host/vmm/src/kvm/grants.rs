//! Grants, which KVM connects by itself once it knows the realm's window and its interrupt.

use std::io;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use kvm_bindings::KVMIO;
use redoubt_layout::map::{GRANT_WINDOW, GRANTS};
use vmm_sys_util::ioctl::ioctl_with_ref;
use vmm_sys_util::ioctl_iow_nr;

use super::Vm;

ioctl_iow_nr!(KVM_ARM_REALM_ALLOW_GRANTS, KVMIO, 0xf6, AllowGrants);

#[repr(C)]
struct AllowGrants {
    flags: u32,
    eventfd: i32,
    base: u64,
    size: u64,
}

impl Vm {
    /// Lets the realm share pages with others that are allowed to.
    pub fn allow_grants(&self) -> Result<()> {
        let interrupt = self.interrupt(GRANTS)?;
        let (base, size) = (GRANT_WINDOW.start, GRANT_WINDOW.end - GRANT_WINDOW.start);
        let request = AllowGrants { flags: 0, eventfd: interrupt.as_raw_fd(), base, size };
        // SAFETY: the request has this ioctl's type, and the kernel only reads it.
        let result = unsafe { ioctl_with_ref(&self.fd, KVM_ARM_REALM_ALLOW_GRANTS(), &request) };
        if result < 0 {
            return Err(io::Error::last_os_error()).context("cannot allow the realm grants");
        }
        // Closing it would disconnect the interrupt.
        std::mem::forget(interrupt);
        Ok(())
    }
}
