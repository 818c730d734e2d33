//! The RMM's image. Each CPU takes the host's calls from EL3, and has `redoubt-core` answer them.

#![no_std]
#![no_main]

use core::panic::PanicInfo;

use redoubt_abi::call::{Registers, Words};
use redoubt_abi::el3::Client;
use redoubt_core::{Rmm, Shared};
use redoubt_hal::Cpu;
use redoubt_hal::layout::{self, Ram};
use redoubt_hal::realm::El3;

redoubt_hal::entry!(main, code = layout::RMM_CODE, data = layout::RMM_DATA);

fn main(ram_size: u64) -> ! {
    static SHARED: Shared = Shared::new();

    let cpu = Cpu::init(Ram { size: ram_size });
    let mut rmm = Rmm { cpu: &cpu, shared: &SHARED };
    let mut registers = Registers::default();
    loop {
        El3.next_call(Words::read(&registers)).results.write(&mut registers);
        rmm.serve(&mut registers);
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    redoubt_hal::realm::halt(info)
}
