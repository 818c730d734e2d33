//! The RIPAS: how the host sets it at first, and how a realm reads and changes it.

use redoubt_abi::Ipa;
use redoubt_abi::call::Reply;
use redoubt_abi::rmi::Ripas::{self, Destroyed, Empty, Ram};
use redoubt_abi::rmi::{
    self, Client as _, DataFlags, ERROR_INPUT, ERROR_REC, EnterFlags, ExitReason, error_rtt,
};
use redoubt_abi::rsi::{Client as _, RipasFlags};

use crate::arch::Smc;
use crate::check::{
    Command, Kind, OK, Scene, assert_exit, assert_external_abort, during, holds_pattern, linger,
    patterned_page,
};
use crate::cpus::Cpus;
use crate::fault::{class, load};
use crate::memory::{BLOCK, GIB, PAGE};
use crate::realm::{Entry, FREE, Realm, UNPROTECTED};
use crate::rec::{Job, Rec};

const ACCEPTED: u64 = 0;
const REJECTED: u64 = 1;

const fn page(index: u64) -> Ipa {
    Ipa(FREE.0 + index * PAGE)
}

/// Has the realm ask for a change, and checks the exit.
#[track_caller]
fn request(
    rec: &mut Rec,
    (base, top): (Ipa, Ipa),
    ripas: Ripas,
    flags: RipasFlags,
) -> Job<Reply<(Ipa, u64)>> {
    let (job, exit) = rec.until_exit(move || Smc.ipa_state_set(base, top, ripas as u64, flags));
    assert_exit(&exit, ExitReason::RipasChange, |exit| {
        (exit.ripas_base, exit.ripas_top, exit.ripas_value) = (base, top, ripas as u64);
    });
    job
}

/// Carries out a whole change within one table.
#[track_caller]
fn change(realm: &Realm, rec: &mut Rec, (base, top): (Ipa, Ipa), ripas: Ripas, flags: RipasFlags) {
    let job = request(rec, (base, top), ripas, flags);
    assert_eq!(Smc.rtt_set_ripas(realm.rd, rec.granule, base, top).ok(), Ok(top));
    assert_eq!(rec.finish(job).ok(), Ok((top, ACCEPTED)));
}

#[track_caller]
fn assert_ripas<const N: usize>(realm: &Realm, expected: [Ripas; N]) {
    let found: [u64; N] = core::array::from_fn(|index| realm.entry(page(index as u64)).ripas);
    assert_eq!(found, expected.map(|ripas| ripas as u64));
}

/// Makes the RIPAS of a page of a new realm `DESTROYED`.
fn destroy(realm: &Realm, ipa: Ipa) {
    realm.add_data(ipa, patterned_page(1), DataFlags::empty());
    assert_eq!(Smc.data_destroy(realm.rd, ipa).status, OK);
}

pub fn rtt_init_ripas_failure_conditions() {
    let scene = Scene::new();
    let (base, top) = (page(1).0, page(3).0);
    let call = Command::new(&scene, rmi::RTT_INIT_RIPAS, [scene.realm.rd.0, base, top]);
    let range = |base, top| call.with(2, base).with(3, top);
    call.needs_rd();
    call.rejects("size_valid", 3, &[base, 0]);
    call.rejects("size_valid", 2, &[top + PAGE, PAGE.wrapping_neg()]);
    call.rejects("top_bound", 3, &[UNPROTECTED.0 + PAGE, 1 << 63, PAGE.wrapping_neg()]);
    range(UNPROTECTED.0, UNPROTECTED.0 + PAGE).fails("top_bound", ERROR_INPUT);
    call.needs_new_realm();
    call.with(2, base + 1).fails("base_align", error_rtt(3));
    range(Scene::ASSIGNED.0, BLOCK).fails("rtte_state", error_rtt(3));
    call.rejects("top_gran_align", 3, &[top + 1, base + 1]);
    for (level, ipa) in Scene::SHORT_WALKS {
        range(ipa + PAGE, UNPROTECTED.0).fails("base_align", error_rtt(level));
        range(ipa, ipa + PAGE).fails("no_progress", error_rtt(level));
    }
    assert_ripas(&scene.realm, [Empty; 4]);
    call.has_no_other_condition();
    call.succeeds([top]);
    assert_ripas(&scene.realm, [Empty, Ram, Ram, Empty]);
    scene.assert_rim_is_only_of(|realm| realm.declare_ram(page(1), 2));
}

