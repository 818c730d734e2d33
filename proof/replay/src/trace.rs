//! From the trace of a machine with one CPU, on which KVM runs realms, to the model's steps.
//!
//! A trace has registers only. What the host put in its pages of parameters follows from the calls
//! around it, and from how KVM builds a realm. Of a realm's accesses it has those that exit.

use std::collections::BTreeMap;
use std::mem;

use anyhow::{Context, Result, bail, ensure};
use redoubt_abi::rmi::{self, EnterFlags, ExitReason, RealmFlags, RealmParams};
use redoubt_abi::rmi::{RecFlags, RecParams, RecRun};
use redoubt_abi::ultra::host as ultra;
use redoubt_abi::{Pa, rsi};
use redoubt_layout::map::IPA_BITS;
use redoubt_trace::{Answer, Call, Caller, End, Event, Exit, What};
use zerocopy::{FromZeros, transmute};

use crate::{Checker, Initiator, PAGE, Reply, Step, sparse};

/// The most RAM that a machine can have.
const GRANULES: u64 = (64 << 30) / PAGE;

/// Takes the model through `events`. It must give each call the same answer, and each exit the same
/// fields. Returns the checker's report.
pub fn replay(mut checker: Checker, events: &[Event]) -> Result<String> {
    ensure!(events.iter().all(|event| event.cpu == 0), "calls on several CPUs have no known order");
    checker.boot(GRANULES);
    let mut this = Replay { checker, delegated: vec![], recs: BTreeMap::new(), run: None };
    let mut rest = events;
    while let [event, later @ ..] = rest {
        match &event.what {
            What::Call(call) if event.caller == Caller::HOST => match event.answer() {
                Some(answer) => this.host_call(call, answer, later)?,
                None => break,
            },
            What::Call(call) => this.realm_call(call, later.first())?,
            What::Exit(exit) => this.exit(exit)?,
            _ => {}
        }
        rest = later;
    }
    this.checker.finish()
}

struct Replay<'a> {
    checker: Checker,
    /// The granules that the host has delegated since its last other call.
    delegated: Vec<u64>,
    /// By their addresses.
    recs: BTreeMap<u64, Rec<'a>>,
    run: Option<Run<'a>>,
}

struct Rec<'a> {
    realm: u64,
    /// The granule with its registers.
    registers: u64,
    /// The call with which it exited, and which has its answer by the next entry.
    call: Option<&'a Call>,
}

/// A `REC_ENTER` that has not ended.
#[derive(Clone, Copy)]
struct Run<'a> {
    rec: u64,
    page: u64,
    answer: &'a Answer,
}

/// X0 and the results.
fn registers(answer: &Answer) -> Vec<u64> {
    [&[answer.status.0], &answer.results[..]].concat()
}

/// The values, each after its index.
fn numbered(values: &[u64]) -> Vec<u64> {
    (0..).zip(values).flat_map(|(index, &value)| [index, value]).collect()
}

fn answer_to(call: &Call) -> Option<&Answer> {
    if let End::Answered(answer) = &call.end { Some(answer) } else { None }
}

impl<'a> Replay<'a> {
    fn host_call(&mut self, call: &Call, answer: &'a Answer, later: &[Event]) -> Result<()> {
        let step = Step::Call([&[call.number.into()], &call.arguments[..]].concat());
        let mut delegated = mem::take(&mut self.delegated);
        let mut oracle = &[][..];
        match (call.number, &call.arguments[..], &answer.results[..]) {
            (rmi::GRANULE_DELEGATE, &[pa], _) => self.delegated = [delegated, vec![pa]].concat(),
            (ultra::GRANULE_DELEGATE_RANGE, &[pa, _], &[done]) => {
                delegated.extend((0..done).map(|index| pa + index * PAGE));
                self.delegated = delegated;
            }
            (rmi::REALM_CREATE, &[rd, page], _) => {
                delegated.retain(|&pa| pa != rd);
                self.write(page, transmute!(realm_params(rd, &delegated, later)?));
            }
            (rmi::REC_CREATE, &[realm, rec, page], _) => {
                delegated.retain(|&pa| pa != rec);
                let index = self.recs.values().filter(|other| other.realm == realm).count();
                self.write(page, transmute!(rec_params(index as u64, &delegated)));
                let registers = *delegated.iter().min().context("a REC has no granules")?;
                self.recs.insert(rec, Rec { realm, registers, call: None });
            }
            (rmi::REC_DESTROY, &[rec], _) => drop(self.recs.remove(&rec)),
            (rmi::REC_ENTER, &[rec, page], _) if answer.condition.is_none() => {
                return self.enter(&step, Run { rec, page, answer });
            }
            // The ciphertext is not in the trace, so zeros stand for it on both ways.
            (ultra::PAGE_OUT, _, [_, tag @ ..]) => oracle = tag,
            (ultra::PAGE_IN, &[_, _, _, page, ..], _) => self.write(page, [0; 512]),
            _ => {}
        }
        self.returns(&step, oracle, answer);
        Ok(())
    }

    fn enter(&mut self, step: &Step, run: Run<'a>) -> Result<()> {
        let rec = self.recs.get_mut(&run.rec).context("an unknown REC is entered")?;
        let (call, vcpu) = (rec.call.take(), rec.registers);
        let mut page = RecRun::new_zeroed();
        let answer = call.and_then(|call| Some((call.number, answer_to(call)?)));
        if let Some((rsi::IPA_STATE_SET, answer)) = answer
            && answer.results.last() == Some(&1)
        {
            page.enter.flags = EnterFlags::REJECT_RIPAS;
        }
        self.write(run.page, transmute!(page));
        self.checker.step(step, &[], Reply::Proceeds);
        if let Some((_, answer)) = answer {
            self.checker.expect_words(vcpu, &numbered(&registers(answer)));
        }
        self.run = Some(run);
        Ok(())
    }

