//! What a guest's memory and registers hold at its first instruction.
//!
//! [`Kernel::unpack`] checks a kernel file, and [`BootPlan::new`] lays it out with the rest of a
//! [`Guest`]. A realm's initial measurement, [`BootPlan::rim`], follows from the plan, so the plan
//! depends on nothing but its input: not on the host, the time or chance. A [`SealedPlan`] is one
//! that can be stored, and that starts in the loader of a sealed image.

#![forbid(unsafe_code)]

mod bytes;
mod device_tree;
mod guest;
mod image;
mod kernel;
pub mod map;
mod plan;
mod program;
mod rim;
mod sealed;

pub use guest::{CpuFeatures, Devices, Guest, MAX_CPUS, MAX_DISKS, Realm, VirtioKind};
pub use kernel::{Kernel, KernelError, MAX_KERNEL_SIZE};
pub use plan::{BootPlan, Entry, PlanError, Segment};
pub use program::MAX_RUNTIME_SIZE;
pub use redoubt_abi::measurement::HashAlgorithm;
pub use rim::Rim;
pub use sealed::{Role, SealedPlan, SealedPlanError, Sealing};

const MIB: u64 = 1 << 20;
