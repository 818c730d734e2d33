//! A REC's life: creation, entry and destruction.

use redoubt_abi::call::Status;
use redoubt_abi::rmi::{
    self, Client, ERROR_INPUT, ERROR_REALM, ERROR_REC, EnterFlags, RecEnter, RecFlags, RecParams,
    Ripas,
};
use redoubt_abi::{Pa, psci, rsi};
use spin::mutex::SpinMutex;
use zerocopy::FromZeros;

use crate::arch::{Smc, cpu, smc};
use crate::check::flavour::Flavour;
use crate::check::{
    Command, Kind, OK, Scene, conditions, during, feature, holds_pattern, linger, noise, pattern,
    patterned_page, reclaim,
};
use crate::cpus::Cpus;
use crate::fault::load;
use crate::guest::{self, Message};
use crate::memory::{self, PAGE, delegated, page_with};
use crate::realm::{FREE, Realm, UNPROTECTED};
use crate::rec::Rec;

pub fn rec_aux_count_failure_conditions() {
    let scene = Scene::new();
    let call = Command::new(&scene, rmi::REC_AUX_COUNT, [scene.realm.rd.0]);
    call.needs_rd();
    call.has_no_other_condition();
    call.succeeds([scene.rec.aux.len() as u64]);
}

pub fn rec_create_failure_conditions() {
    let (scene, rec) = (Scene::new(), delegated(1));
    let valid = scene.realm.rec_params(RecFlags::RUNNABLE);
    let aux = &valid.aux[..valid.num_aux as usize];
    let arguments = [scene.realm.rd.0, rec.0, page_with(&valid).0];
    let call = Command::new(&scene, rmi::REC_CREATE, arguments).watching(aux);
    let rejects = |condition, change: &dyn Fn(&mut RecParams)| {
        let mut params = valid.clone();
        params.aux[aux.len()..].fill_with(|| delegated(1));
        change(&mut params);
        call.rejects(condition, 3, &[page_with(&params).0]);
    };

    call.needs(3, Kind::Undelegated, ["params_align", "params_bound", "params_pas"]);
    call.needs(2, Kind::Delegated, ["rec_align", "rec_bound", "rec_state"]);
    call.needs_rd();
    call.needs_new_realm();
    for mpidr in [0, 2, 1 << 8, 1 << 8 | 1, 1 << 16 | 1, 1 << 24 | 1] {
        rejects("mpidr_index", &|p| p.mpidr = mpidr);
    }
    let count = valid.num_aux;
    for wrong in [count.wrapping_sub(1), count + 1, 17, 1 << 32 | count, u64::MAX] {
        rejects("num_aux", &|p| p.num_aux = wrong);
    }
    check_auxiliary_granules(&call, &valid, rec);
    call.needs_distinct_granules(&[1, 2, 3]);
    check_number_of_recs(&scene);
    call.has_no_other_condition();
    call.succeeds([]);
    assert!(aux.iter().chain([&rec]).all(|&used| Smc.granule_undelegate(used).status != OK));
    scene.assert_rim_is_only_of(|realm| _ = realm.add_rec(RecFlags::RUNNABLE));
}

/// The conditions of each auxiliary granule in the `valid` parameters of `rec`.
fn check_auxiliary_granules(call: &Command, valid: &RecParams, rec: Pa) {
    let (aux, page) = (&valid.aux[..valid.num_aux as usize], memory::pages(1));
    for (index, &granule) in aux.iter().enumerate() {
        let rejects = |condition, bad: Pa| {
            let mut params = valid.clone();
            params.aux[index] = bad;
            memory::write(page.0, &params);
            call.rejects(condition, 3, &[page.0]);
        };
        rejects("aux_align", granule + PAGE / 2);
        rejects("aux_alias", rec);
        aux[..index].iter().for_each(|&earlier| rejects("aux_alias", earlier));
        rejects("aux_state", page);
        for bad in [Command::not_delegable(granule.0), call.other_than(Kind::Delegated)].concat() {
            rejects("aux_state", Pa(bad));
        }
    }
}

