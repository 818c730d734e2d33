//! The host can answer a realm's request, once. It cannot make one up, or change what was asked.

use core::mem::offset_of;

use redoubt_abi::psci;
use redoubt_abi::rmi::{self, Client, DataFlags, EnterFlags, RecExit, RecFlags, RecRun, Ripas};
use redoubt_abi::rsi::{Client as _, RipasFlags};

use crate::arch::{Gprs, Smc, smc};
use crate::check::{OK, holds_pattern, pattern, patterned_page, reclaim};
use crate::cpus::Cpus;
use crate::fault::load;
use crate::guest::{self, Message};
use crate::memory::{self, PAGE};
use crate::realm::{FREE, Realm, UNPROTECTED};
use crate::rec::Rec;

/// Changes the record of the last exit in the run page.
fn forge(rec: &Rec, change: impl FnOnce(&mut RecExit)) {
    let address = rec.run.0 + offset_of!(RecRun, exit) as u64;
    let mut exit = memory::read(address);
    change(&mut exit);
    memory::write(address, &exit);
}

/// Enters the REC with the forged record still in place, and returns the next exit.
fn enter_as_it_is(rec: &Rec, flags: EnterFlags) -> RecExit {
    let mut next = rec.next.clone();
    next.flags = flags;
    memory::write(rec.run.0, &next);
    assert_eq!(Smc.rec_enter(rec.granule, rec.run).status, OK);
    memory::read::<RecRun>(rec.run.0).exit
}

pub fn a_forged_syndrome_does_not_choose_the_register_that_a_load_fills() {
    const IS_WRITE: u64 = 1 << 6;
    let (_, mut rec) = Realm::running();
    let registers = || {
        let mut gprs: Gprs = pattern(1);
        gprs[1] = UNPROTECTED.0;
        gprs
    };
    type Instruction = fn(Gprs) -> Gprs;
    let accesses: [(Instruction, u64); _] = [
        (|gprs| with_gprs!("ldrb w5, [x1]", gprs), 0xff),
        (|gprs| with_gprs!("strb w5, [x1]", gprs), registers()[5]),
    ];
    for (access, x5) in accesses {
        _ = rec.until_exit(move || access(registers()));
        // A load of 64 bits into X30.
        forge(&rec, |exit| exit.esr = exit.esr & !IS_WRITE | 3 << 22 | 30 << 16 | 1 << 15);
        rec.next.gprs = [u64::MAX; _];
        let mut expected = registers();
        expected[5] = x5;
        assert_eq!(enter_as_it_is(&rec, EnterFlags::EMULATED_MMIO).gprs, expected);
    }
}

pub fn a_forged_or_replayed_request_changes_no_ripas() {
    let mut realm = Realm::new();
    let [given, kept] = [FREE, FREE + PAGE];
    for ipa in [given, kept] {
        realm.add_data(ipa, patterned_page(1), DataFlags::empty());
    }
    let mut rec = realm.boot();
    let granule = rec.granule;
    let set = |base| Smc.rtt_set_ripas(realm.rd, granule, base, base + PAGE).status;
    let ask = |ripas: Ripas| {
        move || Smc.ipa_state_set(given, kept, ripas as u64, RipasFlags::empty()).status
    };
    let ask_for_both = |exit: &mut RecExit| {
        exit.exit_reason = rmi::ExitReason::RipasChange as u64;
        (exit.ripas_base, exit.ripas_top, exit.ripas_value) = (given, kept + PAGE, 0);
    };

    forge(&rec, ask_for_both);
    assert_eq!(set(given), rmi::ERROR_INPUT);
    // The realm asks for RAM, and that is what it gets.
    let (job, _) = rec.until_exit(ask(Ripas::Ram));
    forge(&rec, ask_for_both);
    assert_eq!([set(given), set(kept)], [OK, rmi::ERROR_INPUT]);
    rec.finish(job);
    // A request that the host has let lapse cannot be carried out later.
    let (job, _) = rec.until_exit(ask(Ripas::Empty));
    rec.finish(job);
    assert_eq!(set(given), rmi::ERROR_INPUT);
    assert!(rec.call(move || holds_pattern(given.0, 1) && holds_pattern(kept.0, 1)));

    _ = rec.until_exit(ask(Ripas::Empty));
    assert_eq!(set(given), OK);
    assert_eq!(realm.entry(given).ripas, Ripas::Empty as u64);
}

