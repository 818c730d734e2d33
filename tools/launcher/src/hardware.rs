//! The emulated machine's make and size.

use std::{ops::RangeInclusive, path::PathBuf};

use anyhow::{Result, ensure};

use crate::{Dram, Identity, Images, Size};

/// What to emulate, and with what.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Hardware {
    /// The emulator: a path, or a name to look up in `PATH`.
    #[serde(with = "crate::wire::path")]
    pub qemu: PathBuf,
    /// The flash image. With an `identity`, it is the build to sign and install in that machine.
    #[serde(with = "crate::wire::path")]
    pub firmware: PathBuf,
    /// The machine whose root of trust and TPM to use. With `None` there is neither.
    pub identity: Option<Identity>,
    /// The number of CPUs.
    pub cpus: u32,
    /// The size of RAM.
    pub memory: Size,
    /// The size of the KVM host's swap, which may be 0.
    // An older supervisor's messages lack it, so it travels beside them.
    #[serde(skip)]
    pub swap: Size,
    /// What protects the RAM, and what shows it.
    // It travels as `swap` does.
    #[serde(skip)]
    pub dram: Dram,
    /// Whether time advances by one nanosecond for each instruction.
    pub icount: bool,
}

impl Hardware {
    /// The most CPUs that the platform contract allows.
    pub const MAX_CPUS: u32 = 8;
    /// The size of RAM unless another is asked for.
    pub const DEFAULT_MEMORY: Size = Size::from_mib(2048);
    /// The platform contract promises RAM up to 0x7000_0000, and RAM starts at 0x4000_0000.
    pub const MIN_MEMORY: Size = Size::from_mib(768);
    /// The most RAM that the monitor's granule protection table covers.
    pub const MAX_MEMORY: Size = Size::from_mib(64 * 1024);
    /// The sizes that swap can have, if there is any.
    const SWAP_SIZES: RangeInclusive<Size> = Size::from_mib(16)..=Size::from_mib(256 * 1024);

    /// Our QEMU and our monitor, with one CPU, the default memory and no root of trust.
    pub fn new(images: &Images) -> Self {
        Self {
            qemu: images.qemu(),
            firmware: images.firmware(),
            identity: None,
            cpus: 1,
            memory: Self::DEFAULT_MEMORY,
            swap: Size::default(),
            dram: Dram::default(),
            icount: false,
        }
    }

    /// Refuses a machine that cannot exist, or not on this computer.
    pub fn check(&self) -> Result<()> {
        let Self { cpus, memory, swap, .. } = *self;
        ensure!(
            (1..=Self::MAX_CPUS).contains(&cpus),
            "the machine cannot have {cpus} CPUs: it takes 1 to {}",
            Self::MAX_CPUS
        );
        ensure!(
            (Self::MIN_MEMORY..=Self::MAX_MEMORY).contains(&memory),
            "the machine cannot have {memory} of memory: it takes {} to {}",
            Self::MIN_MEMORY,
            Self::MAX_MEMORY
        );
        ensure!(
            swap.bytes() == 0 || Self::SWAP_SIZES.contains(&swap),
            "the host cannot have {swap} of swap: it takes {} to {}, or 0",
            Self::SWAP_SIZES.start(),
            Self::SWAP_SIZES.end()
        );
        let available = computer_memory();
        ensure!(
            memory <= available,
            "the machine cannot have {memory} of memory: this computer has {available}, swap included"
        );
        Ok(())
    }
}

fn computer_memory() -> Size {
    let info = rustix::system::sysinfo();
    Size::from_bytes((info.totalram + info.totalswap) * u64::from(info.mem_unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_outside_the_platform_contract_is_refused() {
        let check = |cpus, mib| {
            let memory = Size::from_mib(mib);
            let hardware = Hardware { cpus, memory, ..Hardware::new(&Images::new("")) };
            hardware.check().map_err(|error| error.to_string())
        };
        assert_eq!(check(8, 768), Ok(()));
        assert!(check(0, 768).unwrap_err().contains("0 CPUs"));
        assert!(check(9, 768).unwrap_err().contains("9 CPUs"));
        assert!(check(1, 767).unwrap_err().contains("767 MiB of memory"));
        assert!(check(1, 1 << 20).unwrap_err().contains("1 TiB of memory"));
    }
}
