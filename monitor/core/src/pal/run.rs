//! Running a PAL: the paper's state Execute, and the PAL's calls.
//!
//! An [`Exit`] is all that the host learns.

use redoubt_abi::call::{Outcome, Status, Stop, answer};
use redoubt_abi::movable::AGAIN;
use redoubt_abi::pal::{self, Event, SealFlags};
use redoubt_abi::rmi::{ERROR_INPUT, GicEntry};
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::layout::GRANULE;
use redoubt_hal::vcpu::{Options, RunSetup, Trap, Unit, Vcpu};
use redoubt_hal::{Cpu, Running};
use zerocopy::{FromZeros, transmute};

use super::sealing::Sealing;
use super::{Pal, Pals, Taken};
use crate::granule::{Data, Guard, conditions};
use crate::rmi::Rmm;
use crate::run::syndrome::{Syndrome, class};

/// An event, and its code.
type Exit = (Event, u64);

const CORRUPTED: Exit = (Event::Faulted, pal::CORRUPTED);

/// Runs the PAL until an event. Returns that, its code, and how many ticks the run took.
#[inline(never)]
pub fn run(rmm: &Rmm, pal: &Taken) -> (Event, u64, u64) {
    let (cpu, pals) = (rmm.cpu, &rmm.shared.pals);
    let mut vcpu = Guard::<Vcpu>::follow(cpu, pal.layout.vcpu());
    let setup = RunSetup {
        rec: pal.layout.base,
        mpidr: 0,
        translation: pal.layout.stage2().0,
        options: &Options::new_zeroed(),
        gic: &GicEntry::new_zeroed(),
        counter_offset: 0,
        trap_wfi: false,
        trap_wfe: false,
    };
    let start = cpu.counter();
    let alarm = pal.time_left.map(|ticks| cpu.set_alarm(start.saturating_add(ticks)));
    let ((event, code), _) = cpu
        .with_realm(&mut vcpu, None, &setup, |running| Session { cpu, pals, pal }.serve(running));
    drop(alarm);

    let ticks = cpu.counter() - start;
    let is_over = event == Event::Interrupted && pal.time_left.is_some_and(|left| ticks >= left);
    (if is_over { Event::Preempted } else { event }, code, ticks)
}

/// A PAL that is on this CPU.
struct Session<'a> {
    cpu: &'a Cpu,
    pals: &'a Pals,
    pal: &'a Taken,
}

impl<'a> Session<'a> {
    fn serve(&mut self, vcpu: &mut Running) -> Exit {
        loop {
            let syndrome = match vcpu.run() {
                Trap::Sync(esr) | Trap::SError(esr) => Syndrome(esr),
                Trap::Irq | Trap::Fiq => return (Event::Interrupted, 0),
            };
            match syndrome.class() {
                class::SMC => {
                    vcpu.context.skip_instruction(4);
                    if let Err(exit) = pal::dispatch(self, vcpu.context.call()) {
                        // No answer comes from the host, so the call is over before the PAL leaves.
                        answer(vcpu.context.call(), Status::SUCCESS, ());
                        return exit;
                    }
                }
                class::SIMD if vcpu.lend(Unit::Simd) => {}
                _ if syndrome.is_of_corrupted_page() => return CORRUPTED,
                class => return (Event::Faulted, class),
            }
        }
    }

    fn record(&self) -> Guard<'a, Pal> {
        Guard::follow(self.cpu, self.pal.layout.base)
    }

    fn page<T: Default>(&self, page: Ipa) -> Result<Guard<'a, Data>, Stop<T, Exit>> {
        self.pal.layout.lock_page(self.cpu, page)?.ok_or(Stop::Deferred(CORRUPTED))
    }

    fn sealing(&self) -> Sealing<'a> {
        Sealing { ledger: &self.pals.ledger, pal: self.record() }
    }
}

impl pal::Handler for Session<'_> {
    type Deferral = Exit;

    fn syield(&mut self, code: u64) -> Outcome<(), Exit> {
        Err(Stop::Deferred((Event::Yielded, code)))
    }

    fn sfree(&mut self, code: u64) -> Outcome<(), Exit> {
        Err(Stop::Deferred((Event::Freed, code)))
    }

    fn extend(&mut self, digest: [u64; 4]) -> Outcome<(), Exit> {
        self.pals.sepcrs.extend(self.cpu, self.pal.sepcr, &transmute!(digest));
        Ok(())
    }

    fn random(&mut self) -> Outcome<[u64; 4], Exit> {
        Ok(transmute!(self.cpu.random().ok_or(AGAIN.because("entropy"))?))
    }

    #[inline(never)]
    fn seal(&mut self, page: Ipa, size: u64, flags: SealFlags) -> Outcome<(), Exit> {
        let mut sealing = self.sealing();
        Ok(sealing.seal(self.page(page)?.bytes(), size, flags)?)
    }

    #[inline(never)]
    fn unseal(&mut self, page: Ipa, flags: SealFlags) -> Outcome<u64, Exit> {
        let mut sealing = self.sealing();
        Ok(sealing.unseal(self.page(page)?.bytes(), flags)?)
    }

    #[inline(never)]
    fn commit(&mut self) -> Outcome<(), Exit> {
        Ok(self.sealing().commit()?)
    }

    /// The copy goes through the Non-secure address space, so it reaches only the host's own memory.
    #[inline(never)]
    fn read_host(&mut self, page: Ipa, src: Pa) -> Outcome<(), Exit> {
        let block = self.record().block;
        let is_readable = src.0.wrapping_sub(block.readable.0) / GRANULE < block.readable_pages;
        ERROR_INPUT.when("src_readable", !is_readable)?;
        let mut page = self.page(page)?;
        let copied = self.cpu.read_host(src, page.bytes());
        Ok(copied.map_err(|error| conditions!(src, pas).refuse(error))?)
    }
}
