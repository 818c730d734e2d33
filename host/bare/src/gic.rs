//! Enough of the GICv3 for the host's private interrupts to end a realm's run.

use crate::arch::{cpu, ticks_after};
use crate::memory::write32;

const DISTRIBUTOR_CONTROL: u64 = 0x0800_0000;
const AFFINITY_ROUTING_AND_GROUP_1: u32 = 0x12;
/// The first CPU's `GICR_ISENABLER0`.
const SET_ENABLE: u64 = 0x080b_0100;
const REDISTRIBUTOR_SIZE: u64 = 0x2_0000;

/// The virtual CPU interface wants attention.
pub const MAINTENANCE: u32 = 25;
/// The host's own timer, at EL2.
pub const HOST_TIMER: u32 = 26;
/// The EL1 virtual timer.
pub const VIRTUAL_TIMER: u32 = 27;
/// The EL1 physical timer.
pub const PHYSICAL_TIMER: u32 = 30;

/// Enables a private interrupt on this CPU. The host never takes it: `PSTATE.I` stays set.
pub fn enable(interrupt: u32) {
    write32(DISTRIBUTOR_CONTROL, AFFINITY_ROUTING_AND_GROUP_1);
    write32(SET_ENABLE + cpu() as u64 * REDISTRIBUTOR_SIZE, 1 << interrupt);
    msr!("icc_sre_el2", 0xf);
    open_cpu_interface();
}

/// Lets every group 1 interrupt through this CPU's interface, which in a realm is the virtual one.
pub fn open_cpu_interface() {
    msr!("icc_pmr_el1", 0xff);
    msr!("icc_igrpen1_el1", 1);
}

/// Raises [`HOST_TIMER`] after a while. Returns the counter's value at that time.
pub fn set_alarm(milliseconds: u64) -> u64 {
    enable(HOST_TIMER);
    let due = ticks_after(milliseconds);
    msr!("cnthp_cval_el2", due);
    msr!("cnthp_ctl_el2", 1);
    due
}
