//! Creating, reading and destroying tables, and mapping the host's memory.

use redoubt_abi::rmi::{self, Client, EntryState, Ripas, error_rtt};
use redoubt_abi::{Ipa, Pa};

use crate::arch::Smc;
use crate::check::{Command, Kind, OK, Scene, holds_pattern, noise, patterned_page, reclaim};
use crate::fault::{load, store};
use crate::memory::{self, BLOCK, GIB, PAGE, delegated};
use crate::realm::{
    Entry, FREE, READ_ONLY, READ_WRITE, Realm, UNPROTECTED, shaped, span, with_lpa2,
};

/// Where a level 3 table can be added to a [`Scene`].
const NO_TABLE: Ipa = Ipa(2 * BLOCK);

/// The conditions of a command on the level 3 table at `NO_TABLE`, with the IPA in register `x`.
fn check_table_address(call: &Command, x: usize) {
    call.needs_rd();
    call.with(x, 0).needs_level(x + 1, &[0]);
    call.rejects("ipa_align", x, &[NO_TABLE.0 + 1, NO_TABLE.0 + PAGE, NO_TABLE.0 + BLOCK / 2]);
    call.with(x + 1, 2).rejects("ipa_align", x, &[NO_TABLE.0]);
    call.with(x + 1, 1).rejects("ipa_align", x, &[GIB]);
    call.needs_ipa_in_bounds(x);
}

pub fn rtt_create_failure_conditions() {
    let (scene, table) = (Scene::new(), delegated(1));
    let call = Command::new(&scene, rmi::RTT_CREATE, [scene.realm.rd.0, table.0, NO_TABLE.0, 3]);
    check_table_address(&call, 3);
    call.needs(2, Kind::Delegated, ["rtt_align", "rtt_bound", "rtt_state"]);
    call.rejects("rtt_bound2", 2, &[table.0 | 1 << 48]);
    for &(level, ipa) in &Scene::SHORT_WALKS[..2] {
        call.with(3, ipa).fails("rtt_walk", error_rtt(level));
    }
    for level in 1..=3 {
        call.with(3, FREE.0).with(4, level.into()).fails("rtte_state", error_rtt(level - 1));
    }
    call.needs_distinct_granules(&[1, 2]);
    call.has_no_other_condition();
    call.succeeds([]);
    let entry = scene.realm.entry_at(NO_TABLE, 2);
    assert!(entry.is_table() && entry.desc == table.0, "{entry:x?}");
    assert_eq!(scene.realm.entry(NO_TABLE), Entry::unassigned(3, Ripas::Empty));
}

/// A scene with an empty table at `NO_TABLE`, and that table.
fn scene_with_an_empty_table() -> (Scene, Pa) {
    let scene = Scene::new();
    scene.realm.add_tables(NO_TABLE, 3);
    let table = Pa(scene.realm.entry_at(NO_TABLE, 2).desc);
    (scene, table)
}

pub fn rtt_destroy_failure_conditions() {
    let (scene, table) = scene_with_an_empty_table();
    let call = Command::new(&scene, rmi::RTT_DESTROY, [scene.realm.rd.0, NO_TABLE.0, 3]);
    let call = call.watching(&[table]);
    check_table_address(&call, 2);
    for ((level, ipa), top) in Scene::SHORT_WALKS.into_iter().zip([UNPROTECTED.0, span(0), GIB]) {
        let condition = if level < 2 { "rtt_walk" } else { "rtte_state" };
        call.with(2, ipa).fails_with(condition, error_rtt(level), [0, top, 0]);
    }
    call.with(2, BLOCK).fails_with("rtte_state", error_rtt(2), [0, NO_TABLE.0, 0]);
    for (ipa, level) in [(FREE, 3), (FREE, 2), (UNPROTECTED, 2), (UNPROTECTED, 1)] {
        let live = call.with(2, ipa.0).with(3, level.into());
        live.fails_with("rtt_live", error_rtt(level), [0, ipa.0, 0]);
    }
    // A page counts even in the last entry, and even if the realm cannot use it.
    let last = NO_TABLE + (BLOCK - PAGE);
    scene.realm.back(last);
    call.fails_with("rtt_live", error_rtt(3), [0, NO_TABLE.0, 0]);
    assert_eq!(Smc.data_destroy(scene.realm.rd, last).status, OK);
    call.has_no_other_condition();
    call.succeeds([table.0, GIB]);
    assert_eq!(scene.realm.entry(NO_TABLE), Entry::unassigned(2, Ripas::Destroyed));
    reclaim([table]);
}