pub fn rtt_init_ripas_goes_as_far_as_one_table_allows() {
    let realm = Realm::new();
    let init = |base: u64, top: u64| Smc.rtt_init_ripas(realm.rd, Ipa(base), Ipa(top)).ok();
    realm.add_tables(Ipa(4 * BLOCK), 3);
    assert_eq!(init(0, BLOCK + PAGE), Ok(Ipa(BLOCK)), "only whole entries");
    assert_eq!(realm.entry(Ipa(BLOCK)), Entry::unassigned(2, Empty));
    assert_eq!(init(0, GIB), Ok(Ipa(4 * BLOCK)), "up to a table");
    assert_eq!(init(4 * BLOCK, GIB), Ok(Ipa(5 * BLOCK)), "up to the end of the table");
    assert_eq!(init(5 * BLOCK, 2 * GIB), Ok(Ipa(GIB)));
    assert_eq!(realm.entry(Ipa(GIB - PAGE)), Entry::unassigned(2, Ram));
    assert_eq!(realm.entry(Ipa(GIB)), Entry::unassigned(1, Empty));
    assert_eq!(init(1 << 46, UNPROTECTED.0), Ok(UNPROTECTED), "up to the last protected address");

    // A page that is there already keeps its RIPAS (A5.3.5).
    let data = realm.back(Ipa(GIB + 2 * PAGE));
    assert_eq!(init(GIB, GIB + BLOCK), Ok(Ipa(GIB + 2 * PAGE)));
    assert_eq!(realm.entry(Ipa(GIB + 2 * PAGE)), Entry::assigned(3, data, Empty));
}

pub fn rtt_set_ripas_failure_conditions(cpus: Cpus<2>) {
    let mut scene = Scene::new();
    destroy(&scene.realm, page(9));
    let mut rec = scene.realm.boot();
    let (base, top) = (page(1).0, page(3).0);
    let call =
        Command::new(&scene, rmi::RTT_SET_RIPAS, [scene.realm.rd.0, rec.granule.0, base, top]);
    let range = |base, top| call.with(3, base).with(4, top);
    let ask =
        |rec: &mut Rec, base, top| request(rec, (Ipa(base), Ipa(top)), Ram, RipasFlags::empty());

    call.fails("base_bound", ERROR_INPUT);
    range(0, PAGE).fails("top_bound", ERROR_INPUT);
    during(&cpus, &scene.realm, || rec.call(linger), || call.fails("rec_state", ERROR_REC));
    for (level, ipa) in Scene::SHORT_WALKS {
        for (condition, base, top) in
            [("base_align", ipa + PAGE, UNPROTECTED.0), ("no_progress", ipa, ipa + PAGE)]
        {
            let job = ask(&mut rec, base, top);
            range(base, top).fails(condition, error_rtt(level));
            assert_eq!(rec.finish(job).ok(), Ok((Ipa(base), ACCEPTED)));
        }
    }
    let job = ask(&mut rec, page(9).0, page(11).0);
    range(page(9).0, page(11).0).fails("no_progress", error_rtt(3));
    _ = rec.finish(job);

    let job = ask(&mut rec, base, top);
    call.needs_rd();
    call.needs(2, Kind::Rec, ["rec_align", "rec_bound", "rec_gran_state"]);
    call.with(1, Realm::new().rd.0).fails("rec_owner", ERROR_REC);
    call.rejects("size_valid", 4, &[base, 0]);
    call.rejects("base_bound", 3, &[0, base + 1, base + PAGE]);
    call.rejects("base_bound", 2, &[scene.rec.granule.0]);
    call.rejects("top_bound", 4, &[top + PAGE, PAGE.wrapping_neg()]);
    call.rejects("top_gran_align", 4, &[top - 1, base + 1]);
    assert_ripas(&scene.realm, [Empty; 4]);
    call.needs_distinct_granules(&[1, 2]);
    call.has_no_other_condition();
    call.succeeds([top]);
    call.fails("base_bound", ERROR_INPUT);
    assert_eq!(rec.finish(job).ok(), Ok((Ipa(top), ACCEPTED)));
    assert_ripas(&scene.realm, [Empty, Ram, Ram, Empty]);
}

