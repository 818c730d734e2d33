//! A realm's PSCI calls.

use redoubt_abi::call::Status;
use redoubt_abi::rmi::{self, Client, ExitReason, RecFlags};
use redoubt_abi::smccc::{SMC64, SVE_HINT};
use redoubt_abi::{Pa, psci, rsi, smccc};

use crate::arch::{Gprs, Smc, cpu, status};
use crate::check::{OK, assert_exit, conditions, during, linger, pattern, reclaim};
use crate::cpus::Cpus;
use crate::guest::entry;
use crate::realm::{Realm, UNPROTECTED, WIDTH};
use crate::rec::{Job, Rec};

/// A realm with an idle REC, and a second one that is off.
fn two_recs() -> (Realm, Rec, Rec) {
    let mut realm = Realm::new();
    let mut first = realm.add_rec(RecFlags::RUNNABLE);
    let mut params = realm.rec_params(RecFlags::empty());
    (params.pc, params.gprs) = (0, pattern(1));
    let second = realm.create_rec(&params);
    realm.load_and_activate();
    first.boot();
    (realm, first, second)
}

/// Makes a call with noise in all other registers. The exit must show the call and no more.
#[track_caller]
fn exit_for<const N: usize>(rec: &mut Rec, function: u32, arguments: [u64; N]) -> Job<Gprs> {
    let with_call = move |mut gprs: Gprs| {
        gprs[0] = function.into();
        gprs[1..=N].copy_from_slice(&arguments);
        gprs
    };
    let (job, exit) = rec.until_exit(move || with_gprs!("smc #0", with_call(pattern(1))));
    assert_exit(&exit, ExitReason::Psci, |exit| {
        exit.gprs = with_call([0; _]);
        exit.gprs[0] &= !u64::from(SVE_HINT);
    });
    job
}

/// Enters with noise in the host's registers, which the realm must not get. Returns its X0.
#[track_caller]
fn answer(rec: &mut Rec, job: Job<Gprs>) -> Status {
    rec.next.gprs = pattern(2);
    let gprs = rec.finish(job);
    assert_eq!((&gprs[1..4], &gprs[7..]), (&[0; 3][..], &pattern::<31>(1)[7..]));
    assert!((4..7).all(|x| gprs[x] != pattern::<31>(2)[x]));
    Status(gprs[0])
}

/// Makes a call about `target`, which the host completes with `verdict`.
#[track_caller]
fn ask<const N: usize>(
    (rec, target): (&mut Rec, Pa),
    function: u32,
    arguments: [u64; N],
    verdict: Status,
) -> Status {
    let job = exit_for(rec, function, arguments);
    assert_eq!(Smc.psci_complete(rec.granule, target, verdict.0).status, OK);
    answer(rec, job)
}

pub fn version_and_features_are_answered_without_an_exit() {
    let (_, mut rec) = Realm::running();
    for hint in [0, SVE_HINT] {
        assert_eq!(rec.call(move || status(psci::VERSION | hint, [])), Status(0x1_0001));
        assert_eq!(rec.call(move || status(psci::FEATURES | hint, [psci::CPU_OFF.into()])), OK);
    }
    assert!(rec.call(|| status(smccc::VERSION, [])).0 >= 0x1_0001);
    let mut offered = |function: u32| rec.call(move || status(psci::FEATURES, [function.into()]));
    for function in [psci::CPU_SUSPEND, psci::CPU_ON, psci::AFFINITY_INFO] {
        assert_eq!([offered(function), offered(function & !SMC64)], [OK; 2], "func_ok");
    }
    for function in [psci::CPU_OFF, psci::SYSTEM_OFF, psci::SYSTEM_RESET, psci::FEATURES] {
        assert_eq!(offered(function), OK, "func_ok");
    }
    assert_eq!(offered(smccc::VERSION), OK);
    let (migrate, system_suspend, system_reset_2) = (0xc400_0005, 0xc400_000e, 0xc400_0012);
    for function in [0, migrate, system_suspend, system_reset_2, rsi::VERSION] {
        assert_eq!(offered(function), Status::NOT_SUPPORTED, "func_not_ok");
    }
}

/// MPIDRs of no REC of [`two_recs`]. Some name the second if they are cut short.
const UNUSED: [u64; 7] = [2, 0x11, 1 << 8 | 1, 1 << 16 | 1, 1 << 32 | 1, 1 << 40 | 1, u64::MAX];

/// Checks that a call is refused with no exit, with and without the SVE hint.
#[track_caller]
fn assert_refused(rec: &mut Rec, condition: &str, function: u32, x: [u64; 2], expected: Status) {
    for function in [function, function | SVE_HINT] {
        assert_eq!(rec.call(move || status(function, x)), expected, "{condition}: {x:x?}");
    }
    conditions::note(function, condition);
}