pub fn rtt_fold_failure_conditions() {
    let (scene, table) = scene_with_an_empty_table();
    let call = Command::new(&scene, rmi::RTT_FOLD, [scene.realm.rd.0, NO_TABLE.0, 3]);
    let call = call.watching(&[table]);
    check_table_address(&call, 2);
    for (level, ipa) in Scene::SHORT_WALKS {
        let condition = if level < 2 { "rtt_walk" } else { "rtte_state" };
        call.with(2, ipa).fails(condition, error_rtt(level));
    }
    for level in 1..=3 {
        for ipa in [FREE, UNPROTECTED] {
            call.with(2, ipa.0).with(3, level.into()).fails("rtt_homo", error_rtt(level));
        }
    }
    scene.realm.declare_ram(NO_TABLE, 511);
    call.fails("rtt_homo", error_rtt(3));
    scene.realm.declare_ram(NO_TABLE + 511 * PAGE, 1);
    call.has_no_other_condition();
    call.succeeds([table.0]);
    assert_eq!(scene.realm.entry(NO_TABLE), Entry::unassigned(2, Ripas::Ram));
    reclaim([table]);
}

pub fn any_one_entry_keeps_its_table_from_being_destroyed_or_folded() {
    let (realm, data) = (Realm::new(), delegated(1));
    realm.add_tables(FREE, 3);
    for ipa in (0..512).map(|index| FREE + index * PAGE) {
        assert_eq!(Smc.data_create_unknown(realm.rd, data, ipa).status, OK);
        assert_eq!(Smc.rtt_destroy(realm.rd, FREE, 3).status, error_rtt(3), "rtt_live: {ipa:?}");
        assert_eq!(Smc.rtt_fold(realm.rd, FREE, 3).status, error_rtt(3), "rtt_homo: {ipa:?}");
        assert_eq!(Smc.data_destroy(realm.rd, ipa).status, OK);
    }
    assert_eq!(Smc.rtt_fold(realm.rd, FREE, 3).status, OK);
}

pub fn commands_on_the_last_entries_report_the_end_of_the_space() {
    for params in [shaped(32, 2, 4), shaped(48, 0, 1), with_lpa2(shaped(52, 0, 16))] {
        let (end, root_level) = (Ipa(1 << params.s2sz), params.rtt_level_start);
        let (realm, middle) = (Realm::create(params), Ipa(end.0 / 2));
        let (last, last_private) = (Ipa(end.0 - PAGE), Ipa(middle.0 - PAGE));
        realm.declare_ram(last_private, 1);
        let data = realm.back(last_private);
        assert_eq!(Smc.data_destroy(realm.rd, last_private).ok(), Ok((data, middle)));
        realm.share(last, patterned_page(1), READ_WRITE);
        assert_eq!(Smc.rtt_unmap_unprotected(realm.rd, last, 3).ok(), Ok(end));
        for level in (root_level + 1..=3).rev() {
            let reply = Smc.rtt_destroy(realm.rd, last.align_down(span(level - 1)), level);
            assert_eq!(reply.ok().map(|(_, top)| top), Ok(end), "level {level}");
        }
    }
}

pub fn rtt_read_entry_failure_conditions() {
    let scene = Scene::new();
    let call = Command::new(&scene, rmi::RTT_READ_ENTRY, [scene.realm.rd.0, Scene::ASSIGNED.0, 3]);
    call.needs_rd();
    call.with(2, 0).needs_level(3, &[]);
    for level in 0..=3 {
        call.with(3, level as u64).rejects("ipa_align", 2, &[1, span(level) / 2]);
    }
    call.needs_ipa_in_bounds(2);
    call.has_no_other_condition();
    call.succeeds([3, EntryState::Assigned as u64, scene.data.0, Ripas::Ram as u64]);
    for (level, offset) in Scene::SHORT_WALKS {
        call.with(2, offset).succeeds([level.into(), 0, 0, 0]);
        call.with(2, UNPROTECTED.0 + offset).succeeds([level.into(), 0, 0, 0]);
    }
}

pub fn a_level_above_the_root_tables_is_out_of_bounds() {
    let (scene, realm) = (Scene::new(), Realm::create(shaped(32, 2, 4)));
    let (rd, shared, table) = (realm.rd.0, 1 << 31, delegated(1).0);
    let create = Command::new(&scene, rmi::RTT_CREATE, [rd, table, 0, 3]);
    let read = Command::new(&scene, rmi::RTT_READ_ENTRY, [rd, 0, 2]);
    let map = Command::new(&scene, rmi::RTT_MAP_UNPROTECTED, [rd, shared, 2, GIB | READ_WRITE]);
    let unmap = Command::new(&scene, rmi::RTT_UNMAP_UNPROTECTED, [rd, shared, 2]);
    create.needs_level(4, &[0, 1, 2]);
    for call in [&read, &map, &unmap] {
        call.needs_level(3, &[0, 1]);
    }
    for function in [rmi::RTT_FOLD, rmi::RTT_DESTROY] {
        Command::new(&scene, function, [rd, 0, 3]).needs_level(3, &[0, 1, 2]);
    }
    read.succeeds([2, 0, 0, 0]);
    create.succeeds([]);
}

/// The conditions that mapping and unmapping share.
fn check_unprotected_address(call: &Command) {
    call.needs_rd();
    call.with(2, UNPROTECTED.0).needs_level(3, &[0]);
    for level in 1..=3 {
        let misaligned = [1, span(level) / 2].map(|offset| UNPROTECTED.0 + offset);
        call.with(3, level as u64).rejects("ipa_align", 2, &misaligned);
    }
    call.rejects("ipa_bound", 2, &[FREE.0, Scene::ASSIGNED.0, UNPROTECTED.0 - PAGE]);
    call.needs_ipa_in_bounds(2);
}

