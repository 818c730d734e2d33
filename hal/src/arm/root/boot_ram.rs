//! EL3's only view of RAM. It ends before any other code runs.

use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;
use core::{ptr, slice};

use redoubt_abi::Pa;

use crate::arm::bytes;
use crate::arm::mmu::{self, DATA, NS, NSE};
use crate::engine::{Engine, Key};
use crate::layout::{DEVICE_TREE, GRANULE, IMAGE_PART, MAX_RAM, RAM_BASE, RMM_CODE, RMM_STAGED};

const GIB: u64 = 1 << 30;
/// Added to a physical address, these give its place in the Non-secure and the Realm view.
const NORMAL_VIEW: u64 = 2 * MAX_RAM;
const REALM_VIEW: u64 = 4 * MAX_RAM;

/// RAM, mapped for the first CPU's boot.
pub struct BootRam(Option<Engine>);

impl BootRam {
    /// Maps RAM.
    ///
    /// # Panics
    ///
    /// If it has been mapped before.
    pub fn map(engine: Option<Engine>) -> Self {
        static ONCE: spin::Mutex<()> = spin::Mutex::new(());
        core::mem::forget(ONCE.try_lock().expect("RAM is mapped once"));
        mmu::map(RAM_BASE..RAM_BASE + GIB, NORMAL_VIEW, DATA | NS);
        mmu::map(RAM_BASE..RAM_BASE + MAX_RAM, REALM_VIEW, DATA | NSE | NS);
        Self(engine)
    }

    /// The memory that holds the device tree.
    pub fn device_tree(&mut self) -> &mut [u8] {
        let size = (DEVICE_TREE.end - DEVICE_TREE.start) as usize;
        // SAFETY: it is mapped while `self` is borrowed, and nothing else runs yet.
        unsafe { slice::from_raw_parts_mut(pointer(NORMAL_VIEW + DEVICE_TREE.start), size) }
    }

    /// Copies the RMM from where the first stage checked it to where it runs.
    pub fn load_rmm(&mut self, size: usize) {
        assert!(size <= IMAGE_PART as usize, "the RMM is too large");
        let (from, to) = (pointer(RMM_STAGED), pointer(REALM_VIEW + RMM_CODE));
        // SAFETY: both are mapped and apart, and no reference points to the RMM's memory.
        unsafe { ptr::copy_nonoverlapping(from, to, size) }
    }

    /// Wipes a granule of RAM that the Realm world had.
    pub(super) fn wipe(&mut self, granule: Pa) {
        if let Some(engine) = self.0 {
            // A write would stay in its cache, and reach the DRAM when the granule is the host's.
            engine.clear(granule, 1, Key::MONITOR);
            return engine.release(granule, 1);
        }
        // SAFETY: it is mapped, and `device_tree` is not borrowed.
        unsafe { bytes::wipe(REALM_VIEW + granule.0, GRANULE) }
    }
}

impl Drop for BootRam {
    fn drop(&mut self) {
        mmu::descriptors(NORMAL_VIEW, 1).iter().for_each(|descriptor| descriptor.store(0, Relaxed));
        // SAFETY: only the two views are gone, and nothing borrows them any more.
        unsafe { asm!("dsb ishst", "tlbi alle3", "dsb nsh", "isb", options(nostack)) }
    }
}

fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}
