//! The host's end of the guest's network cable.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Result, ensure};
use libc::{IFF_NO_PI, IFF_TAP, IFF_VNET_HDR, IFNAMSIZ, c_char, c_int, c_short, c_uint, c_ulong};

use crate::virtio::net::HEADER_SIZE;

/// Opens the tap interface `name`. Each read or write is one frame after a virtio header.
pub fn open(name: &str) -> Result<File> {
    ensure!(
        (1..IFNAMSIZ).contains(&name.len()),
        "an interface's name has 1 to {} bytes",
        IFNAMSIZ - 1
    );
    let tap = File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/net/tun")?;

    // SAFETY: `ifreq` holds only integers and pointers, for which zero is a valid value.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (place, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *place = byte as c_char;
    }
    request.ifr_ifru.ifru_flags = (IFF_TAP | IFF_NO_PI | IFF_VNET_HDR) as c_short;
    let header_size = HEADER_SIZE as c_int;

    // SAFETY: the first call takes an `ifreq` and the second an `int`. Neither keeps its pointer.
    let failed = unsafe {
        libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, &raw mut request) < 0
            || libc::ioctl(tap.as_raw_fd(), libc::TUNSETVNETHDRSZ, &raw const header_size) < 0
    };
    ensure!(!failed, io::Error::last_os_error());
    Ok(tap)
}

/// Says which work the host may leave undone in the frames that it sends, as `TUN_F_*` bits.
pub fn set_offloads(tap: &File, offloads: c_uint) -> io::Result<()> {
    // SAFETY: this call takes a number, and no pointer.
    let result =
        unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETOFFLOAD, c_ulong::from(offloads)) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
