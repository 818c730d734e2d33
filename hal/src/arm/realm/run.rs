//! Entering a realm, and leaving nothing of it behind.

use core::arch::asm;

use redoubt_abi::rmi::{GicExit, Timer, Timers};

use super::controls::{self, Controls};
use super::loans::{Deposits, Loans};
use super::simd::Sve;
use super::{Cpu, pmu, run_lower, vgic};
use crate::arm::exception::{self, Vector};
use crate::vcpu::{
    Context, Debug, El1Registers, FaultAddress, RunSetup, Trap, Unit, Vcpu, Vectors,
};

register_bank! {
    /// The EL1 timers, each compare value ahead of the control register that arms it.
    struct TimerRegisters { cntp_cval_el0, cntp_ctl_el0, cntv_cval_el0, cntv_ctl_el0 }
}

impl Cpu {
    /// Puts a virtual CPU's state on this CPU while `body` runs it, and then the host's again.
    /// It has SVE if it has `vectors`. Returns what `body` did, and its virtual interrupts.
    #[inline]
    pub fn with_realm<R>(
        &self,
        vcpu: &mut Vcpu,
        vectors: Option<[&mut Vectors; 2]>,
        setup: &RunSetup,
        body: impl FnOnce(&mut Running) -> R,
    ) -> (R, GicExit) {
        let list_registers = self.capabilities.list_registers;
        // Otherwise the host could count what the realm does.
        let host_counters = pmu::stop();
        let host = (Controls::save(), El1Registers::save(), TimerRegisters::save());
        let Timers { cntp, cntv } = vcpu.timers;
        let timers = TimerRegisters {
            cntp_cval_el0: cntp.cval,
            cntp_ctl_el0: cntp.ctl,
            cntv_cval_el0: cntv.cval,
            cntv_ctl_el0: cntv.ctl,
        };
        // Stock QEMU does not tag stage 2 TLB entries by world. There, what keeps a realm from a VM
        // with the same VMID is the flush that changing `HCR_EL2.VM` causes, here and below.
        // SAFETY: these govern only EL1 and EL0, and leave EL2's translation as it is.
        unsafe {
            Controls::of_realm(vcpu, setup, &host.0).load();
            vcpu.el1.load();
            timers.load();
            asm!("isb", options(nostack));
        }
        let has_moved = setup.counter_offset != 0;
        let host_offset = has_moved.then(|| controls::offset_counters(setup.counter_offset));
        vgic::load(list_registers, setup.gic, &vcpu.gic);
        self.forget_other_vcpus(vcpu, setup);

        let loans = Loans {
            cpu: &self.capabilities,
            options: setup.options,
            realm: &mut vcpu.units,
            sve: vectors
                .map(|[low, high]| Sve { length: setup.options.sve_length, vectors: [low, high] }),
            host: &mut Deposits::none(),
        };
        let mut running = Running { context: &mut vcpu.context, loans };
        running.loans.begin();
        let result = body(&mut running);
        running.loans.end();

        let now = TimerRegisters::save();
        vcpu.timers = Timers {
            cntp: Timer { ctl: now.cntp_ctl_el0, cval: now.cntp_cval_el0 },
            cntv: Timer { ctl: now.cntv_ctl_el0, cval: now.cntv_cval_el0 },
        };
        vcpu.el1 = El1Registers::save();
        let gic = vgic::save(list_registers, &mut vcpu.gic);
        // SAFETY: as above; these are the values from before.
        unsafe {
            host.2.load();
            host.1.load();
            host.0.load();
        }
        host_offset.into_iter().for_each(controls::restore_counter);
        pmu::start(host_counters);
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
    loans: Loans<'a>,
}

impl Running<'_> {
    /// Runs it until it traps.
    #[inline]
    pub fn run(&mut self) -> Trap {
        // SAFETY: `with_realm` has turned stage 2 on, so the realm reaches only its own memory.
        let vector = unsafe { run_lower(self.context) };
        let esr = read_sysreg!(esr_el2);
        match vector {
            Vector::Sync => Trap::Sync(esr),
            Vector::Irq => Trap::Irq,
            Vector::Fiq => Trap::Fiq,
            Vector::SError => Trap::SError(esr),
        }
    }

    /// Lets it use `unit` for the rest of this run. False if it could already.
    pub fn lend(&mut self, unit: Unit) -> bool {
        self.loans.lend(unit)
    }

    /// Its debug registers.
    pub fn debug(&self) -> &Debug {
        &self.loans.realm.debug
    }

    /// Changes its debug registers.
    pub fn change_debug(&mut self, change: impl FnOnce(&mut Debug)) {
        self.loans.change_debug(change);
    }

    /// Where the abort that [`run`](Self::run) has just returned happened.
    #[inline]
    pub fn fault_address(&self) -> FaultAddress {
        FaultAddress { far: read_sysreg!(far_el2), hpfar: read_sysreg!(hpfar_el2) }
    }

    /// Whether its physical and its virtual timer are asserted now.
    #[inline]
    pub fn timer_outputs(&self) -> [bool; 2] {
        [read_sysreg!(cntp_ctl_el0), read_sysreg!(cntv_ctl_el0)]
            .map(|ctl| Timer { ctl, cval: 0 }.is_asserted())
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
