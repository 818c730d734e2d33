//! The range ultracalls: how they fail, where they stop, and what they wipe.

use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use redoubt_abi::rmi::{Client, DataFlags, Ripas, error_rtt};
use redoubt_abi::ultra::host::{self, Client as _};
use redoubt_abi::ultra::{MAX_COPIED_RANGE, MAX_RANGE};
use redoubt_abi::{Ipa, Pa};

use crate::arch::Smc;
use crate::check::{
    Command, Kind, OK, Scene, assert_missing_page, assert_out_of_reach, during, holds_pattern,
    is_wiped, linger, noise, reclaim, write_pattern,
};
use crate::cpus::Cpus;
use crate::fault::load;
use crate::memory::{self, BLOCK, GIB, PAGE, delegated, granules};
use crate::platform;
use crate::realm::{Entry, FREE, Realm, UNPROTECTED, span};

const MEASURED: DataFlags = DataFlags::MEASURE_CONTENT;

/// `count` unused granules, each with the pattern of its index.
fn patterned(count: u64) -> Pa {
    let start = memory::pages(count);
    (0..count).for_each(|index| write_pattern(start.0 + index * PAGE, index));
    start
}

pub fn delegation_failure_conditions() {
    let (scene, start) = (Scene::new(), patterned(2));
    for (function, kind) in [
        (host::GRANULE_DELEGATE_RANGE, Kind::Undelegated),
        (host::GRANULE_UNDELEGATE_RANGE, Kind::Delegated),
    ] {
        let call = Command::new(&scene, function, [start.0, 2]).watching(&[start + PAGE]);
        call.needs(1, kind, ["gran_align", "gran_bound", "gran_state"]);
        call.rejects("count_valid", 2, &[0]);
        call.succeeds([2]);
    }
}

/// What `DATA_CREATE_RANGE` and `DATA_CREATE_UNKNOWN_RANGE` have in common.
fn check_data_and_ipa(call: &Command, count_register: usize) {
    call.needs(2, Kind::Delegated, ["data_align", "data_bound", "data_state"]);
    call.needs_rd();
    call.needs_protected_page(3);
    for (level, ipa) in Scene::SHORT_WALKS {
        call.with(3, ipa).fails("rtt_walk", error_rtt(level));
    }
    call.with(3, Scene::ASSIGNED.0).fails("rtte_state", error_rtt(3));
    call.rejects("count_valid", count_register, &[0]);
}

pub fn data_create_range_failure_conditions() {
    let (scene, data) = (Scene::new(), delegated(2));
    let arguments = [scene.realm.rd.0, data.0, Scene::VACANT.0, patterned(2).0, 1, 2];
    let call = Command::new(&scene, host::DATA_CREATE_RANGE, arguments).watching(&[data + PAGE]);
    call.needs(4, Kind::Undelegated, ["src_align", "src_bound", "src_pas"]);
    check_data_and_ipa(&call, 6);
    call.needs_new_realm();
    call.succeeds([2]);
}

pub fn data_create_unknown_range_failure_conditions() {
    let (scene, data) = (Scene::new(), delegated(2));
    let arguments = [scene.realm.rd.0, data.0, Scene::VACANT.0, 2];
    let call =
        Command::new(&scene, host::DATA_CREATE_UNKNOWN_RANGE, arguments).watching(&[data + PAGE]);
    check_data_and_ipa(&call, 4);
    call.succeeds([2]);
}

pub fn data_destroy_range_failure_conditions() {
    let scene = Scene::new();
    let arguments = [scene.realm.rd.0, Scene::ASSIGNED.0, 2];
    let call = Command::new(&scene, host::DATA_DESTROY_RANGE, arguments);
    call.needs_rd();
    call.needs_protected_page(2);
    for ((level, ipa), top) in Scene::SHORT_WALKS.into_iter().zip([UNPROTECTED.0, span(0), GIB]) {
        call.with(2, ipa).fails_with("rtt_walk", error_rtt(level), [0, top, 0]);
    }
    call.with(2, Scene::VACANT.0).fails_with("rtte_state", error_rtt(3), [0, Scene::ASSIGNED.0, 0]);
    call.rejects("count_valid", 3, &[0]);
    call.succeeds([scene.data.0, BLOCK, 1]);
}

