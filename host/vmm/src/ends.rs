//! The host's ends of a guest's devices: its sockets, its tap and its disks.

use std::io;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use redoubt_protocol::disk::RemoteDisk;

use crate::options::Options;
use crate::tap;
use crate::virtio::Device;
use crate::virtio::block::Block;
use crate::virtio::net::Network;
use crate::virtio::vsock::Vsock;

/// All that the command line asks for, but the console.
pub struct Ends {
    /// In the order of their slots.
    pub virtio: Vec<Box<dyn Device>>,
    pub control: Option<UnixListener>,
    pub serial: Option<UnixStream>,
}

impl Ends {
    /// The second UART's is last, which tells the caller that the others exist.
    pub fn open(options: &Options) -> Result<Self> {
        let mut virtio: Vec<Box<dyn Device>> = Vec::new();
        if let Some(path) = &options.vsock {
            virtio.push(Box::new(Vsock::new(listen(path)?)?));
        }
        if let Some(name) = &options.tap {
            let tap = tap::open(name).with_context(|| format!("cannot open the tap {name}"))?;
            virtio.push(Box::new(Network::new(tap)));
        }
        for (number, &descriptor) in (1..).zip(&options.disks) {
            let disk = inherit(descriptor).and_then(|socket| Ok(RemoteDisk::connect(socket)?));
            let disk = disk.with_context(|| format!("cannot reach disk {number}"))?;
            virtio.push(Box::new(Block::new(disk)));
        }
        let control = options.control.as_deref().map(listen).transpose()?;
        let serial = options.serial.as_deref().map(connect).transpose()?;
        Ok(Self { virtio, control, serial })
    }
}

fn listen(path: &Path) -> Result<UnixListener> {
    UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))
}

fn connect(path: &Path) -> Result<UnixStream> {
    UnixStream::connect(path).with_context(|| format!("cannot connect to {}", path.display()))
}

/// Works on a copy of the descriptor, since the command line is no proof of owning it.
pub fn inherit(descriptor: RawFd) -> Result<UnixStream> {
    // SAFETY: this call takes no pointer, and fails for a descriptor that is not open.
    let copy = unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0) };
    ensure!(copy >= 0, io::Error::last_os_error());
    // SAFETY: the copy is open, and nothing else owns it.
    let socket = unsafe { UnixStream::from_raw_fd(copy) };
    // This also refuses anything but a Unix socket.
    socket.peer_addr()?;
    Ok(socket)
}
