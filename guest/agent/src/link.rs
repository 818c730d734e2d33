//! The link to the host's agent: vsock if the kernel has it, and otherwise the second UART.

use std::fs::{File, OpenOptions};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};
use nix::libc;
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, VsockAddr, accept4, bind, socket,
};
use nix::sys::termios::{ControlFlags, SetArg, cfmakeraw, tcgetattr, tcsetattr};
use redoubt_protocol::guest::{Transport, VSOCK_PORT};
use redoubt_protocol::message::send_first;
use redoubt_protocol::mux::Listener;

const UART: &str = "/dev/ttyS1";

/// The VMM's choice. Binding to it, unlike to any address, fails if there is no virtio transport.
const GUEST_CID: u32 = 3;

/// Opens the second UART as a plain byte stream.
pub fn open_uart() -> Result<File> {
    let open = || -> Result<File> {
        let uart =
            OpenOptions::new().read(true).write(true).custom_flags(libc::O_NOCTTY).open(UART)?;
        let mut settings = tcgetattr(&uart)?;
        cfmakeraw(&mut settings);
        // The VMM holds input back while RTS is low, so a slow reader loses none.
        settings.control_flags |= ControlFlags::CRTSCTS;
        tcsetattr(&uart, SetArg::TCSANOW, &settings)?;
        Ok(uart)
    };
    open().with_context(|| format!("cannot open {UART}: the kernel needs the 8250 driver built in"))
}

/// Tells the host that the agent is up, and waits for it to connect.
pub fn listen(mut uart: &File) -> Result<Listener> {
    let transport = match listen_on_vsock() {
        Ok(socket) => {
            send_first(&mut uart, &Transport::Vsock)?;
            accept(&socket).context("cannot accept the host on vsock")?
        }
        Err(_) => {
            send_first(&mut uart, &Transport::Uart)?;
            uart.try_clone()?
        }
    };
    Listener::new(transport.try_clone()?, transport).context("cannot greet the host")
}

fn listen_on_vsock() -> nix::Result<OwnedFd> {
    let socket = socket(AddressFamily::Vsock, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    bind(socket.as_raw_fd(), &VsockAddr::new(GUEST_CID, VSOCK_PORT))?;
    nix::sys::socket::listen(&socket, Backlog::new(1)?)?;
    Ok(socket)
}

fn accept(socket: &OwnedFd) -> nix::Result<File> {
    let connection = accept4(socket.as_raw_fd(), SockFlag::SOCK_CLOEXEC)?;
    // SAFETY: `accept4` has just made this descriptor, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(connection) })
}
