//! The groups of benchmarks. Each has its workloads and its targets in a module of its own.

mod block;
mod boot;
mod calls;
mod compute;
mod disks;
mod edap;
mod emulator;
mod engine;
mod grants;
mod guests;
mod lending;
mod migration;
mod network;
mod pal;
mod sealed;

use std::{fmt, fs, thread};

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::{Figure, Lab, Measurement};

/// Benchmarks that run together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Group {
    /// The instructions of ten calls to the monitor
    Calls,
    /// Entry, exit and delegation, on our QEMU against the unpatched one
    Emulator,
    /// Giving a realm 256 MiB and taking it back, in ranges against single granules
    Ranges,
    /// `run -- true`, against an ordinary VM and against Linux straight on QEMU
    Boot,
    /// The same with a sealed image and its root disk, against an unsealed realm
    Sealed,
    /// xz, mbw and hackbench, in a realm against an ordinary VM
    Compute,
    /// fio, likewise
    Block,
    /// Redis and iperf3, likewise
    Network,
    /// Moving data between two realms, through a grant against the virtual network
    Grants,
    /// fio on a disk that the monitor encrypts, against dm-crypt and against no encryption
    Disks,
    /// The monitor's own memory
    Memory,
    /// The pause of a migrating realm of 256 MiB, against the whole transfer
    Migration,
    /// A PAL's launch, its yield and resume, and its sealing against the TPM's
    Pal,
    /// `run -- true` and xz with the memory-encryption engine, against without
    Engine,
    /// Five programs in a model of EDAP's four places for an engine
    Edap,
}

impl Group {
    /// The parts that `cargo xtask build` must have built.
    pub fn parts(self) -> Vec<&'static str> {
        let own: &[&str] = match self {
            Self::Edap => return vec!["busybox", "cost-model"],
            Self::Calls => &["rmi-bench"],
            Self::Emulator => &["rmi-bench", "unpatched-qemu"],
            Self::Ranges | Self::Memory | Self::Pal => &["bare"],
            Self::Boot | Self::Sealed | Self::Migration => &["linux", "rootfs"],
            Self::Grants => &["linux", "rootfs", "grant-bench"],
            Self::Compute | Self::Block | Self::Network | Self::Engine => {
                &["linux", "rootfs", "workloads"]
            }
            Self::Disks => &["linux", "rootfs", "workloads", "debian-roots"],
        };
        [&["qemu", "monitor", "redoubt"], own].concat()
    }

    /// Runs the benchmarks.
    pub fn measure(self, lab: &Lab) -> Result<Measurement> {
        let figures = match self {
            Self::Calls => calls::measure(lab),
            Self::Emulator => emulator::measure(lab),
            Self::Ranges => lending::measure_ranges(lab),
            Self::Boot => boot::measure(lab),
            Self::Sealed => sealed::measure(lab),
            Self::Compute => compute::measure(lab),
            Self::Block => block::measure(lab),
            Self::Network => network::measure(lab),
            Self::Grants => grants::measure(lab),
            Self::Disks => disks::measure(lab),
            Self::Memory => lending::measure_memory(lab),
            Self::Migration => migration::measure(lab),
            Self::Pal => pal::measure(lab),
            Self::Engine => engine::measure(lab),
            Self::Edap => edap::measure(lab),
        }?;
        figures.iter().try_for_each(Figure::check)?;
        Ok(Measurement { group: self, computer: computer()?, figures })
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

fn computer() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, name)| name.trim());
    Ok(format!("{} cores of {model}", thread::available_parallelism()?))
}
