//! The normal world's PL011.

use alloc::string::String;
use core::fmt::{self, Write};

use spin::mutex::SpinMutex;

use crate::arch::wait_until;
use crate::memory::{read32, write32};

/// Where the UART is.
pub const BASE: u64 = 0x0900_0000;
const DATA: u64 = BASE;
const FLAGS: u64 = BASE + 0x18;
const CONTROL: u64 = BASE + 0x30;
const RECEIVER_EMPTY: u32 = 1 << 4;
const TRANSMITTER_FULL: u32 = 1 << 5;
const ENABLE_BOTH_WAYS: u32 = 0x301;

const MAX_LINE: usize = 200;

macro_rules! println {
    ($($argument:tt)*) => { $crate::console::write_line(format_args!($($argument)*)) };
}

struct Uart;

impl Write for Uart {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            wait_until(|| read32(FLAGS) & TRANSMITTER_FULL == 0);
            write32(DATA, byte.into());
        }
        Ok(())
    }
}

/// Leaves the FIFO as it is: QEMU would drop what it has received.
pub fn init() {
    write32(CONTROL, ENABLE_BOTH_WAYS);
}

/// Writes a line, unmixed with those of other CPUs.
pub fn write_line(line: fmt::Arguments) {
    static UART: SpinMutex<Uart> = SpinMutex::new(Uart);
    // The UART itself never fails.
    _ = writeln!(UART.lock(), "{line}");
}

/// Reads a line, without its end.
pub fn read_line() -> String {
    let mut line = String::new();
    loop {
        wait_until(|| read32(FLAGS) & RECEIVER_EMPTY == 0);
        match read32(DATA) as u8 {
            b'\n' | b'\r' => return line,
            byte => line.push(byte.into()),
        }
        assert!(line.len() <= MAX_LINE, "a line has at most {MAX_LINE} bytes");
    }
}
