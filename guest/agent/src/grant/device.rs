//! Grants, through their driver in `guest-kernel-patches`.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::ptr;

use anyhow::{Context, Result, anyhow, ensure};
use nix::errno::Errno;
use nix::libc;
use redoubt_abi::movable::Name;
use redoubt_abi::movable::grant::{GrantFlags, SLOTS};

use crate::driver;

const DEVICE: &str = "/dev/redoubt-grant";

/// The most bytes that a grant can have.
pub const MAX_SIZE: usize = 2 << 20;

/// `uapi/linux/redoubt-grant.h`.
mod uapi {
    const IOC: u8 = 0xbd;

    pub const WAITING: i32 = 0;
    pub const CONNECTED: i32 = 1;

    nix::ioctl_read!(get_name, IOC, 0x20, super::Name);
    nix::ioctl_write_ptr!(offer, IOC, 0x21, super::Terms);
    nix::ioctl_write_ptr!(accept, IOC, 0x22, super::Terms);
    nix::ioctl_none!(wait, IOC, 0x23);
    nix::ioctl_none!(notify, IOC, 0x24);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Lender,
    Borrower,
}

/// What both sides have to say alike, and the other one's name.
#[derive(Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Terms {
    pub size: usize,
    pub flags: GrantFlags,
    pub label: u64,
    pub peer: Name,
}

pub struct Device(File);

impl Device {
    pub fn open() -> Result<Self> {
        driver::open_device(DEVICE, "CONFIG_REDOUBT_GRANT").map(Self)
    }

    /// This realm's name.
    pub fn name(&self) -> Result<Name> {
        let mut name = Name::default();
        // SAFETY: the request writes one name, which outlives the call.
        unsafe { uapi::get_name(self.0.as_raw_fd(), &mut name) }
            .context("cannot read the realm's name")?;
        Ok(name)
    }

    /// Makes this realm's side of a grant, and waits for the other realm to make its own.
    pub fn connect(&self, side: Side, terms: &Terms) -> Result<Grant> {
        let request = if side == Side::Lender { uapi::offer } else { uapi::accept };
        // SAFETY: the request reads one `Terms`, which outlives the call.
        let descriptor = unsafe { request(self.0.as_raw_fd(), terms) }.map_err(explain)?;
        // SAFETY: the request has opened this descriptor for its caller.
        let grant = Grant(unsafe { OwnedFd::from_raw_fd(descriptor) });
        loop {
            let state = grant.next_state()?;
            if state != uapi::WAITING {
                ensure!(state == uapi::CONNECTED, "the grant ended before it could be used");
                return Ok(grant);
            }
        }
    }
}

fn explain(errno: Errno) -> anyhow::Error {
    match errno {
        Errno::EACCES => anyhow!("this realm has not consented to grants: start it with --movable"),
        Errno::EOPNOTSUPP => anyhow!("this realm's host or firmware does not connect grants"),
        Errno::ENOSPC => anyhow!("this realm has {SLOTS} grants already"),
        Errno::EDEADLK => anyhow!("that name is this realm's own"),
        errno => anyhow!("cannot make the grant: {errno}"),
    }
}

/// Dropping it ends it, unless it has been mapped.
pub struct Grant(OwnedFd);

impl Grant {
    fn next_state(&self) -> Result<i32> {
        // SAFETY: the request has no argument.
        unsafe { uapi::wait(self.0.as_raw_fd()) }.context("cannot wait for the other realm")
    }

    /// Sleeps until the other realm may have done something. Returns whether the grant still stands.
    pub fn wait(&self) -> Result<bool> {
        Ok(self.next_state()? == uapi::CONNECTED)
    }

    /// Wakes the other realm. If the grant has ended, the next wait says so.
    pub fn notify(&self) -> Result<()> {
        // SAFETY: the request has no argument.
        match unsafe { uapi::notify(self.0.as_raw_fd()) } {
            Ok(_) | Err(Errno::ENOTCONN) => Ok(()),
            Err(errno) => Err(errno).context("cannot wake the other realm"),
        }
    }

    /// Maps its first `size` bytes, for reading and writing, until this process ends.
    pub fn map(&self, size: usize) -> Result<*mut u8> {
        let (access, descriptor) = (libc::PROT_READ | libc::PROT_WRITE, self.0.as_raw_fd());
        // SAFETY: a mapping at an address of the kernel's choice changes no memory in use.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), size, access, libc::MAP_SHARED, descriptor, 0) };
        Ok(Errno::result(start).context("cannot map the grant")?.cast())
    }

    /// Leaves it open as `descriptor` for the program that is about to replace this one.
    pub fn pass_on_as(self, descriptor: RawFd) -> Result<()> {
        // The device took the first free number, so the grant's is a higher one.
        // SAFETY: whatever has that number now is not used again.
        Errno::result(unsafe { libc::dup2(self.0.into_raw_fd(), descriptor) })
            .context("cannot pass the grant on")?;
        Ok(())
    }
}
