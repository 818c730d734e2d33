//! Turning the machine off and resetting it, through two lines of a PL061.

use super::{device, wait_for_interrupt};
use crate::layout::POWER_GPIO;

/// Ends QEMU with status 0.
pub fn off() -> ! {
    raise(0)
}

/// Resets every CPU and device. RAM keeps its content.
pub fn reset() -> ! {
    raise(1)
}

fn raise(line: u32) -> ! {
    const DIRECTION: usize = 0x400 / 4;
    let bit = 1_u32 << line;
    let registers = device::<u32>(POWER_GPIO);
    // SAFETY: both are registers of the PL061. The data register's address is a mask of its lines.
    unsafe {
        registers.add(DIRECTION).write_volatile(bit);
        registers.add(bit as usize).write_volatile(bit);
    }
    loop {
        wait_for_interrupt();
    }
}
