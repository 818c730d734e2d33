//! Lets a test decide how CPUs interleave. The granule locks use this in place of the real atomics.

use std::cell::Cell;
use std::sync::atomic::{self, Ordering};

/// What a CPU is doing with the granule locks.
#[derive(Clone, Copy)]
pub enum Event {
    /// It is about to try one, or to change one that it holds.
    Touches,
    /// It has found one held, and can do nothing until another CPU changes one.
    Spins,
    /// It has changed one that it held.
    Changed,
}

thread_local! {
    /// Hears of each event on this thread, and may run other CPUs before it returns.
    pub static SCHEDULER: Cell<fn(Event)> = const { Cell::new(|_| ()) };
}

pub(crate) fn spin_loop() {
    SCHEDULER.get()(Event::Spins);
    std::hint::spin_loop();
}

#[derive(Default)]
pub(crate) struct AtomicU8(atomic::AtomicU8);

impl AtomicU8 {
    pub fn compare_exchange(
        &self,
        old: u8,
        new: u8,
        hit: Ordering,
        miss: Ordering,
    ) -> Result<u8, u8> {
        SCHEDULER.get()(Event::Touches);
        self.0.compare_exchange(old, new, hit, miss)
    }

    /// Only a lock's holder loads it, so no other CPU can make a difference to this.
    pub fn load(&self, order: Ordering) -> u8 {
        self.0.load(order)
    }

    pub fn store(&self, value: u8, order: Ordering) {
        SCHEDULER.get()(Event::Touches);
        self.0.store(value, order);
        SCHEDULER.get()(Event::Changed);
    }
}
