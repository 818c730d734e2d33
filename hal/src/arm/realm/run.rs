//! Entering a realm, and leaving nothing of it behind.

use core::arch::asm;
use core::mem::MaybeUninit;

use redoubt_abi::rmi::{GicExit, Timer, Timers};

use super::simd::{self, HostSve};
use super::translation::{vtcr, vttbr};
use super::{Cpu, run_lower, vgic};
use crate::arm::exception::{self, Vector};
use crate::vcpu::{Context, El1Registers, FaultAddress, RunSetup, Simd, Trap, Vcpu};

register_bank! {
    /// The EL2 registers that confine a realm, or that its exceptions overwrite, and that EL3 does
    /// not swap for the RMM anyway.
    struct Controls {
        vtcr_el2, vttbr_el2, vpidr_el2, vmpidr_el2, hpfar_el2, cptr_el2, mdcr_el2, hstr_el2,
        cntvoff_el2, cnthctl_el2, hcr_el2,
    }
}

register_bank! {
    /// The EL1 timers, each compare value ahead of the control register that arms it.
    struct TimerRegisters { cntp_cval_el0, cntp_ctl_el0, cntv_cval_el0, cntv_ctl_el0 }
}

/// Bits of `HCR_EL2`. Pointer authentication and the context numbers trap unless enabled here.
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

/// `MDCR_EL2`: the PMU, debug, profiling and trace registers trap.
const MDCR_TRAPS: u64 = 0b11 << 5 | 0b111 << 9 | 1 << 14 | 1 << 19;
/// `MDCR_EL2`: how the host has split the PMU's counters, which a run leaves alone.
const MDCR_HOST_PMU: u64 = 0x1f | 1 << 7;

/// `CNTHCTL_EL2`: EL1 has the physical counter and timer.
const CNTHCTL_REALM: u64 = 0b11;
const CNTHCTL_MASK_VIRTUAL: u64 = 1 << 18;
const CNTHCTL_MASK_PHYSICAL: u64 = 1 << 19;

impl Cpu {
    /// Puts a virtual CPU's state on this CPU while `body` runs it, and then the host's again.
    /// Returns what `body` did, and the state of the virtual interrupts.
    ///
    /// A timer that was asserted at the last exit is the host's to deliver, so it stays silent.
    #[inline]
    pub fn with_realm<R>(
        &self,
        vcpu: &mut Vcpu,
        simd: &mut Simd,
        setup: &RunSetup,
        body: impl FnOnce(&mut Running) -> R,
    ) -> (R, GicExit) {
        let list_registers = self.capabilities.list_registers;
        let host = (Controls::save(), El1Registers::save(), TimerRegisters::save());
        let flag = |set, bit| if set { bit } else { 0 };
        let Timers { cntp, cntv } = vcpu.timers;
        let controls = Controls {
            vtcr_el2: vtcr(&setup.translation),
            vttbr_el2: vttbr(&setup.translation),
            vpidr_el2: read_sysreg!(midr_el1),
            vmpidr_el2: 1 << 31 | setup.mpidr,
            cptr_el2: simd::CPTR_TRAPPED,
            mdcr_el2: host.0.mdcr_el2 & MDCR_HOST_PMU | MDCR_TRAPS,
            cnthctl_el2: CNTHCTL_REALM
                | flag(cntv.is_asserted(), CNTHCTL_MASK_VIRTUAL)
                | flag(cntp.is_asserted(), CNTHCTL_MASK_PHYSICAL),
            hcr_el2: hcr::REALM
                | flag(setup.trap_wfi, hcr::TRAP_WFI)
                | flag(setup.trap_wfe, hcr::TRAP_WFE),
            ..Controls::default()
        };
        let timers = TimerRegisters {
            cntp_cval_el0: cntp.cval,
            cntp_ctl_el0: cntp.ctl,
            cntv_cval_el0: cntv.cval,
            cntv_ctl_el0: cntv.ctl,
        };
        // QEMU does not tag stage 2 TLB entries by world. What keeps a realm from a VM of the host's
        // with the same VMID is the flush that changing `HCR_EL2.VM` causes, here and below.
        // SAFETY: these govern only EL1 and EL0, and `hcr::REALM` leaves EL2's translation as is.
        unsafe {
            controls.load();
            vcpu.el1.load();
            timers.load();
            asm!("isb", options(nostack));
        }
        vgic::load(list_registers, setup.gic, &vcpu.gic);
        self.forget_other_vcpus(vcpu, setup);

        let mut host_sve = MaybeUninit::uninit();
        let mut running =
            Running { context: &mut vcpu.context, simd, host_sve: &mut host_sve, simd_lent: false };
        let result = body(&mut running);

        if running.simd_lent {
            simd::take_back(running.host_sve, running.simd);
        }
        vcpu.timers = running.timers();
        vcpu.el1 = El1Registers::save();
        let gic = vgic::save(list_registers, &mut vcpu.gic);
        // SAFETY: as above; these are the values from before.
        unsafe {
            host.2.load();
            host.1.load();
            host.0.load();
        }
        (result, gic)
    }

