//! The root of trust's trace port, which no other world reaches. QEMU writes what it gets to a file.

use core::ptr::NonNull;

use super::device;
use crate::layout::ROOT_OF_TRUST;

/// Offsets in bytes.
const COMMAND: usize = 0x008;
const TRACE: usize = 0x010;
const COMMAND_SEND: u32 = 3;

/// The port.
pub struct TracePort(());

impl TracePort {
    /// This is for EL3, on a machine that has a root of trust.
    pub fn open() -> Self {
        Self(())
    }

    /// The generic counter, in nanoseconds.
    pub fn now(&self) -> u64 {
        let (ticks, frequency) = (read_sysreg!(cntpct_el0), read_sysreg!(cntfrq_el0));
        (u128::from(ticks) * 1_000_000_000 / u128::from(frequency)) as u64
    }

    /// Sends whole 32-bit words, up to 64. They are in the file when this returns.
    pub fn send(&mut self, bytes: &[u8]) {
        let registers: NonNull<u32> = device(ROOT_OF_TRUST);
        // SAFETY: EL3 has mapped the device, and these two registers change no memory.
        let write = |offset, value| unsafe { registers.byte_add(offset).write_volatile(value) };
        bytes.as_chunks().0.iter().for_each(|&word| write(TRACE, u32::from_le_bytes(word)));
        write(COMMAND, COMMAND_SEND);
    }
}
