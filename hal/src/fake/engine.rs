//! A memory-encryption engine that encrypts nothing, and notes its commands.

use std::cell::RefCell;
use std::sync::Mutex;

use redoubt_abi::Pa;

use super::Cpu;
use crate::engine::{Command, Engine, Key};

thread_local! {
    /// Each command of this thread's CPUs so far, with its first granule, its count and its key.
    pub static COMMANDS: RefCell<Vec<(Command, Pa, u64, Key)>> = const { RefCell::new(Vec::new()) };
}

/// What an attacker has done behind the engine.
#[derive(Default)]
pub struct Dram(Mutex<Vec<Pa>>);

impl Dram {
    /// Changes the granule at `pa`, so that the monitor's probes of it fail.
    pub fn tamper(&self, pa: Pa) {
        self.0.lock().expect("no other thread has panicked").push(pa);
    }
}

impl Engine {
    pub(crate) fn command(self, command: Command, base: Pa, count: u64, key: Key) {
        COMMANDS.with_borrow_mut(|all| all.push((command, base, count, key)));
    }
}

impl Cpu {
    /// The machine's memory-encryption engine, if it has one.
    pub fn engine(&self) -> Option<Engine> {
        self.machine.engine.get().map(|_| Engine(()))
    }

    pub(crate) unsafe fn can_read(&self, pa: Pa, _byte: *const u8) -> bool {
        let is_changed = |dram: &Dram| dram.0.lock().is_ok_and(|changed| changed.contains(&pa));
        !self.machine.engine.get().is_some_and(is_changed)
    }
}
