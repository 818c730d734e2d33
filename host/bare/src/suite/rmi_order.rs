//! Which failure is reported when a call has two, wherever the specification says.
//!
//! Each call here has a fault that comes late in the order. The rows then add one that comes first.

use redoubt_abi::call::Status;
use redoubt_abi::rmi::{
    self, ERROR_REALM, ERROR_REALM_OFF, ERROR_REC, EnterFlags, RecEnter, RecFlags, Ripas, error_rtt,
};
use redoubt_abi::{psci, rsi};
use zerocopy::FromZeros;

use crate::arch::smc;
use crate::check::{Command, Kind, Scene, during, linger, patterned_page};
use crate::cpus::Cpus;
use crate::memory::{BLOCK, GIB, PAGE, delegated, page_with};
use crate::realm::{FREE, READ_WRITE, Realm, UNPROTECTED, span};
use crate::rec::Rec;

const REC: [&str; 3] = ["rec_align", "rec_bound", "rec_gran_state"];

/// Where a walk in a [`Scene`] ends at level 0, in either half of the IPA space.
const NO_TABLE: u64 = span(0);

pub fn a_bad_rd_comes_before_the_state_of_the_realm() {
    let (scene, granule) = (Scene::new(), delegated(1).0);
    let params = page_with(&scene.realm.rec_params(RecFlags::empty())).0;
    for rd in Command::realms_that_are_not_new().map(|realm| realm.rd.0) {
        for call in [
            Command::new(&scene, rmi::REALM_ACTIVATE, [rd]),
            Command::new(&scene, rmi::REC_CREATE, [rd, granule, params]),
            Command::new(&scene, rmi::DATA_CREATE, [rd, granule, FREE.0, patterned_page(1).0, 0]),
            Command::new(&scene, rmi::RTT_INIT_RIPAS, [rd, FREE.0, PAGE]),
        ] {
            call.already_failing("realm_state", ERROR_REALM).needs_rd();
        }
    }
    let destroy = Command::new(&scene, rmi::REALM_DESTROY, [scene.realm.rd.0]);
    destroy.already_failing("realm_live", ERROR_REALM).needs_rd();
}

pub fn a_bad_rd_or_ipa_comes_before_the_walk_to_a_private_page() {
    let scene = Scene::new();
    let (rd, data, source) = (scene.realm.rd.0, delegated(1).0, patterned_page(1).0);
    let create = Command::new(&scene, rmi::DATA_CREATE, [rd, data, 0, source, 0]);
    let unknown = Command::new(&scene, rmi::DATA_CREATE_UNKNOWN, [rd, data, 0]);
    let destroy = Command::new(&scene, rmi::DATA_DESTROY, [rd, 0]);
    for (call, x, wrong_entry) in
        [(create, 3, Scene::ASSIGNED), (unknown, 3, Scene::ASSIGNED), (destroy, 2, Scene::VACANT)]
    {
        for (condition, ipa, level) in [("rtt_walk", NO_TABLE, 0), ("rtte_state", wrong_entry.0, 3)]
        {
            let call = call.with(x, ipa).already_failing(condition, error_rtt(level));
            call.needs_rd();
            call.needs_ipa_in_bounds(x);
            // The walk to the same place in the other half fails in the same way.
            call.rejects("ipa_bound", x, &[UNPROTECTED.0 + ipa]);
        }
    }
}

/// The conditions that come before a walk, for a call with the IPA in register `x`, then the level.
#[track_caller]
fn check_rd_ipa_and_level(call: &Command, x: usize) {
    call.needs_rd();
    call.needs_ipa_in_bounds(x);
    call.needs_level(x + 1, &[0]);
}

pub fn a_bad_rd_ipa_or_level_comes_before_the_walk_to_a_table() {
    let scene = Scene::new();
    let rd = scene.realm.rd.0;
    let create = Command::new(&scene, rmi::RTT_CREATE, [rd, delegated(1).0, 0, 3]);
    for (condition, ipa, level) in [("rtt_walk", NO_TABLE, 0), ("rtte_state", FREE.0, 2)] {
        let call = create.with(3, ipa).already_failing(condition, error_rtt(level));
        check_rd_ipa_and_level(&call, 3);
    }
    for (function, in_use) in [(rmi::RTT_DESTROY, "rtt_live"), (rmi::RTT_FOLD, "rtt_homo")] {
        for (condition, ipa, level) in
            [("rtt_walk", NO_TABLE, 0), ("rtte_state", BLOCK, 2), (in_use, FREE.0, 3)]
        {
            let call = Command::new(&scene, function, [rd, ipa, 3]);
            check_rd_ipa_and_level(&call.already_failing(condition, error_rtt(level)), 2);
        }
    }
}

