//! The bare host: a small hypervisor that tests the monitor with tiny realms.
//!
//! It reads a test's name from the UART, runs the test, prints `PASS` or `FAIL`, and powers the
//! machine off. It needs nothing but the platform contract. The MMU stays off, here and in realms.

#![no_std]
#![no_main]

extern crate alloc;

#[macro_use]
mod arch;
#[macro_use]
mod console;
#[macro_use]
mod fault;

mod check;
mod cpus;
mod devices;
mod gic;
mod guest;
mod memory;
mod pal;
mod platform;
mod puppet;
mod random;
mod realm;
mod rec;
mod suite;
mod teardown;
mod tpm;

use core::panic::PanicInfo;

core::arch::global_asm!(
    include_str!("start.s"),
    main = sym main,
    secondary = sym cpus::secondary,
    max_cpus = const cpus::MAX_CPUS,
    serve = sym guest::serve,
    max_recs = const guest::MAX_RECS,
    rec_stack_shift = const guest::STACK_SLOT.ilog2(),
    unexpected = sym fault::unexpected,
    expected = const fault::EXPECTED,
);

extern "C" fn main(device_tree: *const u8) -> ! {
    console::init();
    memory::init();
    // SAFETY: the platform contract puts a device tree in X0.
    unsafe { platform::init(device_tree) };
    let (name, _) = platform::test();
    let test = suite::TESTS.iter().find(|test| test.0 == name);
    test.unwrap_or_else(|| panic!("there is no test `{name}`")).1();
    println!("PASS {name}");
    platform::power_off()
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    if arch::in_realm() {
        guest::report(info)
    }
    println!("FAIL on CPU {}: {info}", arch::cpu());
    platform::power_off()
}
