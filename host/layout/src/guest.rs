//! What the user chooses about a guest.

use std::iter;

use crate::map::Slot;
use crate::{HashAlgorithm, Kernel};

/// The most CPUs that a guest may have.
pub const MAX_CPUS: u32 = 8;
/// The most disks that a guest may have.
pub const MAX_DISKS: usize = 16;

/// Everything that a [`BootPlan`](crate::BootPlan) depends on, but for [`CpuFeatures`].
#[derive(Clone, Copy)]
pub struct Guest<'a> {
    /// The kernel.
    pub kernel: &'a Kernel,
    /// The initial RAM file system, in any form that the kernel can unpack.
    pub initrd: Option<&'a [u8]>,
    /// Kernel arguments. They follow the platform's own, and so can override them.
    pub append: &'a str,
    /// The number of CPUs.
    pub cpus: u32,
    /// The size of RAM, in bytes.
    pub memory: u64,
    /// The virtio devices.
    pub devices: Devices,
    /// `None` for an ordinary VM.
    pub realm: Option<Realm>,
}

/// The optional parts of a guest's CPUs. Pointer authentication and debug registers are not optional.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuFeatures {
    /// The longest SVE vector in bits, or `None` for no SVE.
    pub sve: Option<u32>,
    /// Whether there are performance monitors.
    pub pmu: bool,
}

impl CpuFeatures {
    /// SVE vectors grow in steps of this many bits.
    pub const SVE_STEP: u32 = 128;
    /// The longest vector that the architecture allows.
    pub const MAX_SVE: u32 = 2048;
    /// A PMU's counters beside the cycle counter: all that the machine's CPUs have.
    pub const PMU_COUNTERS: u8 = 6;
}

/// Which virtio devices a guest has. It always has the two UARTs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Devices {
    /// Whether the console is `hvc0` and not `ttyS0`.
    pub virtio_console: bool,
    /// Whether there is a vsock device.
    pub vsock: bool,
    /// Whether there is a network card.
    pub network: bool,
    /// The number of disks.
    pub disks: usize,
}

/// One virtio device of a guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VirtioKind {
    /// The console.
    Console,
    /// The vsock device.
    Vsock,
    /// The network card.
    Network,
    /// The disk with this index.
    Disk(usize),
}

impl Devices {
    pub(crate) fn slots(self) -> Vec<(VirtioKind, Slot)> {
        iter::empty()
            .chain(self.virtio_console.then_some(VirtioKind::Console))
            .chain(self.vsock.then_some(VirtioKind::Vsock))
            .chain(self.network.then_some(VirtioKind::Network))
            .chain((0..self.disks).map(VirtioKind::Disk))
            .zip((0..).map(Slot::virtio))
            .collect()
    }
}

/// The parameters of a realm that its creator chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Realm {
    /// The algorithm of the realm's measurements.
    pub hash: HashAlgorithm,
    /// Appears in the realm's tokens, and is not part of its initial measurement.
    pub personalization: [u8; 64],
}

impl Realm {
    /// Hardware breakpoints: the architecture's minimum, which every host can offer.
    pub const BREAKPOINTS: u8 = 2;
    /// Hardware watchpoints, likewise.
    pub const WATCHPOINTS: u8 = 2;
}
