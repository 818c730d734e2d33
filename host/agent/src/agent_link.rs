//! Connecting to a guest's agent. The guest is not trusted: all that it says is checked.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, ensure};
use redoubt_protocol::guest::{Transport, VSOCK_PORT};
use redoubt_protocol::message::receive_first;
use redoubt_protocol::mux::Link;

/// Waits for the agent to say on `uart` where its link is, and connects to it there.
pub fn connect(mut uart: UnixStream, vsock: &Path) -> Result<Link> {
    let transport = receive_first(&mut uart);
    let socket = if matches!(transport, Ok(Transport::Uart)) {
        uart
    } else {
        // The guest's programs may write to the UART, and must not stall on it.
        thread::Builder::new().spawn(move || io::copy(&mut uart, &mut io::sink()))?;
        transport.context("no word from it on the second UART")?;
        connect_vsock(vsock).context("cannot reach it on vsock")?
    };
    Ok(Link::connect(socket.try_clone()?, socket)?)
}

fn connect_vsock(path: &Path) -> Result<UnixStream> {
    let mut socket = UnixStream::connect(path)?;
    socket.write_all(format!("CONNECT {VSOCK_PORT}\n").as_bytes())?;
    let mut answer = [0; 3];
    socket.read_exact(&mut answer).context("the guest refused")?;
    ensure!(&answer == b"OK\n", "the VMM's answer is malformed");
    Ok(socket)
}
