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

/// The host's MAC address there. It is the same on every machine, as a realm that moves remembers it.
pub const HOST_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];

/// The mask of a guest's network.
pub const NETMASK: Ipv4Addr = Ipv4Addr::new(255, 255, 255, 0);

/// The agent's first message on the second UART: it is up, and this is where its link is.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    /// One connection to [`VSOCK_PORT`]. A movable realm takes another in its place at any time.
    Vsock,
    /// The rest of this UART, because the kernel has no vsock.
    Uart,
}

/// The folders on which the agent mounts the kernel's file systems. They hide what was there.
pub const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

/// The folder of the initramfs that commands see in any root.
pub const OWN_FOLDER: &str = "/run/redoubt";

/// If the initramfs has this folder, commands run in it. Over a root disk it is the upper layer.
pub const NEW_ROOT: &str = "/run/redoubt/root";

/// Where BusyBox and `redoubt-guest` are in such a root. It comes last in `PATH`.
pub const OWN_PROGRAMS: &str = "/run/redoubt/bin";

/// The variables that such a root gives its commands: `NAME=VALUE`, with NULs between them.
pub const ENVIRONMENT: &str = "/run/redoubt/environment";

/// The kernel argument at which a realm's agent consents to being paged, moved and dumped.
pub const MOVABLE: &str = "redoubt.movable";

/// Whether [`MOVABLE`] is among these kernel arguments.
pub fn is_movable(arguments: &str) -> bool {
    arguments.split_ascii_whitespace().any(|word| word == MOVABLE)
}