pub fn a_realm_learns_how_far_a_change_got_and_whether_the_rest_was_rejected() {
    let (go_on, reject) = (EnterFlags::empty(), EnterFlags::REJECT_RIPAS);
    let (realm, mut rec) = Realm::running();
    realm.add_tables(FREE, 3);
    let whole = (page(0), page(4));
    for (ripas, pages, flags, response) in [
        (Ram, 0, go_on, ACCEPTED),
        (Ram, 0, reject, REJECTED),
        (Ram, 2, go_on, ACCEPTED),
        (Ram, 2, reject, REJECTED),
        (Ram, 4, reject, ACCEPTED),
        (Empty, 0, reject, ACCEPTED),
        (Empty, 3, reject, ACCEPTED),
    ] {
        let before = if ripas == Ram { Empty } else { Ram };
        change(&realm, &mut rec, whole, before, RipasFlags::empty());
        let job = request(&mut rec, whole, ripas, RipasFlags::empty());
        let step = |index| Smc.rtt_set_ripas(realm.rd, rec.granule, page(index), page(index + 1));
        (0..pages).for_each(|index| assert_eq!(step(index).ok(), Ok(page(index + 1))));
        assert_eq!(rec.with(flags).finish(job).ok(), Ok((page(pages), response)));
        // The realm's consent has ended with its call.
        let late = Smc.rtt_set_ripas(realm.rd, rec.granule, page(pages), page(4));
        assert_eq!(late.status, ERROR_INPUT);
        assert_ripas(&realm, [0, 1, 2, 3].map(|index| if index < pages { ripas } else { before }));
    }
}

pub fn a_change_goes_through_one_table_at_a_time() {
    let (realm, mut rec) = Realm::running();
    realm.add_tables(Ipa(2 * BLOCK), 3);
    let top = Ipa(4 * BLOCK + PAGE);
    let job = request(&mut rec, (FREE, top), Ram, RipasFlags::empty());
    let step = |base| Smc.rtt_set_ripas(realm.rd, rec.granule, Ipa(base), top).ok();
    assert_eq!(step(0), Ok(Ipa(2 * BLOCK)));
    assert_eq!(step(2 * BLOCK), Ok(Ipa(3 * BLOCK)));
    assert_eq!(step(3 * BLOCK), Ok(Ipa(4 * BLOCK)));
    assert_eq!(step(4 * BLOCK), Err(error_rtt(2)));
    realm.add_tables(top, 3);
    assert_eq!(step(4 * BLOCK), Ok(top));
    assert_eq!(rec.finish(job).ok(), Ok((top, ACCEPTED)));
    assert_eq!(realm.entry(Ipa(BLOCK)), Entry::unassigned(2, Ram));
    assert_eq!(realm.entry(top), Entry::unassigned(3, Empty));
}

pub fn a_change_within_a_block_that_has_the_ripas_already_needs_no_table() {
    let mut realm = Realm::new();
    realm.add_tables(FREE, 2);
    assert_eq!(Smc.rtt_init_ripas(realm.rd, FREE, Ipa(BLOCK)).status, OK);
    let mut rec = realm.boot();
    change(&realm, &mut rec, (page(1), Ipa(2 * BLOCK)), Ram, RipasFlags::empty());
    assert_eq!(realm.entry(Ipa(BLOCK)), Entry::unassigned(2, Ram));
    // Neither `base_align` nor `no_progress` holds, and the change must not move backwards.
    let job = request(&mut rec, (page(1), page(3)), Ram, RipasFlags::empty());
    let reached = Smc.rtt_set_ripas(realm.rd, rec.granule, page(1), page(3)).ok().unwrap();
    assert!((page(1)..=page(3)).contains(&reached), "{reached:?}");
    assert_eq!(rec.finish(job).ok(), Ok((reached, ACCEPTED)));
}

