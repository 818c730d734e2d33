//! The monitor's log.

use core::fmt;

use arm_pl011_uart::{Uart, UniqueMmioPointer};
use spin::Mutex;

use super::device;
use crate::layout::UART;

/// Writes a byte. QEMU's UART needs no set-up.
pub fn write(byte: u8) {
    static IN_USE: Mutex<()> = Mutex::new(());
    let _in_use = IN_USE.lock();
    // SAFETY: the UART is mapped there, and the lock makes this the only pointer to it.
    let mut uart = Uart::new(unsafe { UniqueMmioPointer::new(device(UART)) });
    while uart.is_tx_fifo_full() {}
    uart.write_word(byte);
}

/// The log, for `write!`.
pub struct Log;

impl fmt::Write for Log {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(write);
        Ok(())
    }
}
