//! A REC that computes, touches memory and calls at random, while the host goes on elsewhere.

use std::rc::Rc;

use redoubt_abi::ultra::realm as ultra;
use redoubt_abi::{Pa, psci, rmi, rsi, smccc};
use redoubt_hal::Running;
use redoubt_hal::granule::Bytes;
use redoubt_hal::vcpu::{FaultAddress, Trap};
use redoubt_replay::{PAGE, Reply, Step};

use crate::host;
use crate::mmu::{Access, translate};
use crate::pick::{self, chance, mostly, one_of};
use crate::state::{RD, REC, State, name, rd, rec};
use crate::world::World;

const IL: u64 = 1 << 25;
const WNR: u64 = 1 << 6;
pub const SMC: Trap = Trap::Sync(0x17 << 26 | IL);

/// Has the REC at `rec` take its next steps, if the monitor runs it on the CPU with this index.
pub fn script(world: &Rc<World>, cpu: usize, rec: u64, run: u64) {
    script_after(world, cpu, rec, run, 0);
}

/// The same, after the call with the number `called`, or after anything else with 0.
fn script_after(world: &Rc<World>, cpu: usize, rec: u64, run: u64, called: u32) {
    let own = Rc::clone(world);
    world.cpus[cpu].script.borrow_mut().push_back(Box::new(move |vcpu| {
        let words = own.state.borrow().words(rec, REC).expect("it is running").to_vec();
        let (realm, registers) = (words[rec::OWNER] * PAGE, words[rec::VCPU] * PAGE);
        let mut this = Guest { world: &own, cpu, rec, realm, registers, vcpu };
        this.resume(called);
        let (trap, called) = this.run_until_trap(run);
        script_after(&own, cpu, rec, run, called);
        trap
    }));
}

struct Guest<'a, 'b> {
    world: &'a Rc<World>,
    cpu: usize,
    rec: u64,
    realm: u64,
    /// The granule that has its registers while it does not run.
    registers: u64,
    vcpu: &'a mut Running<'b>,
}

impl Guest<'_, '_> {
    fn record(&self, step: &Step, reply: Reply, oracle: impl FnOnce(&State) -> Vec<u64>) {
        let context = &self.vcpu.context;
        let words = std::array::from_fn(|index| *context.x.get(index).unwrap_or(&context.pc));
        let mut state = self.world.state.borrow_mut();
        state.running.truncate(self.cpu);
        state.running.push((self.registers, words));
        drop(state);
        self.world.record(step, reply, oracle);
    }

    /// Ends the step that the monitor was taking.
    fn resume(&mut self, called: u32) {
        let reply =
            if self.vcpu.injected.take().is_some() { Reply::Aborts } else { Reply::Proceeds };
        let x = &self.vcpu.context.x;
        self.record(
            &self.world.begun.take().expect("a step has begun"),
            reply,
            |state| match called {
                rsi::MEASUREMENT_EXTEND => name(state, self.realm).to_vec(),
                rsi::MEASUREMENT_READ => x[..9].to_vec(),
                _ => x[..4].to_vec(),
            },
        );
    }

    fn compute(&mut self, first: usize, values: &[u64]) {
        self.vcpu.context.x[first..][..values.len()].copy_from_slice(values);
        let pairs = (first as u64..).zip(values).flat_map(|(index, &value)| [index, value]);
        self.record(&Step::Compute(self.rec), Reply::Proceeds, |_| pairs.collect());
    }

    /// Returns the number of the call too, if it is one.
    fn run_until_trap(&mut self, run: u64) -> (Trap, u32) {
        let bits = |mask: u64| fastrand::u64(..) & mask;
        loop {
            let errand = self.world.errands.borrow_mut().pop();
            let (step, trap, called) = match if errand.is_some() { 99 } else { fastrand::u8(..100) }
            {
                0..5 => {
                    self.compute(fastrand::usize(..31), &[fastrand::u64(..)]);
                    continue;
                }
                5..12 => {
                    host::act(self.world, false);
                    continue;
                }
                12 if chance(20) => {
                    self.world.call(rmi::REC_DESTROY, &[self.rec]);
                    continue;
                }
                12 => {
                    self.world.call(rmi::GRANULE_DELEGATE, &[run]);
                    continue;
                }
                13..35 => {
                    let Some([ipa, esr]) = self.access() else { continue };
                    self.vcpu.fault = FaultAddress { far: ipa, hpfar: ipa / PAGE * 16 };
                    (Step::Access(self.rec, ipa, esr), Trap::Sync(esr), 0)
                }
                35..37 => {
                    let esr = 1 << 26 | bits(IL | 0x1f0_03e7);
                    (Step::Wait(self.rec, esr), Trap::Sync(esr), 0)
                }
                37..39 => {
                    // A write to ICC_SGI1R_EL1.
                    let esr = 0x18 << 26 | IL | 0x3a_3016 | bits(0x3e0);
                    (Step::Signal(self.rec, esr), Trap::Sync(esr), 0)
                }
                39..41 => (Step::Interrupt(self.rec), Trap::Irq, 0),
                _ => {
                    let (function, arguments) = errand
                        .unwrap_or_else(|| choose_call(&self.world.state.borrow(), self.realm));
                    let ignored =
                        if chance(5) { bits(!0xffff_ffff | u64::from(smccc::SVE_HINT)) } else { 0 };
                    self.compute(0, &[&[u64::from(function) | ignored], &arguments[..]].concat());
                    self.world.calls.set(self.world.calls.get() + 1);
                    (Step::Smc(self.rec), SMC, function)
                }
            };
            self.world.begun.set(Some(step));
            return (trap, called);
        }
    }

