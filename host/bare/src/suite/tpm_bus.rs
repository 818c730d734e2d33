//! What the firmware leaves in the TPM's interface. These tests get a machine with a TPM.

use crate::arch::wait_until;
use crate::memory::{read32, write32};
use crate::tpm::{self, ACCESS, COMMAND_READY, DATA_AVAILABLE, FIFO, GO, REQUEST_USE, STATUS};

const LOCALITY_SIZE: u64 = 0x1000;
/// In `ACCESS`.
const GIVE_UP: u32 = 1 << 5;
/// In `STATUS`.
const RESPONSE_RETRY: u32 = 1 << 1;

/// A whole command of 12 bytes that the TPM does not know, in the FIFO's little-endian words.
const SHORT_COMMAND: [u32; 3] = [0x0180, 0x0c00, 0];
/// The start of a command of 4096 bytes.
const LONG_HEADER: [u32; 2] = [0x0180, 0x0010];

fn at_locality<R>(locality: u64, work: impl FnOnce(u64) -> R) -> R {
    let base = tpm::BASE + locality * LOCALITY_SIZE;
    write32(base + ACCESS, REQUEST_USE);
    let result = work(base);
    write32(base + ACCESS, GIVE_UP);
    result
}

fn begin_command(base: u64, words: &[u32]) {
    write32(base + STATUS, COMMAND_READY);
    words.iter().for_each(|&word| write32(base + FIFO, word));
}

/// All localities share one buffer. So a header from one makes a response of another seem longer.
fn stale_words() -> [u32; 128] {
    at_locality(0, |base| {
        begin_command(base, &SHORT_COMMAND);
        write32(base + STATUS, GO);
        wait_until(|| read32(base + STATUS) & DATA_AVAILABLE != 0);
    });
    at_locality(1, |base| begin_command(base, &LONG_HEADER));
    at_locality(0, |base| {
        write32(base + STATUS, RESPONSE_RETRY);
        SHORT_COMMAND.iter().for_each(|_| _ = read32(base + FIFO));
        core::array::from_fn(|_| read32(base + FIFO))
    })
}

pub fn the_host_finds_no_password_in_the_tpms_buffer() {
    assert_eq!(stale_words(), [0; 128]);

    // The control: what an earlier command held is there to be found.
    const MARKER: u32 = 0x5ec2_e75e;
    at_locality(0, |base| {
        begin_command(base, &LONG_HEADER);
        (0..16).for_each(|_| write32(base + FIFO, MARKER));
        write32(base + STATUS, COMMAND_READY);
    });
    assert!(stale_words().contains(&MARKER));
}