pub fn a_call_does_bounded_work_whatever_the_count() {
    let (realm, start, source) = (Realm::new(), memory::pages(1024), memory::pages(64));
    let (rd, all, second) = (realm.rd, u64::MAX, start + BLOCK);
    [FREE, FREE + BLOCK].into_iter().for_each(|ipa| realm.add_tables(ipa, 3));
    assert_eq!(Smc.granule_delegate_range(start + PAGE, all).ok(), Ok(MAX_RANGE - 1));
    assert_eq!(Smc.granule_delegate_range(second, all).ok(), Ok(MAX_RANGE));

    // Only the IPA's block bounds the data calls. The granules may lie in two.
    let data = start + 100 * PAGE;
    let copied = Smc.data_create_range(rd, data, FREE, source, MEASURED, all);
    assert_eq!(copied.ok(), Ok(MAX_COPIED_RANGE));
    let at = MAX_COPIED_RANGE * PAGE;
    let wiped = Smc.data_create_unknown_range(rd, data + at, FREE + at, all);
    assert_eq!(wiped.ok(), Ok(MAX_RANGE - MAX_COPIED_RANGE));
    assert_eq!(realm.entry(FREE + BLOCK), Entry::unassigned(3, Ripas::Empty));
    assert_eq!(Smc.data_create_unknown(rd, data + BLOCK, FREE + BLOCK).status, OK);
    assert_eq!(Smc.data_destroy_range(rd, FREE, all).ok(), Ok((data, FREE + BLOCK, MAX_RANGE)));

    assert_eq!(Smc.granule_undelegate_range(start + PAGE, all).ok(), Ok(MAX_RANGE - 1));
    assert_eq!(Smc.granule_undelegate_range(second, all).ok(), Ok(100));
}

pub fn a_range_ends_with_ram_and_with_the_protected_space() {
    let (realm, last_two) = (Realm::new(), Pa(platform::ram().end - 2 * PAGE));
    let (rd, last_page) = (realm.rd, Ipa(UNPROTECTED.0 - PAGE));
    [FREE, last_page, UNPROTECTED].into_iter().for_each(|ipa| realm.add_tables(ipa, 3));
    assert_eq!(Smc.data_create_range(rd, delegated(4), FREE, last_two, MEASURED, 4).ok(), Ok(2));
    assert_eq!(Smc.granule_delegate_range(last_two, 4).ok(), Ok(2));
    assert_eq!(Smc.data_create_unknown_range(rd, last_two, FREE + 8 * PAGE, 4).ok(), Ok(2));
    assert_eq!(Smc.data_create_unknown_range(rd, delegated(4), last_page, 4).ok(), Ok(1));
}

pub fn a_range_stops_before_a_granule_that_is_in_use() {
    let (realm, start) = (Realm::new(), patterned(8));
    let (rd, table, after) = (realm.rd, start + 3 * PAGE, start + 4 * PAGE);
    realm.add_tables(FREE, 2);
    assert_eq!(Smc.granule_delegate(table).status, OK);
    assert_eq!(Smc.rtt_create(rd, table, FREE, 3).status, OK);
    assert_eq!(Smc.granule_delegate_range(start, 8).ok(), Ok(3));
    assert!(holds_pattern(after.0, 4));
    assert_eq!(Smc.granule_delegate_range(after, 4).ok(), Ok(4));

    assert_eq!(Smc.data_create_unknown_range(rd, start, FREE, 8).ok(), Ok(3));
    assert_eq!(Smc.data_create_unknown_range(rd, after, FREE + 3 * PAGE, 1).ok(), Ok(1));
    // The fourth page is mapped too, but its granule does not follow the third's.
    assert_eq!(Smc.data_destroy_range(rd, FREE, 8).ok(), Ok((start, FREE + 3 * PAGE, 3)));
    assert_eq!(Smc.granule_undelegate_range(start, 8).ok(), Ok(3));
    assert_eq!(realm.entry(FREE + 3 * PAGE), Entry::assigned(3, after, Ripas::Empty));

    // A source that runs into the call's own granules.
    let copied =
        Smc.data_create_range(rd, after + PAGE, FREE + 8 * PAGE, start + PAGE, MEASURED, 3);
    assert_eq!(copied.ok(), Ok(2));
    reclaim([after + 3 * PAGE]);
}

