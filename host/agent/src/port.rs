//! The virtio-serial port that leads to the launcher.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket,
};
use redoubt_protocol::host::PORT_NAME;

const PORTS: &str = "/sys/class/virtio-ports";

/// The netlink group of the kernel's own device events.
const KERNEL_EVENTS: u32 = 1;

/// Opens the port. The kernel learns of ports in the background, so this may have to wait for it.
pub fn open() -> Result<File> {
    let events = socket(
        AddressFamily::Netlink,
        SockType::Datagram,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkKObjectUEvent,
    )?;
    bind(events.as_raw_fd(), &NetlinkAddr::new(0, KERNEL_EVENTS))?;
    loop {
        if let Some(device) = find()? {
            return Ok(File::options().read(true).write(true).open(device)?);
        }
        // Any event, or the loss of some, is a reason to look again.
        match recv(events.as_raw_fd(), &mut [0], MsgFlags::empty()) {
            Ok(_) | Err(Errno::ENOBUFS) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

fn find() -> Result<Option<PathBuf>> {
    let port = fs::read_dir(PORTS)?.flatten().find(|port| {
        fs::read_to_string(port.path().join("name")).is_ok_and(|name| name.trim_end() == PORT_NAME)
    });
    Ok(port.map(|port| Path::new("/dev").join(port.file_name())))
}
