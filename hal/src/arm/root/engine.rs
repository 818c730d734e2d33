//! Finding the memory-encryption engine.

use super::device;
use super::root_of_trust::probe;
use crate::engine::Engine;
use crate::layout::ENGINE;

const MAGIC: u32 = u32::from_le_bytes(*b"MEE1");

/// The engine, if this machine has one. This is for EL3's boot.
pub fn find_engine() -> Option<Engine> {
    // SAFETY: nothing else is ever at this address, and the first register has no side effect.
    (unsafe { probe(device(ENGINE)) } == MAGIC).then_some(Engine(()))
}