    /// A virtual CPU's local TLB maintenance reaches only the physical CPU that it is on. So it
    /// must find no entries that another one left here, or that it left here before it moved.
    #[inline]
    fn forget_other_vcpus(&self, vcpu: &mut Vcpu, setup: &RunSetup) {
        let here = self.index as u64 + 1;
        if self.last_rec.replace(setup.rec) != setup.rec || vcpu.last_cpu != here {
            vcpu.last_cpu = here;
            // SAFETY: forgetting a translation is always sound.
            unsafe { asm!("tlbi vmalle1", "dsb nsh", options(nostack)) }
        }
    }
}

/// A virtual CPU whose state is on this CPU.
pub struct Running<'a> {
    /// Its general registers.
    pub context: &'a mut Context,
    simd: &'a mut Simd,
    host_sve: &'a mut MaybeUninit<HostSve>,
    simd_lent: bool,
}

impl Running<'_> {
    /// Runs it until it traps. Its first use of SIMD is served here.
    #[inline]
    pub fn run(&mut self) -> Trap {
        const SIMD_ACCESS: u64 = 0x07;
        loop {
            // SAFETY: `with_realm` has turned stage 2 on, so the realm reaches only its own memory.
            let vector = unsafe { run_lower(self.context) };
            let esr = read_sysreg!(esr_el2);
            match vector {
                Vector::Sync if exception::class(esr) == SIMD_ACCESS && !self.simd_lent => {
                    simd::lend(self.host_sve, self.simd);
                    self.simd_lent = true;
                }
                Vector::Sync => return Trap::Sync(esr),
                Vector::Irq => return Trap::Irq,
                Vector::Fiq => return Trap::Fiq,
                Vector::SError => return Trap::SError(esr),
            }
        }
    }

    /// Where the abort that [`run`](Self::run) has just returned happened.
    #[inline]
    pub fn fault_address(&self) -> FaultAddress {
        FaultAddress { far: read_sysreg!(far_el2), hpfar: read_sysreg!(hpfar_el2) }
    }

    /// Its timers, now.
    #[inline]
    pub fn timers(&self) -> Timers {
        let now = TimerRegisters::save();
        Timers {
            cntp: Timer { ctl: now.cntp_ctl_el0, cval: now.cntp_cval_el0 },
            cntv: Timer { ctl: now.cntv_ctl_el0, cval: now.cntv_cval_el0 },
        }
    }

    /// Makes it take a synchronous exception to its EL1.
    pub fn inject(&mut self, esr: u64, far: u64) {
        // SAFETY: these are the realm's registers.
        unsafe {
            write_sysreg!(elr_el1, self.context.pc);
            write_sysreg!(spsr_el1, self.context.pstate);
            write_sysreg!(esr_el1, esr);
            write_sysreg!(far_el1, far);
        }
        exception::take(self.context, 1, read_sysreg!(vbar_el1), read_sysreg!(sctlr_el1));
    }
}
