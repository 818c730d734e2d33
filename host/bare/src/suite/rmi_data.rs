//! A realm's private pages.

use redoubt_abi::rmi::{self, Client, DataFlags, Ripas, error_rtt};

use crate::arch::Smc;
use crate::check::{
    Command, Kind, OK, Scene, assert_missing_page, holds_pattern, is_wiped, noise, patterned_page,
    reclaim,
};
use crate::fault::load;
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
    call.rejects("src_pas", 4, &[data.0]);
    check_data_and_ipa(&call, data.0);
    call.needs_new_realm();
    call.succeeds([]);
    assert_eq!(scene.realm.entry(Scene::VACANT), Entry::assigned(3, data, Ripas::Ram));
    assert!(holds_pattern(source.0, 1));
}

pub fn data_create_unknown_failure_conditions() {
    let (scene, data) = (Scene::new(), delegated(1));
    let arguments = [scene.realm.rd.0, data.0, Scene::VACANT.0];
    let call = Command::new(&scene, rmi::DATA_CREATE_UNKNOWN, arguments);
    check_data_and_ipa(&call, data.0);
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
