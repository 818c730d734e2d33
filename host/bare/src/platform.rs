//! The device tree, power, and what the bare host remembers over a reset.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use dtoolkit::fdt::{Fdt, FdtNode};
use redoubt_abi::psci;
use spin::Once;

use crate::arch::smc;
use crate::console;
use crate::memory::{read, write};

/// The start of the RAM that keeps its content over a reset.
pub const LASTING_RAM: u64 = 0x5f00_0000;
/// A word there that says "go on with the test whose name follows".
const RESUME: u64 = u64::from_le_bytes(*b"resume: ");
type Name = [u8; 256];

static DEVICE_TREE: Once<Fdt<'static>> = Once::new();
static COMMAND: Once<String> = Once::new();

/// # Safety
///
/// `device_tree` points at one, and nothing changes it.
pub unsafe fn init(device_tree: *const u8) {
    // SAFETY: the caller says so.
    DEVICE_TREE.call_once(|| unsafe { Fdt::from_raw(device_tree) }.unwrap());
}

/// The device tree that the firmware passed on.
pub fn device_tree() -> Fdt<'static> {
    *DEVICE_TREE.get().unwrap()
}

fn ranges(node: FdtNode<'static>) -> impl Iterator<Item = Range<u64>> {
    node.reg().unwrap().into_iter().flatten().map(|reg| {
        let start: u64 = reg.address().unwrap();
        start..start + reg.size::<u64>().unwrap()
    })
}

/// All RAM, the monitor's included.
pub fn ram() -> Range<u64> {
    ranges(*device_tree().memory().unwrap()).next().unwrap()
}

/// The RAM that the firmware keeps for itself.
pub fn reserved() -> Vec<Range<u64>> {
    device_tree().reserved_memory().into_iter().flatten().flat_map(|node| ranges(*node)).collect()
}

/// How many CPUs the machine has.
pub fn cpu_count() -> usize {
    device_tree().cpus().unwrap().cpus().count()
}

/// The name of the test to run, and the seed that may follow it.
pub fn test() -> (&'static str, u32) {
    let (name, seed) = command().split_once(' ').unwrap_or((command(), "1"));
    (name, seed.parse().unwrap_or_else(|_| panic!("the seed `{seed}` is not a 32-bit number")))
}

fn command() -> &'static str {
    COMMAND.call_once(|| {
        if was_reset() {
            let name: Name = read(LASTING_RAM + 8);
            name.into_iter().take_while(|&byte| byte != 0).map(char::from).collect()
        } else {
            console::read_line()
        }
    })
}

/// Whether this boot follows a [`reset`].
pub fn was_reset() -> bool {
    read::<u64>(LASTING_RAM) == RESUME
}

/// Resets the machine, which then runs the same test again.
pub fn reset() -> ! {
    let mut name: Name = [0; _];
    name[..command().len()].copy_from_slice(command().as_bytes());
    write(LASTING_RAM + 8, &name);
    write(LASTING_RAM, &RESUME);
    panic!("SYSTEM_RESET returned {:x?}", smc(psci::SYSTEM_RESET, []))
}

/// Ends QEMU.
pub fn power_off() -> ! {
    loop {
        smc(psci::SYSTEM_OFF, []);
    }
}
