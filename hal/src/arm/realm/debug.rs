//! Swapping the breakpoints, the watchpoints and the locks that hold them back.

use crate::vcpu::{Capabilities, Comparator, Debug, Options};

const ARMED: u64 = Debug::STEP | Debug::MONITOR;

/// What the hardware held before a realm's values went in.
pub struct HostDebug {
    registers: Debug,
    double_lock: u64,
}

/// `MDSCR_EL1` for a realm. Its OS lock acts through this, so that the host's lock can stay.
#[inline]
pub const fn mdscr(realm: &Debug) -> u64 {
    if realm.os_lock == 0 { realm.mdscr } else { realm.mdscr & !ARMED }
}

/// Whether a realm can take debug exceptions. If not, the host's comparators stay, and do nothing.
#[inline]
pub const fn is_armed(realm: &Debug) -> bool {
    mdscr(realm) & ARMED != 0
}

pub fn save_host(cpu: &Capabilities) -> HostDebug {
    let mut registers = Debug { os_lock: read_sysreg!(oslsr_el1) >> 1 & 1, ..Debug::default() };
    macro_rules! save {
        ($n:literal, $field:ident, $value:ident, $control:ident) => {
            registers.$field[$n] = Comparator {
                value: read_sysreg!([$value $n _el1]),
                control: read_sysreg!([$control $n _el1]),
            }
        };
    }
    each_below!(cpu.breakpoints, save(breakpoints, dbgbvr, dbgbcr));
    each_below!(cpu.watchpoints, save(watchpoints, dbgwvr, dbgwcr));
    HostDebug { registers, double_lock: read_sysreg!(osdlr_el1) }
}

pub fn load_host(cpu: &Capabilities, host: &HostDebug) {
    load(cpu, &host.registers, host.double_lock);
}

/// Only a CPU's last breakpoints can match a context. So a realm gets the last ones, and the links
/// between its comparators move up with them.
pub fn load_realm(cpu: &Capabilities, options: &Options, realm: &Debug) {
    const LINK: u64 = 0xf << 16;
    let shift = cpu.breakpoints - options.breakpoints;
    let mut moved = realm.clone();
    moved.breakpoints.rotate_right(shift.into());
    for Comparator { control, .. } in moved.breakpoints.iter_mut().chain(&mut moved.watchpoints) {
        *control = *control & !LINK | ((*control & LINK) + (u64::from(shift) << 16)) & LINK;
    }
    load(cpu, &moved, 0);
}

fn load(cpu: &Capabilities, registers: &Debug, double_lock: u64) {
    macro_rules! load {
        ($n:literal, $field:ident, $value:ident, $control:ident) => {
            write_sysreg!([$value $n _el1], registers.$field[$n].value);
            write_sysreg!([$control $n _el1], registers.$field[$n].control);
        };
    }
    // SAFETY: the RMM runs with debug exceptions masked.
    unsafe {
        each_below!(cpu.breakpoints, load(breakpoints, dbgbvr, dbgbcr));
        each_below!(cpu.watchpoints, load(watchpoints, dbgwvr, dbgwcr));
        write_sysreg!(oslar_el1, registers.os_lock);
        write_sysreg!(osdlr_el1, double_lock);
    }
}