pub fn a_bad_rd_ipa_or_level_comes_before_the_walk_to_a_shared_page() {
    let scene = Scene::new();
    for (function, wrong_entry) in
        [(rmi::RTT_MAP_UNPROTECTED, Scene::SHARED), (rmi::RTT_UNMAP_UNPROTECTED, UNPROTECTED)]
    {
        for (condition, ipa, level) in
            [("rtt_walk", UNPROTECTED.0 + NO_TABLE, 0), ("rtte_state", wrong_entry.0, 3)]
        {
            let call = Command::new(&scene, function, [scene.realm.rd.0, ipa, 3, GIB | READ_WRITE])
                .already_failing(condition, error_rtt(level));
            check_rd_ipa_and_level(&call, 2);
            call.rejects("ipa_bound", 2, &[ipa - UNPROTECTED.0]);
        }
    }
}

pub fn a_bad_rd_or_top_comes_before_the_walk_that_declares_ram() {
    let scene = Scene::new();
    let init = |base, top| Command::new(&scene, rmi::RTT_INIT_RIPAS, [scene.realm.rd.0, base, top]);
    init(BLOCK + PAGE, GIB).already_failing("base_align", error_rtt(2)).needs_rd();
    init(Scene::ASSIGNED.0, BLOCK).already_failing("rtte_state", error_rtt(3)).needs_rd();
    let call = init(BLOCK, BLOCK + PAGE).already_failing("no_progress", error_rtt(2));
    call.needs_rd();
    call.rejects("top_gran_align", 3, &[BLOCK + 1, BLOCK + PAGE + 1]);
}

pub fn a_bad_granule_base_or_top_comes_before_the_rest_of_a_ripas_change(cpus: Cpus<2>) {
    let mut scene = Scene::new();
    let mut rec = scene.realm.boot();
    let (rd, granule) = (scene.realm.rd.0, rec.granule.0);
    let set = |base, top| Command::new(&scene, rmi::RTT_SET_RIPAS, [rd, granule, base, top]);
    let ask = |rec: &mut Rec, base| {
        rec.until_exit(move || smc(rsi::IPA_STATE_SET, [base, GIB, Ripas::Ram as u64])).0
    };

    let running = || set(0, PAGE).already_failing("rec_state", ERROR_REC).needs(2, Kind::Rec, REC);
    during(&cpus, &scene.realm, || rec.call(linger), running);

    let job = ask(&mut rec, BLOCK + PAGE);
    let call = set(BLOCK + PAGE, GIB).already_failing("base_align", error_rtt(2));
    call.needs_rd();
    call.rejects("base_bound", 3, &[BLOCK + 2 * PAGE]);
    rec.finish(job);

    _ = ask(&mut rec, BLOCK);
    let call = set(BLOCK, BLOCK + PAGE).already_failing("no_progress", error_rtt(2));
    call.needs_rd();
    call.rejects("top_gran_align", 4, &[BLOCK + 1, BLOCK + PAGE + 1]);
    let foreign = set(BLOCK, GIB).with(1, Realm::new().rd.0);
    foreign.already_failing("rec_owner", ERROR_REC).needs(2, Kind::Rec, REC);
}

pub fn a_bad_granule_comes_before_the_state_of_a_rec(cpus: Cpus<2>) {
    let (scene, mut realm) = (Scene::new(), Realm::new());
    let [mut rec, mut other, asleep] = [RecFlags::RUNNABLE, RecFlags::RUNNABLE, RecFlags::empty()]
        .map(|flags| realm.add_rec(flags));
    let enter = Command::new(&scene, rmi::REC_ENTER, [rec.granule.0, page_with(&0_u64).0]);
    let destroy = Command::new(&scene, rmi::REC_DESTROY, [rec.granule.0]);
    let check = |call: &Command, condition, status: Status| {
        let call = call.clone().already_failing(condition, status);
        call.needs(1, Kind::Rec, REC);
        call.needs(2, Kind::Undelegated, ["run_align", "run_bound", "run_pas"]);
    };

    check(&enter, "realm_new", ERROR_REALM);
    realm.load_and_activate();
    rec.boot();
    other.boot();
    check(&enter.with(1, asleep.granule.0), "rec_runnable", ERROR_REC);
    check(&enter.with(2, page_with(&EnterFlags::EMULATED_MMIO).0), "rec_mmio", ERROR_REC);
    let mut bad_gic = RecEnter::new_zeroed();
    bad_gic.gic.hcr = 1;
    check(&enter.with(2, page_with(&bad_gic).0), "rec_gicv3", ERROR_REC);
    let running = || {
        check(&enter, "rec_state", ERROR_REC);
        destroy.already_failing("rec_state", ERROR_REC).needs(1, Kind::Rec, REC);
    };
    during(&cpus, &realm, || rec.call(linger), running);
    _ = rec.until_exit(|| smc(psci::AFFINITY_INFO, [1, 0]));
    check(&enter, "rec_psci", ERROR_REC);
    _ = other.until_exit(|| smc(psci::SYSTEM_OFF, []));
    check(&enter.with(1, other.granule.0), "system_off", ERROR_REALM_OFF);
}
