//! The parts of a sealed plan.

use std::fmt;

/// What a part of a [`SealedPlan`](crate::SealedPlan) is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Linux's `Image`.
    Kernel,
    /// The device tree, which holds the kernel's command line.
    DeviceTree,
    /// The initial RAM file system.
    Initrd,
    /// The operand's encrypted body, which follows the initrd directly.
    Body,
    /// The operand's signed header: one granule.
    Header,
    /// The slot for one machine's lockbox: the granule after the header.
    Lockbox,
    /// The program that has the monitor open the operand.
    Loader,
}

impl Role {
    /// All of them, in load order.
    pub const ALL: [Self; 7] = [
        Self::Kernel,
        Self::DeviceTree,
        Self::Initrd,
        Self::Body,
        Self::Header,
        Self::Lockbox,
        Self::Loader,
    ];
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Kernel => "kernel",
            Self::DeviceTree => "device tree",
            Self::Initrd => "initrd",
            Self::Body => "operand's body",
            Self::Header => "operand's header",
            Self::Lockbox => "lockbox slot",
            Self::Loader => "loader",
        })
    }
}
