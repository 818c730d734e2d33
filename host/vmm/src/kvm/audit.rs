//! The ioctl that reads a realm's audit log.

use std::io;

use anyhow::{Context, Result};
use kvm_bindings::KVMIO;
use redoubt_abi::movable::audit::Report;
use vmm_sys_util::ioctl::ioctl_with_ref;
use vmm_sys_util::ioctl_iow_nr;

use super::Vm;

ioctl_iow_nr!(KVM_ARM_REALM_AUDIT, KVMIO, 0xf9, Audit);

#[repr(C)]
struct Audit {
    flags: u64,
    challenge: [u8; 32],
    report: *mut u8,
}

impl Vm {
    /// The monitor's signed report, which answers `challenge`.
    pub fn audit(&self, challenge: [u8; 32]) -> Result<Vec<u8>> {
        let mut report = vec![0; size_of::<Report>()];
        let request = Audit { flags: 0, challenge, report: report.as_mut_ptr() };
        // SAFETY: the request has this ioctl's type. Its buffer has the size that the kernel
        // writes, and the kernel does not keep it.
        if unsafe { ioctl_with_ref(&self.fd, KVM_ARM_REALM_AUDIT(), &request) } < 0 {
            return Err(io::Error::last_os_error()).context("the monitor gives no audit log");
        }
        Ok(report)
    }
}
