//! The memory-encryption engine, which keeps the Realm world's granules as ciphertext in DRAM.
//!
//! Each granule has one of its keys, whoever uses it. So a borrower of a grant needs no key of the
//! lender's. Only the monitor reaches the registers.

use redoubt_abi::Pa;

/// The number of a key. The key itself never leaves the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(u32);

impl Key {
    /// That of every granule but a realm's memory. If one is tampered with, the machine halts.
    pub const MONITOR: Self = Self(0);

    /// That of a realm's memory. If a granule is tampered with, each use of it takes a fault.
    #[inline]
    pub const fn of_realm(vmid: u16) -> Self {
        Self(vmid as u32 + 1)
    }
}

/// A command's register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is a method of `Engine`")]
pub enum Command {
    Select = 0x08,
    Clear = 0x10,
    Release = 0x18,
    Forget = 0x20,
}

/// The proof that the machine has an engine, and that it is mapped.
#[derive(Clone, Copy)]
pub struct Engine(pub(crate) ());

impl Engine {
    /// Gives locked granules `key`. They keep their content.
    #[inline(always)]
    pub(crate) fn select(self, base: Pa, count: u64, key: Key) {
        self.command(Command::Select, base, count, key);
    }

    /// Gives locked granules `key`, and makes them zeros, even if they have been tampered with.
    #[inline(always)]
    pub(crate) fn clear(self, base: Pa, count: u64, key: Key) {
        self.command(Command::Clear, base, count, key);
    }

    /// Leaves wiped granules to the normal world. Their TLB entries must be invalidated next.
    #[inline(always)]
    pub(crate) fn release(self, base: Pa, count: u64) {
        self.command(Command::Release, base, count, Key::MONITOR);
    }

    /// Destroys a key that no granule has any more. Its next user gets a new one.
    pub fn forget(self, key: Key) {
        self.command(Command::Forget, Pa(0), 0, key);
    }

    /// As a call, it would make its callers save registers on machines without an engine too.
    #[cfg(target_os = "none")]
    #[inline(always)]
    fn command(self, command: Command, base: Pa, count: u64, key: Key) {
        use core::sync::atomic::{Ordering::SeqCst, fence};

        use crate::layout::{ENGINE, GRANULE};
        core::hint::cold_path();
        let register = core::ptr::with_exposed_provenance_mut::<u64>(ENGINE.start as usize);
        let value = (base.0 / GRANULE) << 32 | count << 20 | u64::from(key.0);
        fence(SeqCst);
        // SAFETY: the register is mapped, and no reference is in use to a granule that changes.
        unsafe { register.byte_add(command as usize).write_volatile(value) }
        fence(SeqCst);
    }
}
