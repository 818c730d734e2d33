//! Swapping the performance monitors. The counters stand still whenever their values move.

use core::arch::asm;

use zerocopy::FromZeros;

use crate::vcpu::units::{EventCounter, Pmu, PmuSettings};

const ALL_COUNTERS: u64 = 0xffff_ffff;

/// How many event counters this CPU has.
pub fn counters() -> u8 {
    (read_sysreg!(pmcr_el0) >> 11 & 0x1f) as u8
}

/// Stops all counters, and returns the set of those that were counting.
#[inline]
pub fn stop() -> u64 {
    let counting = read_sysreg!(pmcntenset_el0);
    if counting != 0 {
        // SAFETY: the monitor does not use the PMU.
        unsafe { write_sysreg!(pmcntenclr_el0, counting) }
        synchronize();
    }
    counting
}

/// Starts the counters in the set `counting`.
#[inline]
pub fn start(counting: u64) {
    if counting != 0 {
        synchronize();
        // SAFETY: the monitor does not use the PMU.
        unsafe { write_sysreg!(pmcntenset_el0, counting) }
    }
}

/// Stops a PMU with this many event `counters`, and returns its state.
pub fn save(counters: u8) -> Pmu {
    let mut pmu = Pmu::new_zeroed();
    pmu.counting = stop();
    pmu.settings = PmuSettings::save();
    pmu.interrupting = read_sysreg!(pmintenset_el1);
    pmu.overflowed = read_sysreg!(pmovsset_el0);
    for (index, event) in (0..counters).zip(&mut pmu.events) {
        select(index);
        *event = EventCounter::save();
    }
    pmu
}

/// Gives a stopped PMU this state, which may start it. All its `counters` are overwritten, also
/// those that a realm does not have.
pub fn load(counters: u8, pmu: &Pmu) {
    // SAFETY: the monitor does not use the PMU, and does not take its interrupt.
    unsafe {
        write_sysreg!(pmintenclr_el1, ALL_COUNTERS);
        write_sysreg!(pmovsclr_el0, ALL_COUNTERS);
        for (index, event) in (0..counters).zip(&pmu.events) {
            select(index);
            event.load();
        }
        pmu.settings.load();
        write_sysreg!(pmovsset_el0, pmu.overflowed);
        write_sysreg!(pmintenset_el1, pmu.interrupting);
    }
    start(pmu.counting);
}

fn select(index: u8) {
    // SAFETY: the monitor does not use the PMU.
    unsafe { write_sysreg!(pmselr_el0, index.into()) }
    synchronize();
}

#[inline]
fn synchronize() {
    // SAFETY: a barrier changes no state.
    unsafe { asm!("isb", options(nostack)) }
}
