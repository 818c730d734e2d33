//! Running a REC: finishing what its last exit left, and then serving its traps until one needs
//! the host.

#![expect(clippy::result_large_err, reason = "an exit carries a host call, and there is no heap")]

mod abort;
mod debug;
#[cfg(feature = "disks")]
mod disk;
#[cfg(feature = "esm")]
mod esm;
mod exit;
pub mod gic;
mod id_registers;
mod memory;
#[cfg(feature = "programs")]
mod program;
mod psci;
mod rsi;
pub mod syndrome;
mod sysreg;
#[cfg(feature = "ultracalls")]
mod ultra;

use redoubt_abi::call::{Refusal, Registers, Status, Words, answer};
use redoubt_abi::rmi::{EnterFlags, RealmFlags, RecEnter, Ripas, Timers};
use redoubt_abi::smccc;
use redoubt_abi::ultra::realm as ultracalls;
use redoubt_hal::vcpu::{Trap, Unit};
use redoubt_hal::{Cpu, Running};

use self::exit::Exit;
use self::syndrome::{Syndrome, class};
use crate::granule::Guard;
use crate::realm::{Extended, Realm};
use crate::rec::{Identity, Pending, PendingKind};
use crate::trace::Tracer;

/// `Ok` to go on in the realm.
type Step = Result<(), Exit>;

/// A REC that is on this CPU.
pub struct Session<'a, 'b> {
    pub cpu: &'a Cpu,
    pub rec: &'a Identity,
    pub vcpu: &'a mut Running<'b>,
}

