//! The registers that confine a realm.

use core::arch::asm;

use super::translation::{vtcr, vttbr};
use super::{debug, simd};
use crate::vcpu::{RunSetup, Vcpu};

register_bank! {
    /// The registers that only the monitor sets for a realm, or that the realm's exceptions
    /// overwrite, and that EL3 does not swap for the RMM anyway.
    pub struct Controls {
        vtcr_el2, vttbr_el2, vpidr_el2, vmpidr_el2, hpfar_el2, cptr_el2, mdcr_el2, mdscr_el1,
        pmuserenr_el0, hstr_el2, cntvoff_el2, cnthctl_el2, hcrx_el2, hcr_el2,
    }
}

/// Bits of `HCR_EL2`. The context numbers trap because they are not enabled here.
mod hcr {
    const STAGE_2: u64 = 1 << 0;
    const SET_WAY_CLEANS: u64 = 1 << 1;
    const INTERRUPTS_TO_EL2: u64 = 0b111 << 3;
    pub const TRAP_WFI: u64 = 1 << 13;
    pub const TRAP_WFE: u64 = 1 << 14;
    const TRAP_ID_REGISTERS: u64 = 1 << 18;
    const TRAP_SMC: u64 = 1 << 19;
    const TRAP_IMPLEMENTATION_DEFINED: u64 = 0b11 << 20;
    const AARCH64: u64 = 1 << 31;
    const TRAP_LOREGIONS: u64 = 1 << 35;
    const TRAP_ERROR_RECORDS: u64 = 1 << 36;
    pub const POINTER_AUTHENTICATION: u64 = 0b11 << 40;
    const FORCE_WRITE_BACK: u64 = 1 << 46;

    pub const REALM: u64 = STAGE_2
        | SET_WAY_CLEANS
        | INTERRUPTS_TO_EL2
        | TRAP_ID_REGISTERS
        | TRAP_SMC
        | TRAP_IMPLEMENTATION_DEFINED
        | AARCH64
        | TRAP_LOREGIONS
        | TRAP_ERROR_RECORDS
        | FORCE_WRITE_BACK;
}

/// Bits of `MDCR_EL2`.
mod mdcr {
    /// How the host has split the PMU's counters. They are all stopped, so that may stay.
    pub const HOST_PMU: u64 = 0x1f | 1 << 7;
    pub const TRAP_PMU: u64 = 0b11 << 5;
    /// Debug, profiling and trace. Debug exceptions go to the realm's own EL1.
    pub const TRAP_DEBUG: u64 = 0b111 << 9 | 1 << 14 | 1 << 19;
    /// Neither events nor cycles are counted in the RMM.
    pub const NO_COUNTING_AT_EL2: u64 = 1 << 17 | 1 << 23;
}

/// `HCRX_EL2`: EL1 and EL0 have the copy and set instructions.
const HCRX_REALM: u64 = 1 << 11;

/// `CNTHCTL_EL2`: EL1 has the physical counter and timer.
const CNTHCTL_REALM: u64 = 0b11;
const CNTHCTL_MASK_VIRTUAL: u64 = 1 << 18;
const CNTHCTL_MASK_PHYSICAL: u64 = 1 << 19;

impl Controls {
    /// Those of a virtual CPU that has borrowed no unit yet.
    ///
    /// A timer that was asserted at the last exit is the host's to deliver, so it stays silent.
    #[inline]
    pub fn of_realm(vcpu: &Vcpu, setup: &RunSetup, host: &Self) -> Self {
        let flag = |set, bit| if set { bit } else { 0 };
        Self {
            vtcr_el2: vtcr(&setup.translation),
            vttbr_el2: vttbr(&setup.translation),
            vpidr_el2: read_sysreg!(midr_el1),
            vmpidr_el2: 1 << 31 | setup.mpidr,
            cptr_el2: simd::CPTR_TRAPPED,
            mdcr_el2: host.mdcr_el2 & mdcr::HOST_PMU | mdcr::TRAP_PMU | mdcr::TRAP_DEBUG,
            mdscr_el1: debug::mdscr(&vcpu.units.debug),
            cnthctl_el2: CNTHCTL_REALM
                | flag(vcpu.timers.cntv.is_asserted(), CNTHCTL_MASK_VIRTUAL)
                | flag(vcpu.timers.cntp.is_asserted(), CNTHCTL_MASK_PHYSICAL),
            hcrx_el2: HCRX_REALM,
            hcr_el2: hcr::REALM
                | flag(setup.trap_wfi, hcr::TRAP_WFI)
                | flag(setup.trap_wfe, hcr::TRAP_WFE),
            ..Self::default()
        }
    }
}

/// Stops trapping pointer authentication.
#[inline]
pub fn allow_keys() {
    let hcr = read_sysreg!(hcr_el2);
    // SAFETY: these bits govern only EL1 and EL0.
    unsafe { write_sysreg!(hcr_el2, hcr | hcr::POINTER_AUTHENTICATION) }
}

/// Stops trapping the PMU's cycle counter and its first event `counters`.
pub fn allow_pmu(counters: u8) {
    // SAFETY: the monitor does not use the PMU.
    unsafe {
        write_sysreg!(mdcr_el2, mdcr::TRAP_DEBUG | mdcr::NO_COUNTING_AT_EL2 | u64::from(counters));
        asm!("isb", options(nostack));
    }
}

/// Sets both of a realm's counters back by `offset`. Returns what [`restore_counter`] needs.
#[cold]
pub fn offset_counters(offset: u64) -> u64 {
    /// `CNTHCTL_EL2.ECV`: the physical counter has an offset too.
    const OFFSET_PHYSICAL: u64 = 1 << 12;
    let (host, cnthctl) = (read_sysreg!(s3_4_c14_c0_6), read_sysreg!(cnthctl_el2));
    // SAFETY: these govern only EL1 and EL0. The register without a name is `CNTPOFF_EL2`.
    unsafe {
        write_sysreg!(cnthctl_el2, cnthctl | OFFSET_PHYSICAL);
        write_sysreg!(cntvoff_el2, offset);
        write_sysreg!(s3_4_c14_c0_6, offset);
    }
    host
}

/// Puts back the one register of [`offset_counters`] that is not among the [`Controls`].
#[cold]
pub fn restore_counter(host: u64) {
    // SAFETY: as there.
    unsafe { write_sysreg!(s3_4_c14_c0_6, host) }
}