pub fn an_answer_of_the_wrong_kind_has_no_effect() {
    let (_, mut rec) = Realm::running();
    let every_answer = EnterFlags::INJECT_SEA | EnterFlags::REJECT_RIPAS;
    let exits: [fn() -> bool; _] = [
        || attempt!("wfi", 7, 0) == Ok(7),
        || attempt!("msr icc_sgi1r_el1, x0", 7, 0) == Ok(7),
        || smc(psci::CPU_SUSPEND, [0, 0, 0]) == [0; 4],
        || {
            let mut message = Message::new(7, [0; _]);
            message.send();
            message.0.imm == 7
        },
    ];
    for exit in exits {
        // An abort comes first, and is over: the answer to it must not count a second time.
        let (job, _) = rec.until_exit(move || load(UNPROTECTED.0).is_err() && exit());
        rec.with(EnterFlags::INJECT_SEA | EnterFlags::TRAP_WFI).enter();
        rec.next.gprs = pattern(2);
        assert_eq!(rec.with(EnterFlags::EMULATED_MMIO).try_enter().err(), Some(rmi::ERROR_REC));
        assert!(rec.with(every_answer).finish(job));
    }
}

/// A realm with two idle RECs, and a third that is off and that the host has tried to prepare.
fn realm_with_a_rec_that_is_off() -> (Realm, [Rec; 2], Rec) {
    let mut realm = Realm::new();
    let mut callers = [(); 2].map(|()| realm.add_rec(RecFlags::RUNNABLE));
    let mut params = realm.rec_params(RecFlags::empty());
    (params.pc, params.gprs) = (UNPROTECTED.0, pattern(2));
    let target = realm.create_rec(&params);
    realm.load_and_activate();
    callers.iter_mut().for_each(|rec| _ = rec.boot());
    (realm, callers, target)
}

fn cpu_on(context: u64) -> impl Fn() -> u64 + Copy {
    move || smc(psci::CPU_ON, [2, guest::entry(), context])[0]
}

pub fn a_forged_psci_call_starts_no_rec_and_changes_no_start() {
    let (_, [mut caller, _], mut target) = realm_with_a_rec_that_is_off();
    let (calling, called) = (caller.granule, target.granule);
    let complete = || Smc.psci_complete(calling, called, 0).status;
    let start_elsewhere = |exit: &mut RecExit| {
        exit.exit_reason = rmi::ExitReason::Psci as u64;
        exit.gprs[..4].copy_from_slice(&[psci::CPU_ON.into(), 2, guest::entry() + 4, 666]);
    };

    forge(&caller, start_elsewhere);
    assert_eq!(complete(), rmi::ERROR_INPUT);
    let (job, _) = caller.until_exit(|| smc(psci::AFFINITY_INFO, [2, 0])[0]);
    forge(&caller, start_elsewhere);
    assert_eq!((complete(), caller.finish(job)), (OK, psci::AFFINITY_OFF.0));
    assert_eq!(target.try_enter().err(), Some(rmi::ERROR_REC));

    let (job, _) = caller.until_exit(cpu_on(7));
    forge(&caller, start_elsewhere);
    assert_eq!((complete(), caller.finish(job)), (OK, OK.0));
    assert_eq!(target.boot()[..2], [7, 0]);
    // The same call does not start it again once it has turned itself off.
    _ = target.until_exit(|| smc(psci::CPU_OFF, []));
    assert_eq!((complete(), target.try_enter().err()), (rmi::ERROR_INPUT, Some(rmi::ERROR_REC)));
}

pub fn a_rec_that_two_others_start_at_once_starts_for_one(cpus: Cpus<2>) {
    let (_, [mut first, mut second], mut target) = realm_with_a_rec_that_is_off();
    let called = target.granule;
    for _ in 0..20 {
        let jobs = (first.until_exit(cpu_on(1)).0, second.until_exit(cpu_on(2)).0);
        let complete = |rec: &Rec| assert_eq!(Smc.psci_complete(rec.granule, called, 0).status, OK);
        cpus.both(|| complete(&first), || complete(&second));
        let answers = [first.finish(jobs.0), second.finish(jobs.1)];
        let (ok, on) = (OK.0, psci::ALREADY_ON.0);
        assert_eq!(answers, if target.boot()[0] == 1 { [ok, on] } else { [on, ok] });
        _ = target.until_exit(|| smc(psci::CPU_OFF, []));
    }
}

pub fn another_realms_rec_in_the_granule_of_a_destroyed_one_is_not_started() {
    let (_, [mut caller, _], target) = realm_with_a_rec_that_is_off();
    _ = caller.until_exit(cpu_on(7));
    let granule = target.granule;
    reclaim(target.destroy().into_iter().filter(|&freed| freed != granule));
    let mut other = Realm::new();
    _ = [(); 2].map(|()| other.add_rec(RecFlags::empty()));
    let params = memory::page_with(&other.rec_params(RecFlags::empty()));
    assert_eq!(Smc.rec_create(other.rd, granule, params).status, OK);
    assert_eq!(Smc.psci_complete(caller.granule, granule, 0).status, rmi::ERROR_INPUT);
}