pub fn each_granule_of_a_range_is_wiped_both_ways_and_no_other() {
    let mut realm = Realm::new();
    let sizes = [1, 8, 9, 64, 65, 510, 66, 2];
    let places = (0..).map(|index| FREE + index * BLOCK).zip(sizes);
    places.clone().for_each(|(ipa, count)| realm.declare_ram(ipa, count));
    let (rd, mut rec) = (realm.rd, realm.boot());
    for (ipa, count) in places {
        let before = patterned(count + 2);
        let (start, after) = (before + PAGE, before + (count + 1) * PAGE);
        assert_eq!(Smc.granule_delegate_range(start, count).ok(), Ok(count));
        granules(start, count).for_each(assert_out_of_reach);
        assert_eq!(Smc.data_create_unknown_range(rd, start, ipa, count).ok(), Ok(count));
        let pages = move || (0..count).map(move |index| ipa.0 + index * PAGE);
        assert!(rec.call(move || pages().all(is_wiped)), "{count}");
        rec.call(move || pages().for_each(|page| write_pattern(page, 7)));

        assert_eq!(Smc.data_destroy_range(rd, ipa, count).ok(), Ok((start, ipa + BLOCK, count)));
        assert_eq!(Smc.granule_undelegate_range(start, count).ok(), Ok(count));
        assert!(granules(start, count).all(|granule| is_wiped(granule.0)), "{count}");
        assert!(holds_pattern(before.0, 0) && holds_pattern(after.0, count + 1));
    }
}

pub fn a_destroyed_range_is_gone_at_once_for_a_rec_on_another_cpu(cpus: Cpus<2>) {
    const COUNT: u64 = 16;
    for gone in [0, 9, COUNT - 1].map(|index| FREE + index * PAGE) {
        let (mut realm, data) = (Realm::new(), delegated(COUNT));
        realm.add_tables(FREE, 3);
        let copied = Smc.data_create_range(realm.rd, data, FREE, patterned(COUNT), MEASURED, COUNT);
        assert_eq!(copied.ok(), Ok(COUNT));
        let mut rec = realm.boot();
        let use_the_page = move || {
            assert!(holds_pattern(gone.0, gone.0 / PAGE));
            linger();
            load(gone.0)
        };
        let run = || assert_missing_page(&rec.until_exit(use_the_page).1, gone);
        let destroy = || assert_eq!(Smc.data_destroy_range(realm.rd, FREE, COUNT).results.2, COUNT);
        during(&cpus, &realm, run, destroy);
    }
}

pub fn each_granule_goes_to_one_of_the_ranges_that_race_for_it(cpus: Cpus<4>) {
    const COUNT: u64 = 512;
    let (start, realms) = (memory::pages(COUNT), [(); 4].map(|()| Realm::new()));
    realms.iter().for_each(|realm| realm.add_tables(FREE, 3));
    let race = |attempt: &(dyn Fn(usize, u64, u64) -> u64 + Sync)| {
        let wins: Vec<AtomicU64> = (0..COUNT).map(|_| AtomicU64::new(0)).collect();
        cpus.each(|cpu| {
            // Each CPU tries every start once, in an order of its own.
            for step in 0..COUNT {
                let first = step * (2 * cpu as u64 + 37) % COUNT;
                let done = attempt(cpu, first * PAGE, 1 + noise(cpu as u64, step as usize) % 8);
                (first..first + done).for_each(|won| _ = wins[won as usize].fetch_add(1, SeqCst));
            }
        });
        assert!(wins.iter().all(|wins| wins.load(SeqCst) == 1), "{wins:?}");
    };
    race(&|_, at, count| Smc.granule_delegate_range(start + at, count).results);
    race(&|cpu, at, count| {
        Smc.data_create_unknown_range(realms[cpu].rd, start + at, FREE + at, count).results
    });
    race(&|_, at, count| {
        let destroy = |realm: &Realm| Smc.data_destroy_range(realm.rd, FREE + at, count).ok().ok();
        realms.iter().find_map(destroy).map_or(0, |(_, _, done)| done)
    });
    race(&|_, at, count| Smc.granule_undelegate_range(start + at, count).results);
}
