//! The machine's tickets, which the monitor keeps and KVM asks it for.

use std::fs::File;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;

const SLOTS: u32 = 16;

const ISSUE: u32 = 0;
const READ: u32 = 1;
const CANCEL: u32 = 2;

/// `KVM_ARM_REALM_TICKET`, in `docs/kvm.md`.
mod uapi {
    #[derive(Default)]
    #[repr(C)]
    pub struct Ticket {
        pub op: u32,
        pub slot: u32,
        pub ticket: u64,
    }

    nix::ioctl_readwrite!(ticket, 0xae, 0xe8, Ticket);
}

pub fn issue() -> Result<u64> {
    call(uapi::Ticket { op: ISSUE, ..Default::default() })
}

/// Those that are out.
pub fn list() -> Result<Vec<u64>> {
    let slots = (0..SLOTS).map(|slot| call(uapi::Ticket { op: READ, slot, ticket: 0 }));
    slots.filter(|ticket| !matches!(ticket, Ok(0))).collect()
}

pub fn cancel(ticket: u64) -> Result<()> {
    call(uapi::Ticket { op: CANCEL, slot: 0, ticket }).map(drop)
}

fn call(mut request: uapi::Ticket) -> Result<u64> {
    let kvm = File::open("/dev/kvm").context("cannot open /dev/kvm")?;
    // SAFETY: the request reads and writes one `Ticket`, which outlives the call.
    let result = unsafe { uapi::ticket(kvm.as_raw_fd(), &mut request) };
    result.map(|_| request.ticket).map_err(|errno| match errno {
        Errno::ENOSPC => anyhow!(
            "all {SLOTS} tickets of the machine are out: resume a realm, or give one up with \
             `redoubt tickets --cancel`"
        ),
        Errno::ESTALE => anyhow!("the ticket is not out: it is spent, or was never issued"),
        Errno::EROFS => anyhow!("the root of trust cannot store a ticket: its disk may be full"),
        Errno::ENODEV => anyhow!("the machine has no root of trust, and so no tickets"),
        Errno::EOPNOTSUPP => anyhow!("the machine's firmware has no tickets"),
        errno => anyhow!("KVM refuses a call for tickets: {errno}"),
    })
}