pub fn cpu_on_failure_conditions() {
    let (_, mut first, mut second) = two_recs();
    let mut fails =
        |condition, x, status| assert_refused(&mut first, condition, psci::CPU_ON, x, status);
    for address in [UNPROTECTED.0, entry() | 1 << WIDTH, u64::MAX - 3] {
        fails("entry", [1, address], psci::INVALID_ADDRESS);
    }
    for target in UNUSED {
        fails("mpidr", [target, entry()], psci::INVALID_PARAMETERS);
    }
    fails("runnable", [0, entry()], psci::ALREADY_ON);
    conditions::assert_all_provoked(psci::CPU_ON);
    let target = second.granule;
    let mut start = |at, verdict| ask((&mut first, target), psci::CPU_ON, [1, at, 0], verdict);
    assert_eq!(start(entry(), psci::DENIED), psci::DENIED);
    assert_eq!(second.try_enter().err(), Some(rmi::ERROR_REC));
    assert_eq!(start(entry(), OK), OK);
    assert_eq!(start(0, OK), psci::ALREADY_ON, "runnable");
    second.boot();
}

pub fn affinity_info_failure_conditions() {
    let (_, mut first, second) = two_recs();
    let mut fails = |condition, x| {
        assert_refused(&mut first, condition, psci::AFFINITY_INFO, x, psci::INVALID_PARAMETERS);
    };
    [1, 3, u32::MAX.into()].into_iter().for_each(|level| fails("target_bound", [1, level]));
    UNUSED.into_iter().for_each(|target| fails("target_match", [target, 0]));
    conditions::assert_all_provoked(psci::AFFINITY_INFO);
    assert_eq!(first.call(|| status(psci::AFFINITY_INFO, [0, 0])), psci::AFFINITY_ON);
    let state = ask((&mut first, second.granule), psci::AFFINITY_INFO, [1, 0], OK);
    assert_eq!(state, psci::AFFINITY_OFF);
}

pub fn a_rec_goes_on_and_off_and_starts_afresh_each_time() {
    let (_, mut first, mut second) = two_recs();
    let target = second.granule;
    for cpu_on in [psci::CPU_ON, psci::CPU_ON & !SMC64, psci::CPU_ON | SVE_HINT] {
        let (context, hint) = (cpu_on.into(), cpu_on & SVE_HINT);
        assert_eq!(ask((&mut first, target), cpu_on, [1, entry(), context], OK), OK);
        let mut state = || ask((&mut first, target), psci::AFFINITY_INFO | hint, [1, 0], OK);
        assert_eq!(state(), psci::AFFINITY_ON);
        let gprs = second.boot();
        assert_eq!((gprs[0], &gprs[1..]), (context, &[0; 30][..]));
        let (caches, all_masked) = (1 << 12 | 1 << 2, 0xf << 6);
        let found = second.call(move || {
            let found = (cpu(), mrs!("sctlr_el1") & caches, mrs!("daif"));
            msr!("sctlr_el1", mrs!("sctlr_el1") | caches);
            msr!("daif", 0);
            found
        });
        assert_eq!(found, (1, 0, all_masked));
        _ = exit_for(&mut second, psci::CPU_OFF | hint, []);
        assert_eq!(second.try_enter().err(), Some(rmi::ERROR_REC));
        assert_eq!(state(), psci::AFFINITY_OFF);
    }
}

pub fn a_call_about_a_running_rec_can_be_completed(cpus: Cpus<2>) {
    let (realm, mut first, mut second) = two_recs();
    let target = second.granule;
    assert_eq!(ask((&mut first, target), psci::CPU_ON, [1, entry(), 0], OK), OK);
    second.boot();
    let meanwhile = || {
        assert_eq!(ask((&mut first, target), psci::AFFINITY_INFO, [1, 0], OK), psci::AFFINITY_ON);
        assert_eq!(ask((&mut first, target), psci::CPU_ON, [1, 0, 0], OK), psci::ALREADY_ON);
    };
    during(&cpus, &realm, || second.call(linger), meanwhile);
}

pub fn cpu_suspend_exits_and_needs_no_completion() {
    let (_, mut first, second) = two_recs();
    for hint in [0, SVE_HINT] {
        let job = exit_for(&mut first, psci::CPU_SUSPEND | hint, [1 << 16, 0x1234, 0x5678]);
        assert_eq!(Smc.psci_complete(first.granule, second.granule, 0).status, rmi::ERROR_INPUT);
        assert_eq!(answer(&mut first, job), OK);
    }
}

pub fn system_off_and_system_reset_end_the_whole_realm() {
    for function in [psci::SYSTEM_OFF, psci::SYSTEM_RESET].map(|f| [f, f | SVE_HINT]).concat() {
        let mut realm = Realm::new();
        let mut other = realm.add_rec(RecFlags::RUNNABLE);
        let mut rec = realm.boot();
        other.boot();
        _ = exit_for(&mut rec, function, []);
        for rec in [&mut rec, &mut other] {
            assert_eq!(rec.try_enter().err(), Some(rmi::ERROR_REALM_OFF));
        }
        reclaim([rec.destroy(), other.destroy(), realm.destroy()].concat());
    }
}
