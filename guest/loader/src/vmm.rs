//! The loader's side of [`redoubt_abi::loader`]. Each function costs one exit.

use redoubt_abi::call::Status;
use redoubt_abi::esm::MAX_MESSAGE_SIZE;
use redoubt_abi::loader::{MAILBOX, OUTCOME, TPM_BUFFER, TPM_COMMAND, UNPROTECTED_BIT};

/// A TPM command or response, in the aligned words that memory needs while the MMU is off.
pub type Message = [u64; MAX_MESSAGE_SIZE / 8];

/// Replaces the command in `message` with the host's response, and returns the size of that.
pub fn ask_tpm(message: &mut Message, command_size: u64) -> u64 {
    let shared = (TPM_BUFFER | UNPROTECTED_BIT) as *mut u64;
    for (index, word) in message.iter().enumerate() {
        // SAFETY: the shared view of a granule holds a message, and nothing of Rust's.
        unsafe { shared.add(index).write_volatile(*word) };
    }
    write_register(TPM_COMMAND, command_size);
    for (index, word) in message.iter_mut().enumerate() {
        // SAFETY: as above. Any value is a word.
        *word = unsafe { shared.add(index).read_volatile() };
    }
    // A response has its own size after its two-byte tag.
    let [_, _, size @ .., _, _] = message[0].to_le_bytes();
    u64::from(u32::from_be_bytes(size)).min(MAX_MESSAGE_SIZE as u64)
}

/// Tells the VMM how ESM ended.
pub fn report(outcome: Status) {
    write_register(OUTCOME, outcome.0);
}

fn write_register(offset: u64, value: u64) {
    let register = (MAILBOX | UNPROTECTED_BIT | offset) as *mut u64;
    // SAFETY: this is a device's register, and the device writes only to shared memory. A plain
    // `STR` has a syndrome, from which the host can emulate it.
    unsafe { core::arch::asm!("str {}, [{}]", in(reg) value, in(reg) register) };
}
