//! The RMM maps a granule on demand, in one of its CPU's own slots. So a stray pointer finds next
//! to nothing, and a change of mapping concerns no other CPU.
//!
//! A slot keeps its mapping until another granule needs it, because the same few descriptors and
//! tables come back in call after call. Granule protection still decides what the mapping reaches.

use core::arch::asm;
use core::cell::Cell;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use redoubt_abi::Pa;

use super::Cpu;
use crate::arm::mmu;
use crate::granule::{Bytes, Space};
use crate::layout::{GRANULE, MAX_CPUS};

/// No call needs nearly as many at once: the most is a realm's descriptor with 16 root tables.
const SLOTS: usize = 64;
const BASE: u64 = 1 << 38;

const _: () = assert!(SLOTS * MAX_CPUS <= 512, "all slots share one table");

pub struct Slots {
    base: u64,
    descriptors: &'static [AtomicU64; SLOTS],
    /// A bit for each slot that is in use.
    used: Cell<u64>,
}

impl Slots {
    pub fn of_cpu(index: usize) -> Self {
        let base = BASE + (index * SLOTS) as u64 * GRANULE;
        let descriptors = mmu::descriptors(base, 3).first_chunk().expect("they share one table");
        Self { base, descriptors, used: Cell::new(0) }
    }

    #[inline]
    fn address(&self, slot: usize) -> u64 {
        self.base | (slot as u64 * GRANULE)
    }

    /// Changes what a slot that is not in use maps: break before make.
    #[inline]
    fn remap(&self, slot: usize, descriptor: u64) {
        // SAFETY: nothing points into the slot. The stores are in here so that the compiler keeps
        // accesses to the slot on their side of them.
        unsafe {
            asm!(
                "str xzr, [{place}]",
                "dsb nshst",
                "tlbi vale2, {page}",
                "dsb nsh",
                "str {descriptor}, [{place}]",
                "dsb nshst",
                "isb",
                place = in(reg) self.descriptors[slot].as_ptr(),
                page = in(reg) self.address(slot) / GRANULE,
                descriptor = in(reg) descriptor,
                options(nostack),
            );
        }
    }
}

impl Cpu {
    #[inline]
    pub(crate) fn map(&self, pa: Pa, space: Space) -> NonNull<Bytes> {
        let (slots, used) = (&self.slots, self.slots.used.get());
        assert!(used != u64::MAX, "all slots are in use");
        // The first free slot from the granule's own on, which is where it was the last time.
        let own = (pa.0 / GRANULE) as u32;
        let slot = own.wrapping_add(used.rotate_right(own).trailing_ones()) as usize % SLOTS;
        slots.used.set(used | 1 << slot);

        let space = if space == Space::NonSecure { mmu::NS } else { 0 };
        let descriptor = mmu::page(pa.0, mmu::DATA | space);
        if slots.descriptors[slot].load(Relaxed) != descriptor {
            slots.remap(slot, descriptor);
        }
        let address = ptr::with_exposed_provenance_mut(slots.address(slot) as usize);
        // SAFETY: `base` is not zero.
        unsafe { NonNull::new_unchecked(address) }
    }

    /// Lets other granules have a slot.
    ///
    /// # Safety
    ///
    /// `address` must come from this CPU's `map`, and be out of use.
    #[inline]
    pub(crate) unsafe fn vacate(&self, address: NonNull<Bytes>) {
        let slot = address.addr().get() / GRANULE as usize % SLOTS;
        self.slots.used.set(self.slots.used.get() & !(1 << slot));
    }
}
