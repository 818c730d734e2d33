//! The RMM maps a granule only while it uses it, in one of its CPU's own slots. So a stray pointer
//! finds no realm's memory, and unmapping concerns no other CPU.

use core::arch::asm;
use core::cell::Cell;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use redoubt_abi::Pa;

use super::Cpu;
use crate::arm::mmu;
use crate::granule::{Bytes, Space};
use crate::layout::{GRANULE, MAX_CPUS};

/// No call comes near this: the most is a realm's descriptor with 16 root tables.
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
}

impl Cpu {
    #[inline]
    pub(crate) fn map(&self, pa: Pa, space: Space) -> NonNull<Bytes> {
        let slots = &self.slots;
        let slot = slots.used.get().trailing_ones();
        let space = if space == Space::NonSecure { mmu::NS } else { 0 };
        slots.descriptors[slot as usize].store(mmu::page(pa.0, mmu::DATA | space), Relaxed);
        slots.used.set(slots.used.get() | 1 << slot);
        mmu::publish();
        let address = slots.base | (u64::from(slot) * GRANULE);
        // SAFETY: `base` is not zero.
        unsafe { NonNull::new_unchecked(ptr::with_exposed_provenance_mut(address as usize)) }
    }

    /// # Safety
    ///
    /// `address` must come from this CPU's `map`, and be out of use.
    #[inline]
    pub(crate) unsafe fn unmap(&self, address: NonNull<Bytes>) {
        let page = address.as_ptr().expose_provenance() as u64 / GRANULE;
        let slot = page as usize % SLOTS;
        // SAFETY: the caller's promise. The store is in here so that the compiler keeps earlier
        // accesses to the slot ahead of it.
        unsafe {
            asm!(
                "str xzr, [{descriptor}]",
                "dsb nshst",
                "tlbi vale2, {page}",
                "dsb nsh",
                descriptor = in(reg) self.slots.descriptors[slot].as_ptr(),
                page = in(reg) page,
                options(nostack),
            );
        }
        self.slots.used.set(self.slots.used.get() & !(1 << slot));
    }
}