pub fn a_destroyed_page_changes_only_with_the_realms_consent() {
    for ripas in [Ram, Empty] {
        let mut realm = Realm::new();
        destroy(&realm, page(2));
        let mut rec = realm.boot();
        let job = request(&mut rec, (page(0), page(4)), ripas, RipasFlags::empty());
        assert_eq!(Smc.rtt_set_ripas(realm.rd, rec.granule, page(0), page(4)).ok(), Ok(page(2)));
        assert_eq!(rec.finish(job).ok(), Ok((page(2), ACCEPTED)));
        assert_ripas(&realm, [ripas, ripas, Destroyed, Empty]);
        change(&realm, &mut rec, (page(0), page(4)), ripas, RipasFlags::CHANGE_DESTROYED);
        assert_ripas(&realm, [ripas; 4]);
    }
}

pub fn a_page_that_is_swapped_during_a_change_stays_destroyed() {
    let mut realm = Realm::new();
    realm.add_data(page(1), patterned_page(1), DataFlags::empty());
    let mut rec = realm.boot();
    let job = request(&mut rec, (page(0), page(3)), Ram, RipasFlags::empty());
    assert_eq!(Smc.data_destroy(realm.rd, page(1)).status, OK);
    realm.back(page(1));
    let step = |base| Smc.rtt_set_ripas(realm.rd, rec.granule, base, page(3)).ok();
    assert_eq!([step(page(0)), step(page(1))], [Ok(page(1)), Err(error_rtt(3))]);
    assert_eq!(rec.finish(job).ok(), Ok((page(1), ACCEPTED)));
    assert_ripas(&realm, [Ram, Destroyed, Empty]);
}

pub fn a_page_is_out_of_the_realms_reach_while_it_is_empty() {
    let mut realm = Realm::new();
    let data = realm.add_data(FREE, patterned_page(1), DataFlags::empty());
    let mut rec = realm.boot();
    assert!(rec.call(|| holds_pattern(FREE.0, 1)));
    change(&realm, &mut rec, (page(0), page(1)), Empty, RipasFlags::empty());
    assert_eq!(realm.entry(FREE), Entry::assigned(3, data, Empty));
    assert_external_abort(rec.call(|| load(FREE.0)), class::DATA_ABORT, FREE);
    change(&realm, &mut rec, (page(0), page(1)), Ram, RipasFlags::empty());
    assert_eq!(realm.entry(FREE), Entry::assigned(3, data, Ram));
    assert!(rec.call(|| load(FREE.0)).is_ok());
}

pub fn a_realm_reads_the_ripas_of_every_range() {
    let mut realm = Realm::new();
    realm.declare_ram(page(2), 3);
    realm.back(page(3));
    destroy(&realm, page(5));
    realm.back(page(6));
    assert_eq!(Smc.rtt_init_ripas(realm.rd, Ipa(BLOCK), Ipa(3 * BLOCK)).status, OK);
    let mut rec = realm.boot();
    for (start, end, ripas) in [
        (page(0), page(2), Empty),
        (page(2), page(5), Ram),
        (page(5), page(6), Destroyed),
        (page(6), Ipa(BLOCK), Empty),
        (Ipa(BLOCK + PAGE), Ipa(3 * BLOCK), Ram),
        (Ipa(2 * GIB), UNPROTECTED, Empty),
    ] {
        let mut get = |base, top| rec.call(move || Smc.ipa_state_get(base, top)).ok().unwrap();
        assert_eq!(get(start, start + PAGE), (start + PAGE, ripas as u64));
        // An answer may cover less than it could, but never more.
        let mut base = start;
        while base < end {
            let (top, found) = get(base, UNPROTECTED);
            assert!(
                found == ripas as u64 && base < top && top <= end,
                "{base:?}: {found}, {top:?}"
            );
            base = top;
        }
    }
}