/// A realm takes as many RECs as is advertised, and one more for each that is destroyed.
fn check_number_of_recs(scene: &Scene) {
    let (mut realm, limit) = (Realm::new(), (1 << feature::MAX_RECS_ORDER.read()) - 1);
    let last = (0..limit).map(|_| realm.add_rec(RecFlags::empty())).reduce(|_, rec| rec).unwrap();
    let params = page_with(&realm.rec_params(RecFlags::empty()));
    let call = Command::new(scene, rmi::REC_CREATE, [realm.rd.0, delegated(1).0, params.0]);
    call.fails("num_recs", ERROR_REALM);
    // The specification puts these first.
    call.needs_rd();
    last.destroy();
    call.succeeds([]);
}

pub fn a_rec_with_sve_has_each_of_its_auxiliary_granules_checked_and_freed() {
    let (scene, realm, rec) = (Scene::new(), Flavour::Full.realm(), delegated(1));
    let valid = realm.rec_params(RecFlags::RUNNABLE);
    let aux = &valid.aux[..valid.num_aux as usize];
    let arguments = [realm.rd.0, rec.0, page_with(&valid).0];
    let call = Command::new(&scene, rmi::REC_CREATE, arguments).watching(aux);
    for num_aux in 0..valid.num_aux {
        let mut too_few = valid.clone();
        too_few.num_aux = num_aux;
        call.rejects("num_aux", 3, &[page_with(&too_few).0]);
    }
    check_auxiliary_granules(&call, &valid, rec);
    call.succeeds([]);
    assert!(aux.iter().all(|&used| Smc.granule_undelegate(used).status != OK));
    assert_eq!(Smc.rec_destroy(rec).status, OK);
    reclaim(aux.iter().copied());
}

pub fn a_destroyed_recs_mpidr_is_not_used_again() {
    let mut realm = Realm::new();
    let params = realm.rec_params(RecFlags::RUNNABLE);
    realm.create_rec(&params).destroy();
    assert_eq!(Smc.rec_create(realm.rd, delegated(1), page_with(&params)).status, ERROR_INPUT);
    assert_eq!(realm.boot().call(cpu), 1);
}

pub fn a_rec_starts_with_its_parameters_and_nothing_else() {
    let mut realm = Realm::new();
    let recs = [0, 1, 2].map(|index| {
        let mut params = realm.rec_params(RecFlags::RUNNABLE);
        params.gprs = pattern(index);
        (index, realm.create_rec(&params))
    });
    realm.load_and_activate();
    for (index, mut rec) in recs {
        rec.next.gprs = pattern(9);
        let gprs = rec.boot();
        assert_eq!((&gprs[..8], &gprs[8..]), (&pattern::<8>(index)[..], &[0; 23][..]));
        let state = rec.call(|| (mrs!("mpidr_el1"), mrs!("daif"), mrs!("sctlr_el1") & 0b101));
        assert_eq!(state, (1 << 31 | index, 0xf << 6, 0));
    }
}

pub fn rec_destroy_failure_conditions(cpus: Cpus<2>) {
    let (scene, (realm, mut rec)) = (Scene::new(), Realm::running());
    let call = Command::new(&scene, rmi::REC_DESTROY, [rec.granule.0]).watching(&rec.aux);
    call.needs(1, Kind::Rec, ["rec_align", "rec_bound", "rec_gran_state"]);
    during(&cpus, &realm, || rec.call(linger), || call.fails("rec_state", ERROR_REC));
    call.has_no_other_condition();
    call.succeeds([]);
    call.fails("rec_gran_state", ERROR_INPUT);
    reclaim(rec.aux.into_iter().chain([rec.granule]));
}

pub fn rec_enter_failure_conditions(cpus: Cpus<2>) {
    check_first_entry();
    check_later_entries(&cpus);
    conditions::assert_all_provoked(rmi::REC_ENTER);
}