impl<'a> Session<'a, '_> {
    /// `reported` are the timers as the host last saw them.
    #[inline]
    pub fn run(mut self, pending: &Pending, from_host: &RecEnter, reported: Timers) -> Exit {
        let reported = [reported.cntp.is_asserted(), reported.cntv.is_asserted()];
        let mut step = self.finish(pending, from_host);
        loop {
            if let Err(exit) = step {
                return exit;
            }
            // The host delivers the timers' interrupts, so it has to hear of every change.
            if self.vcpu.timer_outputs() != reported {
                return Exit::Irq;
            }
            step = match self.vcpu.run() {
                Trap::Sync(esr) => self.serve(Syndrome(esr)),
                Trap::Irq => Err(Exit::Irq),
                Trap::Fiq => Err(Exit::Fiq),
                Trap::SError(esr) => Err(Exit::SError(Syndrome(esr))),
            };
        }
    }

    /// Takes from the host what the last exit asked of it, and nothing else.
    fn finish(&mut self, pending: &Pending, from_host: &RecEnter) -> Step {
        let says = |flag| from_host.flags.contains(flag);
        match pending.kind {
            PendingKind::HostCall => return self.finish_host_call(&from_host.gprs),
            PendingKind::RipasChange => {
                let left = pending.ripas;
                let rejected = says(EnterFlags::REJECT_RIPAS)
                    && left.ripas == Ripas::Ram
                    && left.base != left.top;
                self.answer(Status::SUCCESS, (left.base, u64::from(rejected)));
            }
            PendingKind::EmulatableAbort | PendingKind::UnprotectedAbort
                if says(EnterFlags::INJECT_SEA) =>
            {
                self.inject_external_abort(Syndrome(pending.esr), pending.far);
            }
            PendingKind::EmulatableAbort if says(EnterFlags::EMULATED_MMIO) => {
                self.finish_mmio(Syndrome(pending.esr), from_host.gprs[0]);
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn serve(&mut self, syndrome: Syndrome) -> Step {
        match syndrome.class() {
            class::SMC => self.serve_call(),
            class::SYSTEM_REGISTER => self.serve_system_register(syndrome),
            class::DATA_ABORT | class::INSTRUCTION_ABORT => self.serve_abort(syndrome),
            class::WAIT => {
                let timeout = syndrome.timeout_register().map_or(0, |index| self.register(index));
                self.skip(syndrome);
                Err(Exit::Wait { syndrome, timeout })
            }
            class::SIMD => self.lend(Unit::Simd),
            class::SVE if self.has(RealmFlags::SVE) => self.lend(Unit::Simd),
            class::POINTER_AUTHENTICATION => self.lend(Unit::Keys),
            // All other traps are for features that the realm does not have.
            _ => self.inject_undefined(),
        }
    }

    /// Serves the first use of a unit, by having the realm try again. Whatever still traps once it
    /// has the unit is beyond its share.
    fn lend(&mut self, unit: Unit) -> Step {
        if self.vcpu.lend(unit) { Ok(()) } else { self.inject_undefined() }
    }

    fn has(&self, feature: RealmFlags) -> bool {
        self.rec.options.flags.contains(feature)
    }

    #[inline]
    fn serve_call(&mut self) -> Step {
        self.tracer().call(self.vcpu.context.call());
        if !redoubt_abi::rsi::FUNCTIONS.contains(&smccc::function(self.vcpu.context.call())) {
            return self.serve_other_call();
        }
        self.dispatch(redoubt_abi::rsi::dispatch_and_explain)
    }

    fn serve_other_call(&mut self) -> Step {
        let function = smccc::function(self.vcpu.context.call());
        match redoubt_abi::psci::Call::decode(self.vcpu.context.call()) {
            Some(call) => self.serve_psci(function, call),
            None if function == smccc::VERSION => {
                self.answer(Status(smccc::REVISION), ());
                Ok(())
            }
            #[cfg(feature = "ultracalls")]
            None => self.dispatch(ultracalls::dispatch_and_explain),
            #[cfg(not(feature = "ultracalls"))]
            None => self.dispatch(redoubt_abi::rsi::dispatch_and_explain),
        }
    }

    /// Ends the SMC that the REC is stopped at with what `interface` answers, unless that exits.
    #[inline(always)]
    fn dispatch(
        &mut self,
        interface: impl FnOnce(&mut Self, &mut Registers, &mut Option<&'static str>) -> Step,
    ) -> Step {
        let (mut registers, mut condition) = (*self.vcpu.context.call(), None);
        let function = smccc::function(&registers);
        interface(self, &mut registers, &mut condition)?;
        self.tracer().refusal(condition);
        self.tracer().answer(function, &registers);
        *self.vcpu.context.call() = registers;
        self.vcpu.context.skip_instruction(4);
        Ok(())
    }

    /// Ends the SMC that the REC is stopped at.
    fn answer(&mut self, status: Status, results: impl Words) {
        let function = smccc::function(self.vcpu.context.call());
        answer(self.vcpu.context.call(), status, results);
        self.tracer().answer(function, self.vcpu.context.call());
        self.vcpu.context.skip_instruction(4);
    }

    /// The status to [`answer`](Self::answer) with, for a call that no dispatcher ends.
    #[inline]
    fn refuse(&self, refusal: Refusal) -> Status {
        self.tracer().refusal(Some(refusal.condition));
        refusal.status
    }

    #[inline]
    fn tracer(&self) -> Tracer<'a> {
        Tracer::of_rec(self.cpu, self.rec)
    }

    fn realm(&self) -> Guard<'a, Realm> {
        Guard::follow(self.cpu, self.rec.owner)
    }

    /// The same, for a call that gives the realm a token, a key or a secret.
    fn trusted_realm(&self) -> Guard<'a, Extended> {
        #[cfg_attr(not(feature = "movable"), expect(unused_mut, reason = "there is no consent"))]
        let mut this = Guard::<Extended>::follow(self.cpu, self.rec.owner);
        #[cfg(feature = "movable")]
        this.settle_consent();
        this
    }

    /// A register that an instruction names. Number 31 is the zero register.
    fn register(&self, index: usize) -> u64 {
        self.vcpu.context.x.get(index).copied().unwrap_or(0)
    }

    fn set_register(&mut self, index: usize, value: u64) {
        if let Some(register) = self.vcpu.context.x.get_mut(index) {
            *register = value;
        }
    }

    fn skip(&mut self, trapped: Syndrome) {
        self.vcpu.context.skip_instruction(trapped.instruction_length());
    }

    fn inject_undefined(&mut self) -> Step {
        self.vcpu.inject(Syndrome::UNDEFINED.0, 0);
        Ok(())
    }
}
