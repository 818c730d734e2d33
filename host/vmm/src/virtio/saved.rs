//! A paused virtio device, as a stream carries it. No request is half done then.

use serde::{Deserialize, Serialize};
use virtio_queue::QueueState;

/// What the driver has written since the last reset, outside the queues.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Driver {
    /// The device's status.
    pub status: u32,
    /// The features that it has accepted.
    pub features: u64,
    /// Which half of the offered features it reads.
    pub device_features_word: u32,
    /// Which half of the accepted features it writes.
    pub driver_features_word: u32,
    /// The queue that it configures.
    pub selected_queue: u32,
}

/// A device with its transport.
#[derive(Clone, Serialize, Deserialize)]
pub struct Saved {
    /// The virtio device ID.
    pub id: u32,
    /// The configuration space, which the driver will not read again.
    pub config: Vec<u8>,
    /// The transport's registers.
    pub driver: Driver,
    /// `InterruptStatus`.
    pub interrupt: u32,
    /// The queues, in order.
    pub rings: Vec<Ring>,
    /// The device's own.
    pub held: Held,
}

/// Where a queue is, and how far the device has got in it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ring(#[serde(with = "RingFields")] pub QueueState);

#[derive(Serialize, Deserialize)]
#[serde(remote = "QueueState")]
struct RingFields {
    max_size: u16,
    next_avail: u16,
    next_used: u16,
    event_idx_enabled: bool,
    size: u16,
    ready: bool,
    desc_table: u64,
    avail_ring: u64,
    used_ring: u64,
}

/// What a device keeps from one request to the next.
#[derive(Clone, Serialize, Deserialize)]
pub enum Held {
    /// Nothing that the guest would miss.
    Nothing,
    /// Input that waits for the driver's buffers.
    Console(Vec<u8>),
    /// The host's sockets stay behind, so the guest is owed a reset for each.
    Vsock {
        /// The host's port and the guest's, of each connection.
        connections: Vec<(u32, u32)>,
        /// The host's port that was used last.
        last_port: u32,
    },
}
