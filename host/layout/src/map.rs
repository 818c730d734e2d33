//! The guest's address space and interrupts. Changing any of it changes every realm's measurement.

use std::ops::Range;

use redoubt_abi::movable::grant::SLOTS;

/// The width of a guest's physical addresses.
pub const IPA_BITS: u8 = 40;
/// A realm sets this bit to reach devices and the memory that it shares with the host.
pub const UNPROTECTED_BIT: u64 = redoubt_abi::loader::UNPROTECTED_BIT;
const _: () = assert!(UNPROTECTED_BIT == 1 << (IPA_BITS - 1));
/// The unit in which memory is loaded and measured.
pub const GRANULE_SIZE: u64 = redoubt_abi::GRANULE_SIZE as u64;

/// The GICv3 distributor.
pub const GIC_DISTRIBUTOR: u64 = 0x0800_0000;
/// The first CPU's redistributor; the others follow it.
pub const GIC_REDISTRIBUTORS: u64 = 0x080a_0000;
pub(crate) const GIC_DISTRIBUTOR_SIZE: u64 = 0x1_0000;
pub(crate) const GIC_REDISTRIBUTOR_SIZE: u64 = 0x2_0000;

/// The private interrupt of each CPU's PMU, counted from INTID 16.
pub const PMU_PPI: u32 = 7;

/// Protected addresses with no RAM, where a realm gets the pages that it borrows: 2 MiB for each grant.
pub const GRANT_WINDOW: Range<u64> = 0x4000_0000..0x4000_0000 + SLOTS as u64 * (2 << 20);
/// The window as a device. It has no registers, and interrupts when a grant has news.
pub const GRANTS: Slot = Slot { address: GRANT_WINDOW.start, spi: 31 };

/// The start of RAM.
pub const RAM_BASE: u64 = 0x8000_0000;

/// The 16550 UARTs, `ttyS0` and `ttyS1`.
pub const UARTS: [Slot; 2] =
    [Slot { address: 0x0900_0000, spi: 0 }, Slot { address: 0x0901_0000, spi: 1 }];

/// The mailbox of a sealed realm's loader. It never interrupts, and is not in the device tree.
pub const MAILBOX: Slot = Slot { address: redoubt_abi::loader::MAILBOX, spi: 0 };

/// A device's registers and its edge-triggered interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    /// The first register.
    pub address: u64,
    /// The shared peripheral interrupt, counted from INTID 32.
    pub spi: u32,
}

impl Slot {
    /// The bytes that a device decodes.
    pub const SIZE: u64 = 0x200;

    /// Slots are 64 KiB apart, so each has a page to itself whatever the guest's page size.
    pub(crate) fn virtio(index: u32) -> Self {
        Self { address: 0x0a00_0000 + u64::from(index) * 0x1_0000, spi: UARTS.len() as u32 + index }
    }
}
