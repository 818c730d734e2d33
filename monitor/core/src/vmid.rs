//! Which VMIDs are taken. Two realms with one VMID would share TLB entries, and so memory.

use core::sync::atomic::{AtomicU64, Ordering};

const WORDS: usize = (u16::MAX as usize + 1) / 64;

/// A bit for each VMID.
pub struct Vmids(pub(crate) [AtomicU64; WORDS]);

impl Vmids {
    /// All are free.
    pub const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; WORDS])
    }

    /// Takes `vmid`. False if it is taken already.
    pub(crate) fn take(&self, vmid: u16) -> bool {
        let (word, bit) = self.place(vmid);
        word.fetch_or(bit, Ordering::Acquire) & bit == 0
    }

    pub(crate) fn free(&self, vmid: u16) {
        let (word, bit) = self.place(vmid);
        word.fetch_and(!bit, Ordering::Release);
    }

    fn place(&self, vmid: u16) -> (&AtomicU64, u64) {
        (&self.0[usize::from(vmid / 64)], 1 << (vmid % 64))
    }
}

impl Default for Vmids {
    fn default() -> Self {
        Self::new()
    }
}
