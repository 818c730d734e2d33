//! A realm's life: creation, activation and destruction.

use alloc::vec::Vec;

use redoubt_abi::rmi::{
    self, Client, DataFlags, ERROR_INPUT, ERROR_REALM, EntryState, RealmFlags, RealmParams,
    RecFlags, Ripas,
};
use redoubt_abi::{Ipa, Pa};

use crate::arch::Smc;
use crate::check::{Command, Kind, OK, Scene, feature, holds_pattern, patterned_page, reclaim};
use crate::memory::{self, PAGE, delegated, granules, page_with};
use crate::realm::{self, Entry, FREE, READ_WRITE, Realm, UNPROTECTED, shaped, span};

pub fn realm_create_failure_conditions() {
    let (scene, rd) = (Scene::new(), delegated(1));
    // More delegated granules than any row names, so that each row has only its own fault.
    let mut valid = shaped(40, 1, 2);
    valid.rtt_base = delegated(32);
    let roots = valid.rtt_base;
    let call = Command::new(&scene, rmi::REALM_CREATE, [rd.0, page_with(&valid).0])
        .watching(&[roots, roots + PAGE]);
    let rejects = |condition, change: &dyn Fn(&mut RealmParams)| {
        let mut params = valid.clone();
        change(&mut params);
        call.rejects(condition, 2, &[page_with(&params).0]);
    };
    let rejects_shape = |condition, shape| {
        rejects(condition, &|p| (p.s2sz, p.rtt_level_start, p.rtt_num_start) = shape);
    };

    call.needs(2, Kind::Undelegated, ["params_align", "params_bound", "params_pas"]);
    rejects("params_valid", &|p| p.hash_algo = 2);
    rejects("params_valid", &|p| p.hash_algo = 0xff);
    rejects("params_valid", &|p| p.num_bps = 0);
    rejects("params_valid", &|p| p.num_wps = 0);
    rejects("params_supp", &|p| p.num_bps = feature::NUM_BPS.read() as u8 + 1);
    rejects("params_supp", &|p| p.num_wps = feature::NUM_WPS.read() as u8 + 1);
    rejects("params_supp", &|p| (p.flags, p.sve_vl) = (RealmFlags::SVE, 16));
    for count in [feature::PMU_NUM_CTRS.read() as u8 + 1, 32] {
        rejects("params_supp", &|p| (p.flags, p.pmu_num_ctrs) = (RealmFlags::PMU, count));
    }
    for shape in [(0, 1, 1), (31, 1, 1), (49, 0, 2), (64, 0, 1), (255, 0, 1)] {
        rejects_shape("params_supp", shape);
    }
    call.rejects("alias", 1, &[roots.0, roots.0 + PAGE]);
    call.needs(1, Kind::Delegated, ["rd_align", "rd_bound", "rd_state"]);
    for offset in [1, PAGE / 2, PAGE] {
        rejects("rtt_align", &|p| p.rtt_base = roots + offset);
    }
    for count in [0, 1, 3, 4, 16, 32, 1 << 20, 1 << 31, u32::MAX] {
        rejects_shape("rtt_num_level", (40, 1, count));
    }
    for level in [-1, 0, 2, 3, 4, 1 << 8 | 1, 1 << 32 | 1, i64::MIN, i64::MAX] {
        rejects_shape("rtt_num_level", (40, level, 2));
    }
    for shape in [(39, 0, 1), (44, 1, 32), (35, 2, 32)] {
        rejects_shape("rtt_num_level", shape);
    }
    for base in [Command::not_delegable(roots.0), call.other_than(Kind::Delegated)].concat() {
        rejects("rtt_state", &|p| (p.s2sz, p.rtt_num_start, p.rtt_base) = (39, 1, Pa(base)));
    }
    let mut in_place = valid.clone();
    (in_place.s2sz, in_place.rtt_num_start, in_place.rtt_base) = (39, 1, memory::pages(1));
    memory::write(in_place.rtt_base.0, &in_place);
    call.rejects("rtt_state", 2, &[in_place.rtt_base.0]);
    // The tables end at, or run past, the end of the address space.
    for count in [1, 2] {
        rejects("rtt_state", &|p| p.rtt_base = Pa((count * PAGE).wrapping_neg()));
    }
    for missing in granules(roots, 2) {
        reclaim([missing]);
        call.fails("rtt_state", ERROR_INPUT);
        assert_eq!(Smc.granule_delegate(missing).status, OK);
    }
    rejects("vmid_valid", &|p| p.vmid = scene.realm.params.vmid);
    call.needs_distinct_granules(&[1, 2]);
    call.has_no_other_condition();
    call.succeeds([]);
    assert!([rd, roots, roots + PAGE].iter().all(|&g| Smc.granule_undelegate(g).status != OK));
}

pub fn realm_create_checks_each_of_16_root_tables() {
    let (scene, valid) = (Scene::new(), shaped(43, 1, 16));
    let roots: Vec<Pa> = granules(valid.rtt_base, 16).collect();
    let call = Command::new(&scene, rmi::REALM_CREATE, [delegated(1).0, page_with(&valid).0])
        .watching(&roots);
    for &root in &roots {
        call.rejects("alias", 1, &[root.0]);
        reclaim([root]);
        call.fails("rtt_state", ERROR_INPUT);
        assert_eq!(Smc.granule_delegate(root).status, OK);
    }
    call.succeeds([]);
    assert!(roots.iter().all(|&root| Smc.granule_undelegate(root).status != OK));
}

