//! The root of trust's records and slots, which last over power cuts and cannot be rolled back.

use core::marker::PhantomData;
use core::ptr::NonNull;

use super::device;
use super::root_of_trust::{STATUS_WRITE_FAILED, register};
use crate::layout::ROOT_OF_TRUST;

const COMMAND_COMMIT: u32 = 2;
const COMMAND_COMMIT_SLOT: u32 = 4;

/// The records and the slots, as words.
pub struct Records(());

impl Records {
    /// This is for EL3, on a machine that has a root of trust.
    pub fn open() -> Self {
        Self(())
    }

    /// What was committed last.
    pub fn read(&self) -> [u32; 16] {
        read_words(register::RECORDS)
    }

    /// Replaces them all in one step. False if that may not have been stored.
    pub fn commit(&mut self, words: [u32; 16]) -> bool {
        commit(words, COMMAND_COMMIT)
    }

    /// One of the slots, if the device has so many.
    pub fn slot(&mut self, index: u64) -> Option<Slot<'_>> {
        let [count] = read_words(register::SLOTS);
        let index = u32::try_from(index).ok().filter(|&index| index < count)?;
        // SAFETY: EL3 has mapped the device, and this register changes no memory.
        unsafe { word(register::INDEX).write_volatile(index) }
        Some(Slot(PhantomData))
    }
}

/// The slot that the device has selected.
pub struct Slot<'a>(PhantomData<&'a mut Records>);

impl Slot<'_> {
    /// What was committed to it last, or else zeros.
    pub fn read(&self) -> [u32; 16] {
        read_words(register::SLOT)
    }

    /// Replaces it in one step. False if that may not have been stored.
    pub fn commit(self, words: [u32; 16]) -> bool {
        commit(words, COMMAND_COMMIT_SLOT)
    }
}

fn read_words<const N: usize>(offset: usize) -> [u32; N] {
    // SAFETY: EL3 has mapped the device, and reading has no side effect.
    core::array::from_fn(|index| unsafe { word(offset + 4 * index).read_volatile() })
}

fn commit(words: [u32; 16], command: u32) -> bool {
    // SAFETY: EL3 has mapped the device, and these registers change no memory.
    unsafe {
        for (index, value) in words.into_iter().enumerate() {
            word(register::STAGED + 4 * index).write_volatile(value);
        }
        word(register::COMMAND).write_volatile(command);
        word(register::STATUS).read_volatile() & STATUS_WRITE_FAILED == 0
    }
}

fn word(offset: usize) -> NonNull<u32> {
    device(ROOT_OF_TRUST.start + offset as u64..ROOT_OF_TRUST.end)
}
