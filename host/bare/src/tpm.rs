//! The host's way to the TPM.

pub mod sealing;

use alloc::vec::Vec;
use core::ptr;

use crate::arch::wait_until;
use crate::memory::{read32, write32};

/// Locality 0.
pub const BASE: u64 = 0x0c00_0000;

pub const ACCESS: u64 = 0x00;
pub const REQUEST_USE: u32 = 1 << 1;

pub const STATUS: u64 = 0x18;
pub const DATA_AVAILABLE: u32 = 1 << 4;
pub const GO: u32 = 1 << 5;
pub const COMMAND_READY: u32 = 1 << 6;

pub const FIFO: u64 = 0x24;

const RETRY: u32 = 0x922;

/// Sends a command that must succeed, and returns the response.
fn exchange(command: &[u8]) -> Vec<u8> {
    let fifo = (BASE + FIFO) as *mut u8;
    write32(BASE + STATUS, COMMAND_READY);
    // SAFETY: this is a register of the TPM, which touches no memory.
    command.iter().for_each(|&byte| unsafe { ptr::write_volatile(fifo, byte) });
    write32(BASE + STATUS, GO);
    wait_until(|| read32(BASE + STATUS) & DATA_AVAILABLE != 0);

    // SAFETY: as above.
    let mut bytes = core::iter::repeat_with(|| unsafe { ptr::read_volatile(fifo) });
    let mut response: Vec<u8> = bytes.by_ref().take(10).collect();
    response.extend(bytes.take(word_at(&response, 2) as usize - 10));
    match word_at(&response, 6) {
        0 => response,
        RETRY => exchange(command),
        code => panic!("the TPM answered {code:#x}"),
    }
}

fn word_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes(*bytes[offset..].first_chunk().unwrap())
}