pub fn rtt_map_unprotected_failure_conditions() {
    let scene = Scene::new();
    let desc = span(0) | READ_WRITE;
    let arguments = [scene.realm.rd.0, UNPROTECTED.0, 3, desc];
    let call = Command::new(&scene, rmi::RTT_MAP_UNPROTECTED, arguments);
    // The host chooses only the address, MemAttr[2:0] and S2AP.
    for bit in [0, 1, 5, 8, 9, 10, 11].into_iter().chain(52..64) {
        call.rejects("attr_valid", 4, &[desc | 1 << bit]);
    }
    let reserved_memory_type = 0b100 << 2;
    call.rejects("attr_valid", 4, &[desc & !(0b111 << 2) | reserved_memory_type]);
    check_unprotected_address(&call);
    for level in [1, 2] {
        let block = call.with(2, UNPROTECTED.0 + span(level)).with(3, level as u64);
        block.rejects("addr_align", 4, &[desc + PAGE, desc + span(level) / 2]);
    }
    call.rejects("addr_bound", 4, &[48, 49, 50, 51].map(|bit| desc | 1 << bit));
    for (level, offset) in Scene::SHORT_WALKS {
        call.with(2, UNPROTECTED.0 + offset).fails("rtt_walk", error_rtt(level));
    }
    call.with(2, Scene::SHARED.0).fails("rtte_state", error_rtt(3));
    call.with(3, 2).fails("rtte_state", error_rtt(2));
    call.has_no_other_condition();
    call.succeeds([]);
    assert_eq!(scene.realm.entry(UNPROTECTED), Entry::shared(3, desc));
}

pub fn rtt_unmap_unprotected_failure_conditions() {
    let (scene, base) = (Scene::new(), UNPROTECTED.0);
    let arguments = [scene.realm.rd.0, Scene::SHARED.0, 3];
    let call = Command::new(&scene, rmi::RTT_UNMAP_UNPROTECTED, arguments);
    check_unprotected_address(&call);
    for ((level, offset), top) in Scene::SHORT_WALKS.into_iter().zip([base, span(0), GIB]) {
        call.with(2, base + offset).fails_with("rtt_walk", error_rtt(level), [base + top, 0, 0]);
    }
    let block = UNPROTECTED + BLOCK;
    assert_eq!(Smc.rtt_map_unprotected(scene.realm.rd, block, 2, GIB | READ_WRITE).status, OK);
    call.with(2, block.0).fails_with("rtt_walk", error_rtt(2), [block.0, 0, 0]);
    call.with(2, base).fails_with("rtte_state", error_rtt(3), [Scene::SHARED.0, 0, 0]);
    call.with(2, base).with(3, 2).fails_with("rtte_state", error_rtt(2), [base, 0, 0]);
    call.has_no_other_condition();
    call.succeeds([base + BLOCK]);
    assert_eq!(scene.realm.entry(Scene::SHARED), Entry::unassigned(3, Ripas::Empty));
}

pub fn a_shared_mapping_reads_back_with_the_hosts_attributes() {
    let (realm, page, mut ipa) = (Realm::new(), memory::pages(1), UNPROTECTED);
    for memory_type in [0, 1, 2, 3, 5, 6, 7] {
        for access in 0..4 {
            let attributes = memory_type << 2 | access << 6;
            realm.share(ipa, page, attributes);
            assert_eq!(realm.entry(ipa), Entry::shared(3, page.0 | attributes));
            ipa = ipa + PAGE;
        }
    }
}

pub fn a_shared_page_is_shared_until_it_or_its_table_is_removed() {
    let (realm, mut rec) = Realm::running();
    let removals: [fn(Pa) -> _; 2] = [
        |rd| Smc.rtt_unmap_unprotected(rd, UNPROTECTED, 3).status,
        |rd| Smc.rtt_destroy(rd, UNPROTECTED, 3).status,
    ];
    for remove in removals {
        let page = patterned_page(1);
        realm.share(UNPROTECTED, page, READ_WRITE);
        assert!(rec.call(|| holds_pattern(UNPROTECTED.0, 1)));
        assert_eq!(rec.call(|| store(UNPROTECTED.0, 5)), Ok(()));
        assert_eq!(load(page.0), Ok(5));
        assert_eq!(remove(realm.rd), OK);
        assert_eq!(realm.entry(UNPROTECTED).ripas, Ripas::Empty as u64);

        // The access exits, and is tried again on what is there by then.
        let (job, _) = rec.until_exit(|| load(UNPROTECTED.0));
        realm.share(UNPROTECTED, patterned_page(2), READ_ONLY);
        assert_eq!(rec.finish(job), Ok(noise(2, 0)));
        assert_eq!(remove(realm.rd), OK);
    }
}
