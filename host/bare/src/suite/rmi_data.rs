//! A realm's private pages.

use redoubt_abi::rmi::{self, Client, DataFlags, RecFlags, Ripas, error_rtt};
use redoubt_abi::{Ipa, rsi, ultra};

use crate::arch::{Smc, smc, status};
use crate::check::{
    Command, Kind, OK, Scene, assert_abort, assert_missing_page, holds_pattern, is_wiped, noise,
    patterned_page, reclaim, translation_fault,
};
use crate::fault::{class, jump, load, store};
use crate::memory::{self, BLOCK, GIB, PAGE, delegated};
use crate::realm::{Entry, FREE, Realm, UNPROTECTED, span};

/// What `DATA_CREATE` and `DATA_CREATE_UNKNOWN` have in common.
fn check_data_and_ipa(call: &Command, data: u64) {
    call.needs(2, Kind::Delegated, ["data_align", "data_bound", "data_state"]);
    call.rejects("data_bound2", 2, &[data | 1 << 48]);
    call.needs_rd();
    call.needs_protected_page(3);
    for (level, ipa) in Scene::SHORT_WALKS {
        call.with(3, ipa).fails("rtt_walk", error_rtt(level));
    }
    call.with(3, Scene::ASSIGNED.0).fails("rtte_state", error_rtt(3));
}

pub fn data_create_failure_conditions() {
    let (scene, data, source) = (Scene::new(), delegated(1), patterned_page(1));
    let arguments = [scene.realm.rd.0, data.0, Scene::VACANT.0, source.0, 1];
    let call = Command::new(&scene, rmi::DATA_CREATE, arguments);
    call.needs(4, Kind::Undelegated, ["src_align", "src_bound", "src_pas"]);
    check_data_and_ipa(&call, data.0);
    call.needs_new_realm();
    call.needs_distinct_granules(&[1, 2, 4]);
    call.has_no_other_condition();
    call.succeeds([]);
    assert_eq!(scene.realm.entry(Scene::VACANT), Entry::assigned(3, data, Ripas::Ram));
    assert!(holds_pattern(source.0, 1));
    scene.assert_rim_is_only_of(|realm| {
        realm.add_data(Scene::VACANT, source, DataFlags::MEASURE_CONTENT);
    });
}

pub fn data_create_unknown_failure_conditions() {
    let (scene, data) = (Scene::new(), delegated(1));
    let arguments = [scene.realm.rd.0, data.0, Scene::VACANT.0];
    let call = Command::new(&scene, rmi::DATA_CREATE_UNKNOWN, arguments);
    check_data_and_ipa(&call, data.0);
    call.needs_distinct_granules(&[1, 2]);
    call.has_no_other_condition();
    call.succeeds([]);
    assert_eq!(scene.realm.entry(Scene::VACANT), Entry::assigned(3, data, Ripas::Empty));
}

pub fn data_destroy_failure_conditions() {
    let scene = Scene::new();
    let call = Command::new(&scene, rmi::DATA_DESTROY, [scene.realm.rd.0, Scene::ASSIGNED.0]);
    call.needs_rd();
    call.needs_protected_page(2);
    for ((level, ipa), top) in Scene::SHORT_WALKS.into_iter().zip([UNPROTECTED.0, span(0), GIB]) {
        call.with(2, ipa).fails_with("rtt_walk", error_rtt(level), [0, top, 0]);
    }
    call.with(2, Scene::VACANT.0).fails_with("rtte_state", error_rtt(3), [0, Scene::ASSIGNED.0, 0]);
    call.has_no_other_condition();
    call.succeeds([scene.data.0, BLOCK]);
    assert_eq!(scene.realm.entry(Scene::ASSIGNED), Entry::unassigned(3, Ripas::Destroyed));
    reclaim([scene.data]);
}

pub fn data_commands_change_the_ripas_as_specified() {
    use Ripas::{Destroyed, Empty, Ram};
    for (before, after_destroy) in [(Empty, Empty), (Ram, Destroyed), (Destroyed, Destroyed)] {
        let realm = Realm::new();
        let (unknown, copied) = (FREE, FREE + PAGE);
        for ipa in [unknown, copied] {
            if before != Empty {
                realm.declare_ram(ipa, 1);
            }
            if before == Destroyed {
                realm.back(ipa);
                assert_eq!(Smc.data_destroy(realm.rd, ipa).status, OK);
            }
        }
        let data = realm.add_data(copied, patterned_page(1), DataFlags::empty());
        assert_eq!(realm.entry(copied), Entry::assigned(3, data, Ram));
        let data = realm.back(unknown);
        assert_eq!(realm.entry(unknown), Entry::assigned(3, data, before));
        assert_eq!(Smc.data_destroy(realm.rd, unknown).ok(), Ok((data, copied)));
        assert_eq!(realm.entry(unknown), Entry::unassigned(3, after_destroy));
    }
}