    fn realm_call(&mut self, call: &'a Call, next: Option<&Event>) -> Result<()> {
        const EXITS: [ExitReason; 3] =
            [ExitReason::Psci, ExitReason::RipasChange, ExitReason::HostCall];
        let run = self.run.context("a REC calls without running")?;
        self.compute(run.rec, &[&[call.number.into()], &call.arguments[..]].concat());
        let rec = self.recs.get_mut(&run.rec).context("an unknown REC calls")?;
        let exits = matches!(next, Some(Event { what: What::Exit(exit), .. })
            if EXITS.iter().any(|&reason| reason as u64 == exit.reason));
        if exits {
            rec.call = Some(call);
        } else if let Some(answer) = answer_to(call) {
            self.checker.step(&Step::Smc(run.rec), &registers(answer), Reply::Proceeds);
            self.checker.expect_words(rec.registers, &numbered(&registers(answer)));
        }
        // Otherwise it lacks a page. Its exit is that of an access, and it is made again.
        Ok(())
    }

    fn exit(&mut self, exit: &Exit) -> Result<()> {
        const WNR: u64 = 1 << 6;
        /// A wait has a timeout, in X0.
        const RV: u64 = 1 << 2;
        let Run { rec, page, answer } = self.run.take().context("a REC exits without running")?;
        let is = |reason: ExitReason| exit.reason == reason as u64;
        let step = if is(ExitReason::Sync) {
            // The syndrome names no register any more, and so X0.
            self.compute(rec, &[exit.gpr0]);
            // Only a store can lack permission, and the syndrome may not show that it was one.
            let store = if exit.esr & 0x3c == 0x0c { WNR } else { 0 };
            match exit.esr >> 26 {
                0x01 => Step::Wait(rec, exit.esr | RV),
                0x18 => Step::Signal(rec, exit.esr),
                _ => Step::Access(rec, exit.hpfar << 8 | exit.far, exit.esr | store),
            }
        } else if is(ExitReason::Irq) {
            Step::Interrupt(rec)
        } else if is(ExitReason::Fiq) || is(ExitReason::SError) {
            bail!("the model has no such exit as {exit:x?}");
        } else {
            Step::Smc(rec)
        };
        self.returns(&step, &[], answer);

        let mut expected = RecRun::new_zeroed();
        let fields = &mut expected.exit;
        (fields.exit_reason, fields.esr) = (exit.reason, exit.esr);
        (fields.far, fields.hpfar) = (exit.far, exit.hpfar);
        [fields.ripas_base.0, fields.ripas_top.0, fields.ripas_value] = exit.ripas;
        // What a host call shows comes from the realm's memory.
        fields.gprs[0] = if is(ExitReason::HostCall) { 0 } else { exit.gpr0 };
        let words: [u64; 512] = transmute!(expected);
        let traced = [256, 288, 289, 290, 320, 416, 417, 418];
        self.checker.expect_words(page, traced.map(|at| [at, words[at as usize]]).as_flattened());
        Ok(())
    }

    fn returns(&mut self, step: &Step, oracle: &[u64], answer: &Answer) {
        let condition = answer.condition.as_deref().unwrap_or_default();
        self.checker.step(step, oracle, Reply::Returns(&registers(answer), condition));
    }

    fn write(&mut self, page: u64, words: [u64; 512]) {
        self.checker.step(&Step::Write(page, Initiator::Cpu), &sparse(&words), Reply::Proceeds);
    }

    fn compute(&mut self, rec: u64, registers: &[u64]) {
        self.checker.step(&Step::Compute(rec), &numbered(registers), Reply::Proceeds);
    }
}

/// KVM delegates a realm's `roots` just before it makes the realm. A `later` call shows its SVE.
fn realm_params(rd: u64, roots: &[u64], later: &[Event]) -> Result<RealmParams> {
    let mut params = RealmParams::new_zeroed();
    (params.s2sz, params.num_bps, params.num_wps) = (IPA_BITS, 1, 1);
    params.rtt_base = Pa(*roots.iter().min().context("a realm has no root table")?);
    (params.rtt_level_start, params.rtt_num_start) = (1, roots.len() as u32);
    // Any that no other realm has will do.
    params.vmid = (rd / PAGE) as u16;
    let aux_count = later.iter().find_map(|event| match &event.what {
        What::Call(call) if call.number == rmi::REC_AUX_COUNT && call.arguments == [rd] => {
            event.answer()?.results.first()
        }
        _ => None,
    });
    if aux_count == Some(&4) {
        params.flags = RealmFlags::SVE;
    }
    Ok(params)
}

/// The same goes for a REC's `aux` granules. Only a realm's first REC starts on.
fn rec_params(index: u64, aux: &[u64]) -> RecParams {
    let mut params = RecParams::new_zeroed();
    if index == 0 {
        params.flags = RecFlags::RUNNABLE;
    }
    (params.mpidr, params.num_aux) = (index >> 4 << 8 | index & 15, aux.len() as u64);
    params.aux.iter_mut().zip(aux).for_each(|(to, &pa)| *to = Pa(pa));
    params
}
