//! What the host's agent and a guest's agent agree on.
//!
//! The two have a [`crate::mux`] link of their own, on which the host opens the streams. Each is an
//! owner's channel, which the host only relays.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

/// The vsock port on which the guest's agent listens.
pub const VSOCK_PORT: u32 = 1;

/// Every guest's address. Each has a network to itself, so no measurement depends on the address.
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);

/// The host's address on a guest's network.
pub const HOST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);

/// The mask of a guest's network.
pub const NETMASK: Ipv4Addr = Ipv4Addr::new(255, 255, 255, 0);

/// The agent's first message on the second UART: it is up, and this is where its link is.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    /// One connection to [`VSOCK_PORT`].
    Vsock,
    /// The rest of this UART, because the kernel has no vsock.
    Uart,
}
