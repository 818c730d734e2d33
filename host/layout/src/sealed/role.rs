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
    /// The encrypted archive of secrets, which follows the initrd directly.
    Body,
    /// The authentication tag of each encrypted granule.
    Tags,
    /// The signed header and one machine's lockbox: one granule, and the only one not measured.
    Operand,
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
        Self::Tags,
        Self::Operand,
        Self::Loader,
    ];
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Kernel => "kernel",
            Self::DeviceTree => "device tree",
            Self::Initrd => "initrd",
            Self::Body => "body",
            Self::Tags => "tag table",
            Self::Operand => "operand",
            Self::Loader => "loader",
        })
    }
}
