//! The link to the host's agent: vsock if the kernel has it, and otherwise the second UART.

use std::convert::Infallible;
use std::fs::{File, OpenOptions};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::thread;

use anyhow::{Context, Result};
use nix::libc;
use nix::sys::socket::{
    AddressFamily, Backlog, Shutdown, SockFlag, SockType, VsockAddr, accept4, bind, shutdown,
    socket,
};
use nix::sys::termios::{ControlFlags, SetArg, cfmakeraw, tcgetattr, tcsetattr};
use redoubt_init::system;
use redoubt_protocol::guest::{Transport, VSOCK_PORT};
use redoubt_protocol::message::send_first;
use redoubt_protocol::mux::{Listener, Stream};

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

/// Tells the host that the agent is up, and serves its link until that ends.
///
/// A realm that `is_movable` outlives its links, and takes each new one in place of the last.
/// `handler` gives what serves the streams of a link, and is told whether that is such a later one.
pub fn serve<H: Fn(Stream) + Clone + Send + 'static>(
    mut uart: &File,
    is_movable: bool,
    handler: impl Fn(bool) -> H,
) -> Result<Infallible> {
    let Ok(socket) = listen_on_vsock() else {
        send_first(&mut uart, &Transport::Uart)?;
        return serve_link(uart.try_clone()?, handler(false));
    };
    send_first(&mut uart, &Transport::Vsock)?;
    if !is_movable {
        let connection = accept(&socket)?;
        drop(socket);
        return serve_link(connection, handler(false));
    }
    let mut current: Option<File> = None;
    loop {
        let connection = accept(&socket)?;
        let last = current.replace(connection.try_clone()?);
        if let Some(last) = &last {
            // After a real move it has been reset already.
            let _ = shutdown(last.as_raw_fd(), Shutdown::Both);
            system::note_lost_time();
        }
        let handle = handler(last.is_some());
        thread::Builder::new().spawn(move || serve_link(connection, handle))?;
    }
}

fn serve_link(
    transport: File,
    handle: impl Fn(Stream) + Clone + Send + 'static,
) -> Result<Infallible> {
    let listener =
        Listener::new(transport.try_clone()?, transport).context("cannot greet the host")?;
    system::serve(&listener, handle)
}

fn listen_on_vsock() -> nix::Result<OwnedFd> {
    let socket = socket(AddressFamily::Vsock, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    bind(socket.as_raw_fd(), &VsockAddr::new(GUEST_CID, VSOCK_PORT))?;
    nix::sys::socket::listen(&socket, Backlog::new(1)?)?;
    Ok(socket)
}

fn accept(socket: &OwnedFd) -> Result<File> {
    let connection = accept4(socket.as_raw_fd(), SockFlag::SOCK_CLOEXEC)
        .context("cannot accept the host on vsock")?;
    // SAFETY: `accept4` has just made this descriptor, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(connection) })
}
