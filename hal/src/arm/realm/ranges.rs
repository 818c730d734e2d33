//! What happens to a range of granules when it changes hands, with one TLB invalidation for each
//! step: it moves between address spaces, and it is wiped.

use core::arch::asm;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::{ptr, slice};

use redoubt_abi::el3::Client;
use redoubt_abi::ultra::MAX_RANGE;

use super::{Cpu, El3};
use crate::arm::{bytes, mmu};
use crate::granule::RangeLock;
use crate::layout::{GRANULE, MAX_CPUS};

/// The first CPU's window. The others follow it.
const BASE: u64 = 1 << 38 | 1 << 21;

#[repr(align(4096))]
struct Table([AtomicU64; MAX_RANGE as usize]);

/// Where a CPU maps a range while it wipes or measures it. At all other times nothing is mapped there.
pub struct Window {
    base: u64,
    table: &'static Table,
}

impl Window {
    pub fn of_cpu(index: usize) -> Self {
        static TABLES: [Table; MAX_CPUS] =
            [const { Table([const { AtomicU64::new(0) }; _]) }; MAX_CPUS];
        const TABLE: u64 = 0b11;
        let (base, table) = (BASE + index as u64 * MAX_RANGE * GRANULE, &TABLES[index]);
        mmu::descriptors(base, 2)[0].store(ptr::from_ref(table) as u64 | TABLE, Relaxed);
        Self { base, table }
    }

    /// Makes this CPU forget the first `count` pages.
    #[inline]
    fn invalidate(&self, count: u64) {
        /// Up to here, a page at a time is cheaper.
        const FEW: u64 = 8;
        /// A range of 4 KiB pages, counted in units of 64 from bit 39 on.
        const IN_UNITS_OF_64: u64 = 1 << 46 | 1 << 44;
        let first = self.base / GRANULE;
        // SAFETY: forgetting a translation is always sound.
        unsafe {
            asm!("dsb nshst", options(nostack));
            if count <= FEW {
                for page in first..first + count {
                    asm!("tlbi vale2, {}", in(reg) page, options(nostack));
                }
            } else {
                let range = IN_UNITS_OF_64 | ((count - 1) / 64) << 39 | first;
                asm!(".arch_extension tlb-rmi", "tlbi rvale2, {}", in(reg) range, options(nostack));
            }
            asm!("dsb nsh", options(nostack));
        }
    }
}

impl Cpu {
    /// Moves granules to the Realm physical address space, as far as they are the normal world's.
    /// Returns how many. They must lie within one 2 MiB block.
    #[inline]
    pub fn claim(&self, granules: &RangeLock) -> u64 {
        El3.claim_granules(granules.base(), granules.count()).results
    }

    /// Moves claimed granules of one 2 MiB block back to the Non-secure physical address space.
    #[inline]
    pub fn release(&self, granules: &RangeLock) {
        if let Some(engine) = self.engine() {
            engine.release(granules.base(), granules.count());
        }
        let moved = El3.release_granules(granules.base(), granules.count()).results;
        assert!(moved == granules.count(), "the granules were claimed");
    }

    #[inline(always)]
    pub(crate) fn wipe_range(&self, granules: &RangeLock) {
        // SAFETY: the granules are mapped there. They are locked, so no reference points to them.
        self.in_window(granules, |address, size| unsafe { bytes::wipe(address, size) });
    }

    /// Lets `work` use the granules as one run of bytes.
    ///
    /// # Safety
    ///
    /// `work` must not use another range, as that would need the same window.
    pub(crate) unsafe fn with_content<R>(
        &self,
        granules: &RangeLock,
        work: impl FnOnce(&mut [u8]) -> R,
    ) -> R {
        self.in_window(granules, |address, size| {
            let start = ptr::with_exposed_provenance_mut(address as usize);
            // SAFETY: as in `wipe_range`, and they stay mapped by the caller's promise.
            let result = work(unsafe { slice::from_raw_parts_mut(start, size as usize) });
            mmu::publish();
            result
        })
    }

    /// Maps the granules while `work` runs, and tells it their address and size.
    #[inline(always)]
    fn in_window<R>(&self, granules: &RangeLock, work: impl FnOnce(u64, u64) -> R) -> R {
        let (window, count) = (&self.window, granules.count());
        let descriptors = &window.table.0[..count as usize];
        for (descriptor, index) in descriptors.iter().zip(0..count) {
            descriptor.store(mmu::page(granules.base().0 + index * GRANULE, mmu::DATA), Relaxed);
        }
        mmu::publish();
        let result = work(window.base, count * GRANULE);
        descriptors.iter().for_each(|descriptor| descriptor.store(0, Relaxed));
        window.invalidate(count);
        result
    }
}
