//! Loopback ports that lead to a guest's ports.

use std::{
    fmt,
    net::{Ipv4Addr, TcpListener, TcpStream},
    num::NonZeroU16,
    str::FromStr,
    sync::{Arc, Condvar, Mutex},
    thread,
    time::Duration,
};

use anyhow::{Context, Error, Result};
use redoubt_protocol::{
    host::{self, GuestId},
    stream::relay,
};
use rustix::{io::Errno, net::Shutdown};
use serde::{Deserialize, Serialize};

use crate::Machine;

/// Further clients of a port wait, so that they cannot use up the link's streams or our files.
const MAX_CONNECTIONS: usize = 128;
/// How long open connections get to deliver their last bytes.
const LINGER: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A TCP port on 127.0.0.1, and the guest's port that it leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Forward {
    /// The port on this computer.
    pub port: NonZeroU16,
    /// The port in the guest.
    pub guest_port: NonZeroU16,
}

impl FromStr for Forward {
    type Err = Error;

    /// Parses `PORT[:GUESTPORT]`.
    fn from_str(text: &str) -> Result<Self> {
        let (port, guest_port) = text.split_once(':').unwrap_or((text, text));
        let parse = |port: &str| port.parse().ok().context("a port is a number from 1 to 65535");
        Ok(Self { port: parse(port)?, guest_port: parse(guest_port)? })
    }
}

impl fmt::Display for Forward {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.port, self.guest_port)
    }
}

/// A bound port. Clients wait in its queue until [`Self::serve`].
#[derive(Debug)]
pub(crate) struct Port {
    listener: TcpListener,
    guest_port: u16,
    connections: Mutex<usize>,
    connection_ended: Condvar,
}

impl Port {
    pub fn bind(Forward { port, guest_port }: Forward) -> Result<Arc<Self>> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.get()))
            .with_context(|| format!("cannot forward port {port}"))?;
        Ok(Arc::new(Self {
            listener,
            guest_port: guest_port.get(),
            connections: Mutex::new(0),
            connection_ended: Condvar::new(),
        }))
    }

    /// Connects each client to `guest`, in the background, until [`Self::close`].
    pub fn serve(self: &Arc<Self>, machine: &Machine, guest: GuestId) {
        let (port, machine) = (Arc::clone(self), machine.clone());
        thread::spawn(move || {
            while let Some(client) = port.accept() {
                let (port, machine) = (Arc::clone(&port), machine.clone());
                thread::spawn(move || {
                    let connect =
                        |stream: &mut _| host::connect_tcp(stream, guest, port.guest_port);
                    // A refusal in the guest reaches the client as a closed connection.
                    if let Ok((server, ())) = machine.request(connect) {
                        let _ = client.set_nodelay(true);
                        relay(&client, &server);
                    }
                    *port.connections.lock().unwrap() -= 1;
                    port.connection_ended.notify_all();
                });
            }
        });
    }

    fn accept(&self) -> Option<TcpStream> {
        let full = |connections: &mut usize| *connections >= MAX_CONNECTIONS;
        drop(self.connection_ended.wait_while(self.connections.lock().unwrap(), full));
        loop {
            match self.listener.accept() {
                Ok((client, _)) => {
                    *self.connections.lock().unwrap() += 1;
                    return Some(client);
                }
                Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => return None,
                Err(_) => thread::sleep(RETRY_PAUSE),
            }
        }
    }

    /// Stops listening, so that another can.
    pub fn free(&self) {
        let _ = rustix::net::shutdown(&self.listener, Shutdown::Both);
    }

    /// Stops listening, and waits briefly for open connections to end.
    pub fn close(&self) {
        self.free();
        let connections = self.connections.lock().unwrap();
        drop(self.connection_ended.wait_timeout_while(connections, LINGER, |open| *open > 0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_guests_port_defaults_to_the_same_number() {
        assert_eq!("8080".parse::<Forward>().unwrap().to_string(), "8080:8080");
        assert_eq!("8080:80".parse::<Forward>().unwrap().to_string(), "8080:80");
    }

    #[test]
    fn what_is_no_port_is_refused() {
        for text in ["", "0", "65536", "80:", ":80", "80:0", "1:2:3", "http"] {
            assert!(text.parse::<Forward>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_port_in_use_is_refused_by_its_number() {
        let other = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = other.local_addr().unwrap().port().to_string();
        let error = format!("{:#}", Port::bind(port.parse().unwrap()).unwrap_err());
        assert!(error.contains(&port) && error.contains("in use"), "{error}");
    }
}