pub fn realm_activate_failure_conditions() {
    let scene = Scene::new();
    let call = Command::new(&scene, rmi::REALM_ACTIVATE, [scene.realm.rd.0]);
    call.needs_rd();
    call.needs_new_realm();
    call.has_no_other_condition();
    call.succeeds([]);
    call.fails("realm_state", ERROR_REALM);
}

pub fn realm_destroy_failure_conditions() {
    let (scene, mut realm) = (Scene::new(), Realm::new());
    let (rd, root) = (realm.rd, realm.params.rtt_base);
    let call = Command::new(&scene, rmi::REALM_DESTROY, [rd.0]).watching(&[root]);
    call.needs_rd();
    for survivor in 0..3 {
        let mut recs = Vec::from([(); 3].map(|()| realm.add_rec(RecFlags::empty())));
        let survivor = recs.remove(survivor);
        recs.into_iter().for_each(|rec| _ = rec.destroy());
        call.fails("realm_live", ERROR_REALM);
        survivor.destroy();
    }
    for ipa in [FREE, UNPROTECTED, Ipa(2 * UNPROTECTED.0 - span(0))] {
        realm.add_tables(ipa, 1);
        call.fails("realm_live", ERROR_REALM);
        assert_eq!(Smc.rtt_destroy(rd, ipa, 1).status, OK);
    }
    call.has_no_other_condition();
    call.succeeds([]);
    call.fails("rd_state", ERROR_INPUT);
    reclaim([rd, root]);
}

pub fn a_vmid_is_taken_until_its_realm_is_really_destroyed() {
    for vmid in [0, 0x100, 0x1c0, 0xffff] {
        let [mut first, mut second] = [realm::params(), realm::params()];
        (first.vmid, second.vmid) = (vmid, vmid);
        let (realm, rd, second) = (Realm::create(first), delegated(1), page_with(&second));
        realm.add_tables(FREE, 1);
        assert_eq!(Smc.realm_destroy(realm.rd).status, ERROR_REALM);
        assert_eq!(Smc.realm_create(rd, second).status, ERROR_INPUT);
        realm.destroy();
        assert_eq!(Smc.realm_create(rd, second).status, OK);
    }
}

pub fn a_new_realms_root_tables_map_nothing_whatever_they_held() {
    let params = shaped(32, 2, 4);
    for root in granules(params.rtt_base, 4) {
        reclaim([root]);
        memory::write(root.0, &[u64::MAX; 512]);
        assert_eq!(Smc.granule_delegate(root).status, OK);
    }
    let entries = Realm::create(params).entries();
    assert_eq!(entries.len(), 4 * 512);
    assert!(entries.iter().all(|(_, entry)| *entry == Entry::unassigned(2, Ripas::Empty)));
}

pub fn every_ipa_width_works_with_every_level_that_can_start_it() {
    for (level, widths) in [(2, 32..=34), (1, 32..=43), (0, 40..=48)] {
        for width in widths {
            let roots = (1_u64 << width).div_ceil(512 * span(level));
            let realm = Realm::create(shaped(width, level, roots as u32));
            let (middle, end) = (Ipa(1 << (width - 1)), Ipa(1 << width));
            let (last_private, last) = (Ipa(middle.0 - PAGE), Ipa(end.0 - PAGE));
            let data = realm.back(last_private);
            realm.share(last, patterned_page(1), READ_WRITE);
            assert_eq!(realm.entry(last_private), Entry::assigned(3, data, Ripas::Empty));
            assert_eq!(realm.entry(middle).state, EntryState::Unassigned as u64);
            assert_eq!(Smc.data_create_unknown(realm.rd, delegated(1), middle).status, ERROR_INPUT);
            assert_eq!(Smc.rtt_read_entry(realm.rd, end, 3).status, ERROR_INPUT);
        }
    }
}

pub fn a_realm_runs_on_concatenated_root_tables_and_gives_all_back() {
    for (width, level, roots) in [(32, 2, 4), (40, 1, 2), (43, 1, 16)] {
        let mut realm = Realm::create(shaped(width, level, roots));
        let share = (1 << width) / u64::from(roots);
        // A page at the end of what each root table maps, which alone keeps the realm alive.
        let places: Vec<Ipa> = (1..=roots.into()).map(|n: u64| Ipa(n * share - PAGE)).collect();
        for &ipa in &places {
            let base = ipa.align_down(span(level));
            realm.add_tables(base, level + 1);
            assert_eq!(Smc.realm_destroy(realm.rd).status, ERROR_REALM, "{ipa:?}");
            assert_eq!(Smc.rtt_destroy(realm.rd, base, level + 1).status, OK);
        }
        let seed = |ipa: Ipa| ipa.0 >> 28;
        for &ipa in &places {
            if ipa.0 >> (width - 1) == 0 {
                realm.add_data(ipa, patterned_page(seed(ipa)), DataFlags::empty());
            } else {
                realm.share(ipa, patterned_page(seed(ipa)), READ_WRITE);
            }
        }
        let mut rec = realm.boot();
        for ipa in places {
            assert!(rec.call(move || holds_pattern(ipa.0, seed(ipa))), "{ipa:?}");
        }
        reclaim([rec.destroy(), realm.destroy()].concat());
    }
}
