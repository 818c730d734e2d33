//! Connecting to a guest's agent. The guest is not trusted: all that it says is checked.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, ensure};
use redoubt_protocol::guest::{Transport, VSOCK_PORT};
use redoubt_protocol::message::receive_first;
use redoubt_protocol::mux::{Link, Stream};
use redoubt_protocol::sync::lock;

pub enum AgentLink {
    Vsock(Link),
    Uart(Link),
    /// The agent of a realm that has moved here started long ago, and says nothing. So its link is
    /// made when the launcher wants it, and again if the reset of the old ones has hit it too.
    Arrived {
        vsock: PathBuf,
        link: Mutex<Option<Link>>,
    },
}

impl AgentLink {
    /// Waits for the agent to say on `uart` where its link is, and connects to it there.
    pub fn connect(mut uart: UnixStream, vsock: &Path) -> Result<Self> {
        let transport = receive_first(&mut uart);
        if matches!(transport, Ok(Transport::Uart)) {
            return Ok(Self::Uart(Link::connect(uart.try_clone()?, uart)?));
        }
        discard(uart)?;
        transport.context("no word from it on the second UART")?;
        connect_vsock(vsock).map(Self::Vsock)
    }

    pub fn of_arrival(uart: UnixStream, vsock: &Path) -> Result<Self> {
        discard(uart)?;
        Ok(Self::Arrived { vsock: vsock.to_owned(), link: Mutex::new(None) })
    }

    pub fn open(&self) -> Result<Stream> {
        match self {
            Self::Vsock(link) | Self::Uart(link) => Ok(link.open()?),
            Self::Arrived { vsock, link } => {
                let mut link = lock(link);
                let live = link.take().filter(|link| !link.has_ended());
                Ok(link.insert(live.map_or_else(|| connect_vsock(vsock), Ok)?).open()?)
            }
        }
    }
}

/// The guest's programs may write to the UART, and must not stall on it.
fn discard(mut uart: UnixStream) -> io::Result<()> {
    thread::Builder::new().spawn(move || io::copy(&mut uart, &mut io::sink())).map(drop)
}

fn connect_vsock(path: &Path) -> Result<Link> {
    let connect = || {
        let mut socket = UnixStream::connect(path)?;
        socket.write_all(format!("CONNECT {VSOCK_PORT}\n").as_bytes())?;
        let mut answer = [0; 3];
        socket.read_exact(&mut answer).context("the guest refused")?;
        ensure!(&answer == b"OK\n", "the VMM's answer is malformed");
        Ok(Link::connect(socket.try_clone()?, socket)?)
    };
    connect().context("cannot reach it on vsock")
}