fn check_first_entry() {
    let mut scene = Scene::new();
    let asleep = scene.realm.add_rec(RecFlags::empty());
    let valid = RecEnter::new_zeroed();
    let call = Command::new(&scene, rmi::REC_ENTER, [scene.rec.granule.0, page_with(&valid).0]);
    let refuses = |condition, change: &dyn Fn(&mut RecEnter)| {
        let mut enter = valid.clone();
        change(&mut enter);
        let run = page_with(&enter);
        call.with(2, run.0).watching(&[run]).fails(condition, ERROR_REC);
    };

    call.fails("realm_new", ERROR_REALM);
    scene.realm.load_and_activate();
    call.needs(2, Kind::Undelegated, ["run_align", "run_bound", "run_pas"]);
    call.needs(1, Kind::Rec, ["rec_align", "rec_bound", "rec_gran_state"]);
    call.with(1, asleep.granule.0).fails("rec_runnable", ERROR_REC);
    refuses("rec_mmio", &|enter| enter.flags = EnterFlags::EMULATED_MMIO);
    for bit in (0..64).filter(|bit| !matches!(bit, 1..=7 | 14)) {
        refuses("rec_gicv3", &|enter| enter.gic.hcr = 1 << bit);
    }
    let (pending, hardware, reserved, special) = (1 << 62, 1 << 61, 1 << 56, 1020);
    for index in 0..=feature::GICV3_NUM_LRS.read() as usize {
        for bad in [hardware | 32, reserved | 32, special] {
            refuses("rec_gicv3", &|enter| enter.gic.lrs[index] = pending | bad);
        }
        for twin in 0..index {
            refuses("rec_gicv3", &|enter| {
                [enter.gic.lrs[twin], enter.gic.lrs[index]] = [pending | 32; 2];
            });
        }
    }
    call.needs_distinct_granules(&[1, 2]);
    call.succeeds([]);
}

fn check_later_entries(cpus: &Cpus<2>) {
    let (scene, mut realm) = (Scene::new(), Realm::new());
    realm.declare_ram(FREE, 1);
    let [mut rec, mut other] = [(); 2].map(|()| realm.add_rec(RecFlags::RUNNABLE));
    realm.load_and_activate();
    rec.boot();
    let call = Command::new(&scene, rmi::REC_ENTER, [rec.granule.0, page_with(&0_u64).0]);
    let emulated = call.with(2, page_with(&EnterFlags::EMULATED_MMIO).0);

    during(cpus, &realm, || rec.call(linger), || call.fails("rec_state", ERROR_REC));

    // An access can be emulated only once, and only if it is a simple one to a shared address.
    let (job, _) = rec.until_exit(|| load(UNPROTECTED.0));
    rec.with(EnterFlags::EMULATED_MMIO).finish(job).unwrap();
    emulated.fails("rec_mmio", ERROR_REC);
    let (job, _) = rec.until_exit(|| attempt!("ldp x0, x2, [x1]", 0, UNPROTECTED.0));
    emulated.fails("rec_mmio", ERROR_REC);
    rec.with(EnterFlags::INJECT_SEA).finish(job).unwrap_err();
    let (job, _) = rec.until_exit(|| load(FREE.0));
    emulated.fails("rec_mmio", ERROR_REC);
    realm.back(FREE);
    assert_eq!(rec.finish(job), Ok(0));

    let (job, _) = rec.until_exit(|| smc(psci::AFFINITY_INFO, [1, 0]));
    call.fails("rec_psci", ERROR_REC);
    assert_eq!(Smc.psci_complete(rec.granule, other.granule, 0).status, OK);
    rec.finish(job);

    other.boot();
    _ = other.until_exit(|| smc(psci::SYSTEM_OFF, []));
    let untouched = patterned_page(1);
    call.fails("system_off", Status(0x102));
    assert!(Smc.rec_enter(rec.granule, untouched).status != OK && holds_pattern(untouched.0, 1));
}