    /// Makes an access as the hardware would. Returns its address and its syndrome if it faults.
    fn access(&mut self) -> Option<[u64; 2]> {
        let state = self.world.state.borrow();
        let page = mostly(pick::ipa(&state, self.realm, 30)) % (1 << 52) / PAGE * PAGE;
        let ipa = page + one_of(&[0, 8, 16, 256, 4088]);
        let mut details = fastrand::u64(..1 << 25) & !WNR | IL;
        // Only the memory-encryption engine, which the model lacks, gives a parity error.
        details += u64::from(details & 0x3f == 0x18);
        let (access, esr) = match fastrand::u8(..10) {
            0 => (Access::Fetch, 0x20 << 26 | details),
            1..6 => (Access::Store, 0x24 << 26 | details | WNR),
            _ => (Access::Load, 0x24 << 26 | details),
        };
        let register = &mut self.vcpu.context.x[(esr >> 16 & 31) as usize % 31];
        let copy = |bytes: &mut Bytes| {
            let word = &mut bytes.as_chunks_mut::<8>().0[(ipa % PAGE / 8) as usize];
            match access {
                Access::Load => *register = u64::from_le_bytes(*word),
                Access::Store => *word = register.to_le_bytes(),
                Access::Fetch => {}
            }
        };
        let realm = state.words(self.realm, RD).expect("it has a REC");
        let done = translate(&state, realm, ipa, access).and_then(|(pa, is_non_secure)| {
            if is_non_secure {
                return self.world.monitor.machine.host_access(Pa(pa), copy);
            }
            state.realm_access(pa, copy);
            Some(())
        });
        drop(state);
        if done.is_some() {
            self.record(&Step::Access(self.rec, ipa, esr), Reply::Proceeds, |_| vec![]);
        }
        done.is_none().then_some([ipa, esr])
    }
}

fn choose_call(state: &State, realm: u64) -> (u32, Vec<u64>) {
    let either_width = |function: u32| if chance(20) { function & !smccc::SMC64 } else { function };
    let (base, cpu, slot) = (pick::protected(), mostly(one_of(&[0, 1, 1, 2])), fastrand::u64(..2));
    let flag = |percent| mostly(chance(percent).into());
    match fastrand::u16(..1000) {
        0 => (if chance(50) { psci::SYSTEM_OFF } else { psci::SYSTEM_RESET }, vec![]),
        1..6 => (psci::CPU_OFF, vec![]),
        6..20 => {
            (either_width(psci::CPU_SUSPEND), vec![mostly(0), mostly(base), fastrand::u64(..)])
        }
        20..60 => (either_width(psci::CPU_ON), vec![cpu, mostly(base), fastrand::u64(..)]),
        60..90 => (either_width(psci::AFFINITY_INFO), vec![cpu, mostly(0)]),
        90..100 => (rsi::ATTESTATION_TOKEN_INIT, vec![]),
        100..115 => (rsi::MEASUREMENT_EXTEND, vec![mostly(fastrand::u64(..6)), mostly(32)]),
        115..150 => (rsi::REALM_CONFIG, vec![mostly(base)]),
        150..260 => (rsi::HOST_CALL, vec![mostly(base + one_of(&[0, 0, 256, 3840]))]),
        260..310 => (rsi::IPA_STATE_GET, vec![mostly(base), pick::top(base)]),
        310..480 => {
            let ripas = flag(if base < 3 * PAGE { 80 } else { 20 });
            (rsi::IPA_STATE_SET, vec![mostly(base), pick::top(base), ripas, flag(60)])
        }
        480..600 => (ultra::CONSENT, vec![]),
        600..860 => {
            // Mostly the first slot offers and the second accepts, on the same terms.
            let offers = (slot == 0) == chance(95);
            let base = if chance(10) {
                base
            } else {
                (fastrand::u64(..2) + 3 * u64::from(!offers)) * PAGE
            };
            let own = name(state, realm);
            let is_peer = |other: &[u64]| other[rd::STAGE] == 1 && other[rd::NAME..][..4] != own;
            let peer = name(state, pick::granule_where(state, RD, is_peer));
            let terms =
                [mostly(slot), mostly(base), mostly(1 + realm / PAGE % 4 / 3), flag(70), mostly(7)];
            (
                if offers { ultra::GRANT_OFFER } else { ultra::GRANT_ACCEPT },
                [&terms[..], &peer].concat(),
            )
        }
        860..890 => (ultra::GRANT_STATE, vec![mostly(slot)]),
        890..970 => (ultra::GRANT_END, vec![mostly(slot)]),
        _ => {
            let others = [
                rsi::VERSION,
                rsi::FEATURES,
                rsi::MEASUREMENT_READ,
                ultra::DISCOVER,
                psci::VERSION,
            ];
            let function = if chance(80) {
                others[fastrand::usize(..others.len())]
            } else {
                rmi::DATA_DESTROY
            };
            (function, vec![mostly(1)])
        }
    }
}
