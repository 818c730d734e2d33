//! Where things are on QEMU's `virt` machine.

use core::ops::Range;

use redoubt_abi::{GRANULE_SIZE, Pa};

const MIB: u64 = 1 << 20;
/// The size of a granule, for sums with addresses.
pub const GRANULE: u64 = GRANULE_SIZE as u64;

/// The most CPUs that the monitor runs on.
pub const MAX_CPUS: usize = 8;
/// The most RAM for which the granule protection table fits in [`ROOT_RAM`].
pub const MAX_RAM: u64 = 64 << 30;

/// The room for an image's code, and again for its data.
pub const IMAGE_PART: u64 = MIB;

/// How many computations EL3 can have unfinished at once.
pub const TASKS: usize = 4;

/// The secure flash. The first stage runs in place, from its start.
pub const FLASH: Range<u64> = 0..64 * MIB;

/// The GIC's distributor.
pub const GIC_DISTRIBUTOR: Range<u64> = 0x0800_0000..0x0801_0000;
/// The GIC's redistributors.
pub const GIC_REDISTRIBUTORS: Range<u64> = 0x080a_0000..0x080a_0000 + MAX_CPUS as u64 * 0x2_0000;
/// The monitor's UART.
pub const UART: Range<u64> = 0x0904_0000..0x0904_1000;
/// The GPIO controller whose lines turn the machine off and reset it.
pub const POWER_GPIO: Range<u64> = 0x090b_0000..0x090b_1000;
/// The memory-encryption engine, if the machine has it.
pub const ENGINE: Range<u64> = 0x090e_0000..0x090e_1000;
/// The root-of-trust device, if QEMU has it.
pub const ROOT_OF_TRUST: Range<u64> = 0x090f_0000..0x090f_1000;
/// Locality 0 of the TPM. A machine with a root of trust has one, first on the platform bus.
pub const TPM: Range<u64> = 0x0c00_0000..0x0c00_1000;

/// The secure RAM. Machines' ROMs know the next five addresses, so those cannot change.
pub const ROOT_RAM: Range<u64> = 0x0e00_0000..0x0f00_0000;
/// Where the first stage loads and starts EL3.
pub const EL3_CODE: u64 = ROOT_RAM.start;
/// Where the first stage loads the RMM, for EL3 to move it on.
pub const RMM_STAGED: u64 = ROOT_RAM.start + 2 * MIB;
/// Where the first stage leaves its hand-over.
pub const HANDOVER: Range<u64> = ROOT_RAM.start + 4 * MIB..ROOT_RAM.start + 4 * MIB + GRANULE;
/// The first stage's data and stacks. CPUs that have never been on still sleep there.
pub const ROM_DATA: u64 = ROOT_RAM.start + 5 * MIB;
/// The granule protection table, which outlasts a reset. The first stage leaves it alone.
pub const GPT: Range<u64> = ROOT_RAM.start + 6 * MIB..ROOT_RAM.end;
/// EL3's data.
pub const EL3_DATA: u64 = EL3_CODE + IMAGE_PART;

/// The start of RAM.
pub const RAM_BASE: u64 = 0x4000_0000;
/// Where QEMU leaves the device tree, and where the normal world finds it.
pub const DEVICE_TREE: Range<u64> = RAM_BASE..RAM_BASE + 2 * MIB;
/// The RMM's code.
pub const RMM_CODE: u64 = DEVICE_TREE.end;
/// The RMM's data.
pub const RMM_DATA: u64 = RMM_CODE + IMAGE_PART;
/// The normal world's first instruction.
pub const PAYLOAD: u64 = 0x6000_0000;

/// The machine's RAM, whose size only the device tree knows.
#[derive(Clone, Copy, Debug)]
pub struct Ram {
    /// In bytes.
    pub size: u64,
}

impl Ram {
    /// Its addresses.
    pub const fn range(self) -> Range<u64> {
        RAM_BASE..RAM_BASE + self.size
    }

    /// The number of the granule that holds `pa`, if that is in RAM.
    #[inline]
    pub const fn granule_index(self, pa: Pa) -> Option<usize> {
        let offset = pa.0.wrapping_sub(RAM_BASE);
        if offset < self.size { Some((offset / GRANULE) as usize) } else { None }
    }

    /// The RMM's byte for each granule, in whole 2 MiB blocks.
    pub const fn granule_table(self) -> Range<u64> {
        let start = RMM_DATA + IMAGE_PART;
        start..start + (self.size / GRANULE).next_multiple_of(2 * MIB)
    }

    /// All that the RMM keeps for itself.
    pub const fn rmm_memory(self) -> Range<u64> {
        RMM_CODE..self.granule_table().end
    }
}
