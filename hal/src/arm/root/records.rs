//! The root of trust's records, which last over power cuts and which nothing can roll back.

use core::ptr::NonNull;

use super::device;
use super::root_of_trust::{STATUS_WRITE_FAILED, register};
use crate::layout::ROOT_OF_TRUST;

const COMMAND_COMMIT: u32 = 2;

/// The records, as words.
pub struct Records(());

impl Records {
    /// This is for EL3, on a machine that has a root of trust.
    pub fn open() -> Self {
        Self(())
    }

    /// What was committed last.
    pub fn read(&self) -> [u32; 16] {
        // SAFETY: EL3 has mapped the device, and reading has no side effect.
        core::array::from_fn(|index| unsafe { word(register::RECORDS + 4 * index).read_volatile() })
    }

    /// Replaces them all in one step. False if that may not have been stored.
    pub fn commit(&mut self, words: [u32; 16]) -> bool {
        // SAFETY: EL3 has mapped the device, and these registers change no memory.
        unsafe {
            for (index, value) in words.into_iter().enumerate() {
                word(register::STAGED + 4 * index).write_volatile(value);
            }
            word(register::COMMAND).write_volatile(COMMAND_COMMIT);
            word(register::STATUS).read_volatile() & STATUS_WRITE_FAILED == 0
        }
    }
}

fn word(offset: usize) -> NonNull<u32> {
    device(ROOT_OF_TRUST.start + offset as u64..ROOT_OF_TRUST.end)
}