pub fn a_realm_gets_a_copy_that_the_host_can_no_longer_change() {
    let (mut realm, source) = (Realm::new(), patterned_page(1));
    realm.add_data(FREE, source, DataFlags::empty());
    realm.add_data(FREE + PAGE, source, DataFlags::MEASURE_CONTENT);
    memory::write(source.0, &0_u64);
    assert!(realm.boot().call(|| holds_pattern(FREE.0, 1) && holds_pattern(FREE.0 + PAGE, 1)));
}

pub fn ram_is_backed_on_demand_with_a_wiped_page() {
    let mut realm = Realm::new();
    realm.declare_ram(FREE, 1);
    let mut rec = realm.boot();
    let (job, exit) = rec.until_exit(|| is_wiped(FREE.0));
    assert_missing_page(&exit, FREE);
    assert_missing_page(&rec.enter(), FREE);
    realm.back(FREE);
    assert!(rec.finish(job));
}

pub fn the_host_cannot_swap_a_page_under_a_realm() {
    let mut realm = Realm::new();
    realm.add_data(FREE, patterned_page(1), DataFlags::empty());
    let mut rec = realm.boot();
    assert_eq!(rec.call(|| load(FREE.0)), Ok(noise(1, 0)));
    assert_eq!(Smc.data_destroy(realm.rd, FREE).status, OK);
    assert_missing_page(&rec.until_exit(|| load(FREE.0)).1, FREE);
    let other = realm.back(FREE);
    assert_eq!(realm.entry(FREE), Entry::assigned(3, other, Ripas::Destroyed));
    assert_missing_page(&rec.enter(), FREE);

    // Nor by replacing the whole table.
    assert_eq!(Smc.data_destroy(realm.rd, FREE).status, OK);
    assert_eq!(Smc.rtt_destroy(realm.rd, FREE, 3).status, OK);
    let other = realm.back(FREE);
    assert_eq!(realm.entry(FREE), Entry::assigned(3, other, Ripas::Destroyed));
    assert_missing_page(&rec.enter(), FREE);
}

pub fn a_swapped_page_serves_no_access_and_no_call_of_the_realm() {
    let uses: [(u64, fn()); _] = [
        (class::LOWER_DATA_ABORT, || _ = store(FREE.0, 1)),
        (class::LOWER_INSTRUCTION_ABORT, || _ = jump(FREE.0)),
        (class::LOWER_DATA_ABORT, || _ = smc(rsi::REALM_CONFIG, [FREE.0])),
        (class::LOWER_DATA_ABORT, || _ = smc(rsi::HOST_CALL, [FREE.0])),
        (class::LOWER_DATA_ABORT, || _ = smc(ultra::realm::SEALING_KEY, [0, FREE.0])),
        (class::LOWER_DATA_ABORT, || {
            smc(rsi::ATTESTATION_TOKEN_INIT, []);
            smc(rsi::ATTESTATION_TOKEN_CONTINUE, [FREE.0, 0, PAGE]);
        }),
    ];
    // The table that remembers the loss stays, or is folded or destroyed and then made again.
    let table_commands = [None, Some(rmi::RTT_FOLD), Some(rmi::RTT_DESTROY)];
    // Each use leaves its REC stuck, and only four RECs of a realm can run.
    let rounds = uses.as_chunks::<3>().0.iter().flat_map(|uses| table_commands.map(|c| (uses, c)));
    for (&uses, table_command) in rounds {
        let mut realm = Realm::new();
        let pages = if table_command == Some(rmi::RTT_FOLD) { 512 } else { 1 };
        let ipas = || (0..pages).map(|index| FREE + index * PAGE);
        realm.declare_ram(FREE, pages);
        ipas().for_each(|ipa| _ = realm.back(ipa));
        let recs = uses.map(|_| realm.add_rec(RecFlags::RUNNABLE));
        realm.load_and_activate();
        ipas().for_each(|ipa| assert_eq!(Smc.data_destroy(realm.rd, ipa).status, OK));
        if let Some(function) = table_command {
            assert_eq!(status(function, [realm.rd.0, FREE.0, 3]), OK);
        }
        realm.back(FREE);
        for (mut rec, (class, use_page)) in recs.into_iter().zip(uses) {
            rec.boot();
            assert_abort(&rec.until_exit(use_page).1, translation_fault(class, 3), FREE);
        }
    }
}

pub fn a_page_that_a_refused_command_has_filled_reaches_no_realm() {
    let (mut realm, data) = (Realm::new(), delegated(1));
    realm.declare_ram(FREE, 1);
    let refusal = Smc.data_create(realm.rd, data, Ipa(GIB), patterned_page(1), DataFlags::empty());
    assert_ne!(refusal.status, OK);
    assert_eq!(Smc.data_create_unknown(realm.rd, data, FREE).status, OK);
    assert!(realm.boot().call(|| is_wiped(FREE.0)));
}
