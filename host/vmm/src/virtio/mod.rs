//! Virtio 1.2 devices on the MMIO transport, with split queues.
//!
//! The driver is hostile. A request that a device can answer with an error gets one. Anything else
//! is a [`DriverError`], which stops that one device until the driver resets it.

pub mod block;
pub mod console;
mod interrupt;
mod mmio;
pub mod net;
mod queue;
pub mod saved;
pub mod vsock;

pub use mmio::Transport;
pub use queue::Queue;

use self::saved::Held;
use crate::poll::{Ready, Watch};

/// The driver broke the protocol, for example with an address outside RAM or too short a buffer.
#[derive(Debug)]
pub struct DriverError;

impl From<virtio_queue::Error> for DriverError {
    fn from(_: virtio_queue::Error) -> Self {
        Self
    }
}

impl From<vm_memory::GuestMemoryError> for DriverError {
    fn from(_: vm_memory::GuestMemoryError) -> Self {
        Self
    }
}

/// For reads and writes of a request's buffers, which fail only when those are too short.
impl From<std::io::Error> for DriverError {
    fn from(_: std::io::Error) -> Self {
        Self
    }
}

/// What a device tells its driver. It never changes.
pub struct Description {
    /// The virtio device ID.
    pub id: u32,
    /// The feature bits of this type of device. The transport adds its own.
    pub features: u64,
    /// The most entries that each queue may have: a power of two.
    pub queue_sizes: &'static [u16],
    /// The configuration space.
    pub config: Vec<u8>,
    /// Whether the driver spins until its request is done. The notifying vCPU then serves the
    /// request itself, where another thread would have to compete with it for a host CPU.
    pub driver_spins: bool,
}

/// One type of device, without its transport.
pub trait Device: Send {
    /// Describes the device.
    fn describe(&self) -> Description;

    /// Does all that can be done now. `queues` matches [`Description::queue_sizes`].
    fn serve(&mut self, queues: &mut [Queue], ready: &Ready) -> Result<(), DriverError>;

    /// The host's descriptors that could give [`Device::serve`] more to do.
    fn watches(&self) -> Vec<Watch> {
        Vec::new()
    }

    /// The driver is ready, and has accepted these feature bits.
    fn start(&mut self, _features: u64) {}

    /// The driver has reset the device or broken it: forget what it was doing.
    fn stop(&mut self) {}

    /// What another VMM's device needs to take over from this one.
    fn save(&self) -> Held {
        Held::Nothing
    }

    /// Takes over, before [`Device::start`]. Returns false if no such device could have saved that.
    fn restore(&mut self, held: Held) -> bool {
        matches!(held, Held::Nothing)
    }
}
