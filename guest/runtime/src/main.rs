//! The runtime of encrypted programs: the only code in their realm that is measured.
//!
//! It gets the session's key from the monitor, decrypts the package, runs the program at EL0 and
//! serves its system calls. The host sees ciphertext go in and out, and nothing else.
//!
//! The provider trusts it too, for the bill. So it is as wary of the program as of the host.

#![no_std]
#![no_main]

mod calls;
mod cpu;
mod crypto;
mod host;
mod memory;
mod monitor;
mod package;
mod process;
mod results;

use redoubt_program::mailbox::Refusal;

use self::memory::Frames;
use self::process::Process;
use self::results::Results;

/// Called by `entry.s`. The size of RAM is in the measured registers.
extern "C" fn main(ram_size: u64) -> ! {
    cpu::start_counting();
    // SAFETY: this runs once, and the realm has that much RAM.
    let frames = unsafe { Frames::new(ram_size) };
    let (header, cargo, space) = package::open(frames).unwrap_or_else(|why| host::refuse(why));

    let results = Results::begin(&header, &cargo.manifest.results_secret);
    let mut process = Process::new(&cargo, space, results);
    let ending = process.run();
    process.results.finish(ending);
    monitor::power_off()
}

/// The message could hold the program's data, so the host gets none.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    crash()
}

extern "C" fn crash() -> ! {
    host::refuse(Refusal::Crashed)
}
