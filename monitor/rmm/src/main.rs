//! The RMM's image. Each CPU takes the host's calls from EL3, and has `redoubt-core` answer them.

#![no_std]
#![no_main]

use core::fmt::{self, Write};
use core::panic::PanicInfo;

use redoubt_abi::call::{Registers, Words};
use redoubt_abi::el3::Client;
use redoubt_core::{Rmm, Vmids};
use redoubt_hal::Cpu;
use redoubt_hal::layout::{self, Ram};
use redoubt_hal::realm::El3;

redoubt_hal::entry!(main, code = layout::RMM_CODE, data = layout::RMM_DATA);

fn main(ram_size: u64) -> ! {
    static VMIDS: Vmids = Vmids::new();

    let cpu = Cpu::init(Ram { size: ram_size });
    let mut rmm = Rmm { cpu: &cpu, vmids: &VMIDS };
    let mut registers = Registers::default();
    loop {
        El3.next_call(Words::read(&registers)).results.write(&mut registers);
        rmm.serve(&mut registers);
    }
}

/// The monitor's UART, through EL3.
struct Log;

impl Write for Log {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().try_for_each(|byte| El3.log(byte.into()).ok().map_err(|_| fmt::Error))
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    let _ = writeln!(Log, "{}", redoubt_hal::PanicLine(info));
    loop {
        let _ = El3.power_off();
    }
}
