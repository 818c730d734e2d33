//! The TPM's FIFO interface (TIS), at locality 0. It needs neither the MMU nor interrupts.
//!
//! The host shares the TPM, so this is only for the time before the normal world runs.

use core::hint::spin_loop;
use core::iter::repeat_n;

use super::device;
use super::root_of_trust::probe;
use crate::layout::TPM;

const ACCESS: usize = 0x00;
const REQUEST_USE: u8 = 1 << 1;
/// Writing it gives the locality up.
const ACTIVE: u8 = 1 << 5;

const STATUS: usize = 0x18;
const EXPECT: u8 = 1 << 3;
const DATA_AVAILABLE: u8 = 1 << 4;
const GO: u8 = 1 << 5;
const COMMAND_READY: u8 = 1 << 6;

/// In both `ACCESS` and `STATUS`: the other bits can be believed.
const VALID: u8 = 1 << 7;

const FIFO: usize = 0x24;

/// A software TPM on a busy computer can take seconds to write its state.
const PATIENCE_IN_SECONDS: u64 = 60;

/// Sends a command, and returns the length of its response. An error completes the sentence
/// "the TPM ...".
pub fn exchange(command: &[u8], response: &mut [u8]) -> Result<usize, &'static str> {
    // SAFETY: reading `ACCESS` has no side effect.
    if unsafe { probe(device(TPM)) } == 0 {
        return Err("is missing");
    }
    write(ACCESS, REQUEST_USE);
    wait_for(ACCESS, VALID | ACTIVE).ok_or("does not grant locality 0")?;
    let result = send(command).and_then(|()| receive(response));
    scrub(command.len().max(result.unwrap_or(0)));
    write(ACCESS, ACTIVE);
    result
}

/// Overwrites `length` bytes of an exchange, which may have held passwords. QEMU keeps it in a buffer
/// that the host can read. So this starts a command that is longer still, and then abandons it.
fn scrub(length: usize) {
    const HEADER: [u8; 6] = [0, 0, 0, 0, 0x10, 0];
    write(STATUS, COMMAND_READY);
    HEADER.into_iter().chain(repeat_n(0, length)).for_each(|byte| write(FIFO, byte));
    write(STATUS, COMMAND_READY);
}

/// QEMU's FIFO takes a whole command without a pause, so the burst count is not read.
fn send(command: &[u8]) -> Result<(), &'static str> {
    write(STATUS, COMMAND_READY);
    wait_for(STATUS, COMMAND_READY).ok_or("does not get ready")?;
    command.iter().for_each(|&byte| write(FIFO, byte));
    wait_for(STATUS, VALID)
        .filter(|status| status & EXPECT == 0)
        .ok_or("lost part of a command")?;
    write(STATUS, GO);
    Ok(())
}

fn receive(response: &mut [u8]) -> Result<usize, &'static str> {
    wait_for(STATUS, VALID | DATA_AVAILABLE).ok_or("does not answer")?;
    let mut length = 0;
    while wait_for(STATUS, VALID).ok_or("stopped answering")? & DATA_AVAILABLE != 0 {
        *response.get_mut(length).ok_or("sent too long a response")? = read(FIFO);
        length += 1;
    }
    Ok(length)
}

/// The register's value, once it has all of `bits`.
fn wait_for(register: usize, bits: u8) -> Option<u8> {
    let deadline = read_sysreg!(cntpct_el0) + PATIENCE_IN_SECONDS * read_sysreg!(cntfrq_el0);
    loop {
        // The clock comes first, so that a machine that was paused still gets one more look.
        let is_late = read_sysreg!(cntpct_el0) > deadline;
        let value = read(register);
        if value & bits == bits {
            return Some(value);
        }
        if is_late {
            return None;
        }
        spin_loop();
    }
}

fn read(register: usize) -> u8 {
    // SAFETY: this is one of the TPM's registers, and the TPM touches no memory.
    unsafe { device::<u8>(TPM).add(register).read_volatile() }
}

fn write(register: usize, value: u8) {
    // SAFETY: as in `read`.
    unsafe { device::<u8>(TPM).add(register).write_volatile(value) }
}