pub fn a_refused_entry_leaves_what_the_rec_waits_for() {
    fn refuse(rec: &mut Rec, flags: EnterFlags) {
        (rec.next.gic.hcr, rec.next.gprs) = (1, pattern(1));
        assert_eq!(rec.with(flags).try_enter().err(), Some(ERROR_REC));
        (rec.next.gic.hcr, rec.next.gprs) = (0, pattern(2));
    }
    let (realm, mut rec) = Realm::running();
    realm.add_tables(FREE, 3);

    let (job, _) = rec.until_exit(|| load(UNPROTECTED.0));
    refuse(&mut rec, EnterFlags::EMULATED_MMIO);
    refuse(&mut rec, EnterFlags::INJECT_SEA);
    assert_eq!(rec.with(EnterFlags::EMULATED_MMIO).finish(job), Ok(noise(2, 0)));

    let (job, _) = rec.until_exit(|| {
        let mut message = Message::new(0xffff, [0; _]);
        message.send();
        message.0.gprs
    });
    refuse(&mut rec, EnterFlags::empty());
    assert_eq!(rec.finish(job), pattern(2));

    let (job, _) = rec.until_exit(|| smc(rsi::IPA_STATE_SET, [FREE.0, PAGE, Ripas::Ram as u64]));
    refuse(&mut rec, EnterFlags::REJECT_RIPAS);
    assert_eq!(Smc.rtt_set_ripas(realm.rd, rec.granule, FREE, FREE + PAGE).status, OK);
    assert_eq!(rec.finish(job), [OK.0, PAGE, 0, 0]);
}

pub fn rec_enter_fails_if_the_run_page_is_delegated_meanwhile(cpus: Cpus<2>) {
    let (realm, mut rec) = Realm::running();
    let (page, _) = (rec.run, rec.start(linger));
    let run = || assert_eq!(rec.try_enter().err(), Some(ERROR_INPUT));
    during(&cpus, &realm, run, || assert_eq!(Smc.granule_delegate(page).status, OK));
    reclaim([page]);
    assert_eq!(rec.call(|| 7), 7);
}

pub fn a_rec_moves_between_cpus(cpus: Cpus<4>) {
    let (_realm, mut rec) = Realm::running();
    rec.call(|| msr!("tpidr_el1", 0));
    let rec = SpinMutex::<_>::new(rec);
    cpus.each(|_| {
        for _ in 0..10 {
            rec.lock().call(|| msr!("tpidr_el1", mrs!("tpidr_el1") + 1));
        }
    });
    assert_eq!(rec.lock().call(|| (mrs!("tpidr_el1"), cpu())), (40, 0));
}

pub fn psci_complete_failure_conditions() {
    let (scene, mut realm, mut foreign) = (Scene::new(), Realm::new(), Realm::new());
    let flags = [RecFlags::RUNNABLE, RecFlags::empty(), RecFlags::empty()];
    let [mut caller, mut target, mut third] = flags.map(|flags| realm.add_rec(flags));
    let [_, foreign_target, _] = flags.map(|flags| foreign.add_rec(flags));
    realm.load_and_activate();
    caller.boot();
    let call = Command::new(&scene, rmi::PSCI_COMPLETE, [caller.granule.0, target.granule.0, 0]);
    let cpu_on = || smc(psci::CPU_ON, [1, guest::entry(), 0])[0];

    call.fails("pending", ERROR_INPUT);
    let (job, _) = caller.until_exit(cpu_on);
    call.rejects("alias", 2, &[caller.granule.0]);
    call.needs(1, Kind::Rec, ["calling_align", "calling_bound", "calling_state"]);
    call.needs(2, Kind::Rec, ["target_align", "target_bound", "target_state"]);
    call.rejects("owner", 2, &[foreign_target.granule.0]);
    call.rejects("target", 2, &[third.granule.0]);
    let others = [1, -1, -2, -4, -9, 1 << 32, 0xffff_fffd].map(i64::cast_unsigned);
    call.rejects("status", 3, &others);
    assert_eq!([&mut target, &mut third].map(|rec| rec.try_enter().err()), [Some(ERROR_REC); 2]);
    call.needs_distinct_granules(&[1, 2]);
    call.has_no_other_condition();
    call.succeeds([]);
    call.fails("pending", ERROR_INPUT);
    assert_eq!(caller.finish(job), 0);

    // The host may deny only the start of a CPU that is off.
    let (job, _) = caller.until_exit(cpu_on);
    call.rejects("status", 3, &[psci::DENIED.0]);
    call.succeeds([]);
    assert_eq!(caller.finish(job), psci::ALREADY_ON.0);
    _ = caller.until_exit(|| smc(psci::AFFINITY_INFO, [2, 0]));
    let call = call.with(2, third.granule.0);
    call.rejects("status", 3, &[psci::DENIED.0, psci::AFFINITY_OFF.0]);
    call.succeeds([]);
}
