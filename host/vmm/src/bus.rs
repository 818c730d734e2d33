//! Routing the guest's MMIO accesses to devices.

use std::sync::Arc;

use redoubt_layout::map::Slot;

/// A device's registers. Any vCPU may access them at any time, with any offset and width.
pub trait Registers: Send + Sync {
    /// Fills in `data`, which starts as zeros.
    fn read(&self, offset: u64, data: &mut [u8]);
    /// Takes a write.
    fn write(&self, offset: u64, data: &[u8]);
}

/// The devices, by address. Everywhere else reads as zero and ignores writes.
#[derive(Default)]
pub struct Bus(Vec<(Slot, Arc<dyn Registers>)>);

impl Bus {
    /// Puts `device` in `slot`.
    pub fn add(&mut self, slot: Slot, device: Arc<dyn Registers>) {
        self.0.push((slot, device));
    }

    /// Emulates a load.
    pub fn read(&self, address: u64, data: &mut [u8]) {
        data.fill(0);
        if let Some((device, offset)) = self.find(address) {
            device.read(offset, data);
        }
    }

    /// Emulates a store.
    pub fn write(&self, address: u64, data: &[u8]) {
        if let Some((device, offset)) = self.find(address) {
            device.write(offset, data);
        }
    }

    fn find(&self, address: u64) -> Option<(&dyn Registers, u64)> {
        self.0.iter().find_map(|(slot, device)| {
            let offset = address.checked_sub(slot.address)?;
            (offset < Slot::SIZE).then_some((&**device, offset))
        })
    }
}
