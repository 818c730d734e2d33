//! The driver in `host-kernel-patches`.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use redoubt_abi::GRANULE_SIZE;
use redoubt_abi::pal::{Event, Identity};

use crate::{Error, Options};

/// `uapi/linux/redoubt-pal.h`.
mod uapi {
    const IOC: u8 = 0xde;

    #[repr(C)]
    pub struct Load {
        pub file: u64,
        pub file_size: u32,
        pub window_pages: u32,
        pub time_slice_us: u32,
        pub flags: u32,
    }

    pub const READS_KERNEL: u32 = 1;

    #[repr(C)]
    pub struct Quote {
        pub nonce: [u8; 32],
        pub quote: [u8; 4096],
    }

    #[repr(C)]
    pub struct Slot {
        pub index: u64,
        pub identity: [u8; 32],
    }

    nix::ioctl_write_ptr!(load, IOC, 0, Load);
    nix::ioctl_read!(run, IOC, 1, [u64; 2]);
    nix::ioctl_none!(kill, IOC, 2);
    nix::ioctl_readwrite!(quote, IOC, 3, Quote);
    nix::ioctl_readwrite!(get_slot, IOC, 4, Slot);
    nix::ioctl_write_ptr!(free_slot, IOC, 5, Slot);
}

/// An open file, which holds one PAL.
pub struct Driver(File);

impl Driver {
    pub fn open() -> Result<Self, Error> {
        let device = File::options().read(true).write(true).open("/dev/redoubt-pal");
        device.map(Self).map_err(Error::NoDriver)
    }

    /// `file` has been checked, and so is small.
    pub fn load(&self, file: &[u8], window_size: usize, options: &Options) -> Result<(), Error> {
        let load = uapi::Load {
            file: file.as_ptr().expose_provenance() as u64,
            file_size: file.len() as u32,
            window_pages: window_size.div_ceil(GRANULE_SIZE) as u32,
            time_slice_us: options.time_slice.as_micros().clamp(1, u32::MAX.into()) as u32,
            flags: if options.reads_kernel { uapi::READS_KERNEL } else { 0 },
        };
        // SAFETY: the driver only reads the request and the file.
        unsafe { uapi::load(self.0.as_raw_fd(), &load) }?;
        Ok(())
    }

    /// Returns the event and its code.
    pub fn run(&self) -> Result<(Event, u64), Error> {
        let mut stop = [0; 2];
        // SAFETY: the driver writes only to `stop`.
        match unsafe { uapi::run(self.0.as_raw_fd(), &mut stop) } {
            Err(Errno::EINTR) => return Ok((Event::Interrupted, 0)),
            outcome => outcome?,
        };
        let [event, code] = stop;
        Ok((Event::from_number(event).ok_or(Errno::EPROTO)?, code))
    }

    pub fn kill(&self) -> Result<(), Error> {
        // SAFETY: the request has no argument.
        unsafe { uapi::kill(self.0.as_raw_fd()) }?;
        Ok(())
    }

    pub fn quote(&self, nonce: [u8; 32]) -> Result<Vec<u8>, Error> {
        let mut request = uapi::Quote { nonce, quote: [0; _] };
        // SAFETY: the driver writes only to the request.
        unsafe { uapi::quote(self.0.as_raw_fd(), &mut request) }?;
        Ok(request.quote.to_vec())
    }

    pub fn slot(&self, index: u64) -> Result<Identity, Error> {
        let mut slot = uapi::Slot { index, identity: Identity::default() };
        // SAFETY: the driver writes only to the request.
        unsafe { uapi::get_slot(self.0.as_raw_fd(), &mut slot) }?;
        Ok(slot.identity)
    }

    pub fn free_slot(&self, identity: Identity) -> Result<(), Error> {
        // SAFETY: the driver only reads the request.
        unsafe { uapi::free_slot(self.0.as_raw_fd(), &uapi::Slot { index: 0, identity }) }?;
        Ok(())
    }

    /// Reads from the window.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        self.0.read_exact_at(bytes, offset as u64).map_err(Error::Driver)
    }

    /// Writes to the window.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.0.write_all_at(bytes, offset as u64).map_err(Error::Driver)
    }
}
