//! A guest's network: a namespace with nothing in it but the guest's tap.
//!
//! So guests cannot reach each other, all can have the same address, and the kernel frees the
//! network by itself when its last user has gone.

use std::fs::File;
use std::net::TcpStream;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::libc::linger;
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::socket::{setsockopt, sockopt};
use redoubt_init::network;
use redoubt_protocol::guest::{GUEST_ADDRESS, HOST_ADDRESS, HOST_MAC};
use redoubt_protocol::stream::Duplex;
use redoubt_protocol::sync::lock;

/// The interface that the VMM creates.
pub const TAP: &str = "tap0";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Network {
    namespace: File,
    /// `None` once the guest has ended.
    connections: Mutex<Option<Vec<Weak<TcpStream>>>>,
}

impl Network {
    /// Makes a network, and moves the calling thread into it, with all that it starts from now on.
    pub fn enter_new() -> Result<Self> {
        unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?;
        let namespace = File::open("/proc/thread-self/ns/net")?;
        Ok(Self { namespace, connections: Mutex::new(Some(Vec::new())) })
    }

    /// Gives the tap the host's address. The calling thread moves into this network.
    pub fn configure_tap(&self) -> Result<()> {
        self.enter()?;
        network::set_mac(TAP, HOST_MAC)
            .and_then(|()| network::configure(TAP, HOST_ADDRESS))
            .context("cannot configure the tap")
    }

    /// Connects to a port of the guest. The calling thread moves into this network.
    pub fn connect(&self, port: u16) -> Result<Arc<TcpStream>> {
        self.enter()?;
        let connection = TcpStream::connect_timeout(&(GUEST_ADDRESS, port).into(), CONNECT_TIMEOUT)
            .map(Arc::new)
            .with_context(|| format!("cannot connect to the guest's port {port}"))?;
        // The real sender has already decided how to batch its bytes.
        connection.set_nodelay(true)?;
        let mut connections = lock(&self.connections);
        let connections = connections.as_mut().context("the guest has ended")?;
        connections.retain(|connection| connection.strong_count() > 0);
        connections.push(Arc::downgrade(&connection));
        Ok(connection)
    }

    /// Ends the connections to a guest that has gone, which TCP would take minutes to notice.
    /// What they have received can still be read.
    pub fn abort_connections(&self) {
        let connections = lock(&self.connections).take().unwrap_or_default();
        for connection in connections.iter().filter_map(Weak::upgrade) {
            let _ = setsockopt(&connection, sockopt::Linger, &linger { l_onoff: 1, l_linger: 0 });
            connection.close();
        }
    }

    fn enter(&self) -> Result<()> {
        setns(&self.namespace, CloneFlags::CLONE_NEWNET).context("cannot enter the guest's network")
    }
}
