//! Folding a table into a block, and unfolding it again.

use redoubt_abi::rmi::{Client, DataFlags, RecFlags, Ripas, error_rtt};
use redoubt_abi::rsi::Client as _;
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::{Ipa, Pa};
use spin::mutex::SpinMutex;

use crate::arch::{Smc, wait_until};
use crate::check::{
    OK, assert_abort, assert_missing_page, holds_pattern, noise, patterned_page, reclaim,
    translation_fault, write_pattern,
};
use crate::cpus::Cpus;
use crate::fault::{class, load};
use crate::memory::{self, BLOCK, GIB, PAGE, delegated, read64, write64};
use crate::platform;
use crate::realm::{
    self, Entry, FREE, READ_ONLY, READ_WRITE, Realm, UNPROTECTED, WIDTH, span, with_lpa2,
};

/// Ways to make a realm with each format of descriptors.
const FORMATS: [fn() -> Realm; 2] = [Realm::new, || Realm::create(with_lpa2(realm::params()))];

/// Folds the table of `level` at `ipa`, and checks that it is free afterwards.
#[track_caller]
fn fold(realm: &Realm, ipa: Ipa, level: i64) {
    let table = Pa(realm.entry_at(ipa, level - 1).desc);
    assert_eq!(Smc.rtt_fold(realm.rd, ipa, level).ok(), Ok(table));
    reclaim([table]);
}

/// Unfolds the entry at `ipa` into a table of `level`, whose entries must be `expected(offset)`.
#[track_caller]
fn unfold(realm: &Realm, ipa: Ipa, level: i64, expected: impl Fn(u64) -> Entry) {
    assert_eq!(Smc.rtt_create(realm.rd, delegated(1), ipa, level).status, OK);
    for offset in (0..512).map(|index| index * span(level)) {
        assert_eq!(realm.entry(ipa + offset), expected(offset));
    }
}

#[track_caller]
fn assert_not_homogeneous(realm: &Realm, ipa: Ipa, level: u8) {
    assert_eq!(Smc.rtt_fold(realm.rd, ipa, level.into()).status, error_rtt(level), "rtt_homo");
    assert!(realm.entry_at(ipa, i64::from(level) - 1).is_table());
}

/// Backs the 512 pages at [`FREE`] with the granules from `data` on.
fn back_block(realm: &Realm, data: Pa) {
    realm.add_tables(FREE, 3);
    for offset in (0..BLOCK).step_by(PAGE as usize) {
        assert_eq!(Smc.data_create_unknown(realm.rd, data + offset, FREE + offset).status, OK);
    }
}

pub fn unassigned_entries_keep_their_ripas_at_every_level() {
    for new_realm in FORMATS {
        let realm = new_realm();
        let [empty, ram, destroyed] = [0, 1, 2].map(|index| Ipa(index * span(0)));
        assert_eq!(Smc.rtt_init_ripas(realm.rd, ram, destroyed).ok(), Ok(destroyed));
        realm.add_tables(destroyed, 1);
        assert_eq!(Smc.rtt_destroy(realm.rd, destroyed, 1).status, OK);
        for (ipa, ripas) in [
            (empty, Ripas::Empty),
            (ram, Ripas::Ram),
            (destroyed, Ripas::Destroyed),
            (UNPROTECTED, Ripas::Empty),
        ] {
            for level in 1..=3 {
                unfold(&realm, ipa, level, |_| Entry::unassigned(level, ripas));
            }
            for level in (1..=3).rev() {
                fold(&realm, ipa, level);
                assert_eq!(realm.entry(ipa), Entry::unassigned(level - 1, ripas));
            }
        }
    }
}

pub fn a_realm_keeps_its_memory_over_a_fold_and_an_unfold() {
    for new_realm in FORMATS {
        let (mut realm, data) = (new_realm(), delegated(512));
        realm.add_tables(FREE, 3);
        for index in 0..512 {
            let (page, ipa, source) =
                (data + index * PAGE, FREE + index * PAGE, patterned_page(index));
            assert_eq!(Smc.data_create(realm.rd, page, ipa, source, DataFlags::empty()).status, OK);
        }
        let mut rec = realm.boot();
        let intact = || (0..512).all(|index| holds_pattern(FREE.0 + index * PAGE, index));
        assert!(rec.call(intact));

        fold(&realm, FREE, 3);
        assert_eq!(realm.entry(FREE + PAGE), Entry::assigned(2, data, Ripas::Ram));
        assert!(rec.call(intact));
        // The monitor finds a page within a block, too.
        let (last, config) =
            (FREE + 511 * PAGE, move |ipa: Ipa| (Smc.realm_config(ipa).status, read64(ipa.0)));
        assert_eq!(rec.call(move || config(last)), (OK, WIDTH.into()));
        rec.call(move || write_pattern(last.0, 511));
        // A block is live, and no page can be taken from it or put into it.
        let refusal = Smc.data_destroy(realm.rd, FREE);
        assert_eq!((refusal.status, refusal.results.1), (error_rtt(2), FREE));
        let refusal = Smc.rtt_destroy(realm.rd, FREE, 3);
        assert_eq!((refusal.status, refusal.results.1), (error_rtt(2), FREE));
        assert_eq!(Smc.rtt_destroy(realm.rd, FREE, 2).status, error_rtt(2));
        assert_eq!(Smc.data_create_unknown(realm.rd, delegated(1), FREE).status, error_rtt(2));
        assert_ne!(Smc.granule_undelegate(data + PAGE).status, OK);

        unfold(&realm, FREE, 3, |offset| Entry::assigned(3, data + offset, Ripas::Ram));
        assert!(rec.call(intact));
        assert_eq!(Smc.data_destroy(realm.rd, FREE + PAGE).status, OK);
        assert_missing_page(&rec.until_exit(intact).1, FREE + PAGE);
        reclaim([rec.destroy(), realm.destroy()].concat());
    }
}

pub fn pages_fold_only_if_aligned_contiguous_and_of_one_ripas() {
    for new_realm in FORMATS {
        let misaligned = new_realm();
        back_block(&misaligned, delegated(513) + PAGE);
        assert_not_homogeneous(&misaligned, FREE, 3);

        let (realm, data) = (new_realm(), delegated(512));
        back_block(&realm, data);
        fold(&realm, FREE, 3);
        assert_eq!(realm.entry(FREE), Entry::assigned(2, data, Ripas::Empty));
        unfold(&realm, FREE, 3, |offset| Entry::assigned(3, data + offset, Ripas::Empty));

        let last = FREE + (BLOCK - PAGE);
        let remove_last = || Smc.data_destroy(realm.rd, last).ok().unwrap().0;
        let original = remove_last();
        assert_not_homogeneous(&realm, FREE, 3);
        realm.back(last);
        assert_not_homogeneous(&realm, FREE, 3);
        remove_last();
        realm.declare_ram(last, 1);
        assert_eq!(Smc.data_create_unknown(realm.rd, original, last).status, OK);
        assert_not_homogeneous(&realm, FREE, 3);
    }
}

pub fn shared_blocks_unfold_and_fold_at_both_levels() {
    for new_realm in FORMATS {
        let (mut realm, page) = (new_realm(), patterned_page(1));
        let mut rec = realm.boot();
        let desc = page.align_down(GIB).0 | READ_WRITE;
        let mut assert_reaches_the_page = || {
            assert_eq!(rec.call(move || load(UNPROTECTED.0 + page.0 % GIB)), Ok(noise(1, 0)));
        };
        realm.add_tables(UNPROTECTED, 1);
        assert_eq!(Smc.rtt_map_unprotected(realm.rd, UNPROTECTED, 1, desc).status, OK);
        assert_reaches_the_page();
        let within = page.align_down(BLOCK).0 % GIB;
        for (level, base) in [(2, 0), (3, within)] {
            unfold(&realm, UNPROTECTED + base, level, |at| Entry::shared(level, desc + base + at));
            assert_reaches_the_page();
        }
        for (level, base) in [(3, within), (2, 0)] {
            fold(&realm, UNPROTECTED + base, level);
            assert_eq!(realm.entry(UNPROTECTED + base), Entry::shared(level - 1, desc + base));
            assert_reaches_the_page();
        }
    }
}

pub fn shared_pages_fold_only_if_aligned_contiguous_and_alike() {
    for new_realm in FORMATS {
        let (realm, start) = (new_realm(), memory::pages(512));
        let map_all = |ipa: Ipa, level, first: u64| {
            realm.add_tables(ipa, level);
            for offset in (0..512).map(|index| index * span(level)) {
                let desc = (first + offset) | READ_WRITE;
                assert_eq!(Smc.rtt_map_unprotected(realm.rd, ipa + offset, level, desc).status, OK);
            }
        };
        map_all(UNPROTECTED + BLOCK, 3, start.0 + PAGE);
        assert_not_homogeneous(&realm, UNPROTECTED + BLOCK, 3);
        // There are no blocks at level 0.
        map_all(UNPROTECTED + span(0), 1, 0);
        assert_not_homogeneous(&realm, UNPROTECTED + span(0), 1);

        map_all(UNPROTECTED, 3, start.0);
        let (last, page) = (UNPROTECTED + (BLOCK - PAGE), start + (BLOCK - PAGE));
        let device = READ_WRITE & !(0b111 << 2);
        for (page, attributes) in
            [(start, READ_WRITE), (page, READ_ONLY), (page, device), (page, READ_WRITE)]
        {
            assert_eq!(Smc.rtt_unmap_unprotected(realm.rd, last, 3).status, OK);
            realm.share(last, page, attributes);
            if page == start || attributes != READ_WRITE {
                assert_not_homogeneous(&realm, UNPROTECTED, 3);
            }
        }
        fold(&realm, UNPROTECTED, 3);
    }
}

pub fn a_block_that_the_host_swapped_in_stays_out_of_the_realms_reach() {
    for new_realm in FORMATS {
        let (mut realm, data) = (new_realm(), delegated(512));
        realm.add_tables(FREE, 3);
        assert_eq!(Smc.rtt_destroy(realm.rd, FREE, 3).status, OK);
        back_block(&realm, data);
        let mut rec = realm.boot();
        fold(&realm, FREE, 3);
        assert_eq!(realm.entry(FREE), Entry::assigned(2, data, Ripas::Destroyed));
        let exit = rec.until_exit(|| load(FREE.0)).1;
        assert_abort(&exit, translation_fault(class::LOWER_DATA_ABORT, 2), FREE);
        unfold(&realm, FREE, 3, |offset| Entry::assigned(3, data + offset, Ripas::Destroyed));
        assert_missing_page(&rec.enter(), FREE);
    }
}

/// In a realm, counts in its own word of every page of the private and the shared block, until the
/// host says stop in the shared block's first word. Returns how far it counted.
fn count_in_both_blocks(word: u64) -> u64 {
    let mut passes = 0;
    while read64(UNPROTECTED.0) == 0 {
        for page in (0..BLOCK).step_by(PAGE as usize) {
            for address in [FREE, UNPROTECTED].map(|block| block.0 + page + 8 * word) {
                assert_eq!(read64(address), passes);
                write64(address, passes + 1);
            }
        }
        passes += 1;
    }
    passes
}

pub fn recs_on_other_cpus_notice_neither_folding_nor_unfolding(cpus: Cpus<3>) {
    for new_realm in FORMATS {
        let (mut realm, shared, table) = (new_realm(), memory::pages(512), delegated(1));
        realm.declare_ram(FREE, 512);
        back_block(&realm, delegated(512));
        fold(&realm, FREE, 3);
        realm.add_tables(UNPROTECTED, 2);
        let (rd, desc) = (realm.rd, shared.0 | READ_WRITE);
        assert_eq!(Smc.rtt_map_unprotected(rd, UNPROTECTED, 2, desc).status, OK);
        let recs = [(); 2].map(|()| SpinMutex::<_>::new(realm.add_rec(RecFlags::RUNNABLE)));
        realm.load_and_activate();

        let passes = |cpu: u64| read64(shared.0 + (BLOCK - PAGE) + 8 * cpu);
        cpus.each(|cpu| {
            if cpu != 0 {
                // Any exit fails the call.
                let (mut rec, word) = (recs[cpu - 1].lock(), cpu as u64);
                rec.boot();
                assert_eq!(rec.call(move || count_in_both_blocks(word)), passes(word));
                return;
            }
            wait_until(|| passes(1) > 0 && passes(2) > 0);
            // One granule serves both blocks, so a CPU that kept it would mix them up.
            for ipa in [FREE, UNPROTECTED].into_iter().cycle().take(40) {
                assert_eq!(Smc.rtt_create(rd, table, ipa, 3).status, OK);
                assert_eq!(Smc.rtt_fold(rd, ipa, 3).ok(), Ok(table));
            }
            write64(shared.0, 1);
        });
    }
}

pub fn a_realm_keeps_a_gibibyte_in_one_block() {
    // The upper half of RAM, which no other part of a test uses.
    let (data, mut realm) =
        (Pa(platform::ram().end - GIB), Realm::create(with_lpa2(realm::params())));
    let rd = realm.rd;
    realm.add_tables(FREE, 1);
    assert_eq!(Smc.rtt_init_ripas(rd, FREE, FREE + GIB).ok(), Ok(FREE + GIB));
    for offset in (0..GIB).step_by(BLOCK as usize) {
        let (data, ipa) = (data + offset, FREE + offset);
        realm.add_tables(ipa, 3);
        assert_eq!(Smc.granule_delegate_range(data, 512).ok(), Ok(512));
        assert_eq!(Smc.data_create_unknown_range(rd, data, ipa, 512).ok(), Ok(512));
        fold(&realm, ipa, 3);
    }
    let mut rec = realm.boot();
    let places = || (0..64).map(|seed| (FREE.0 + seed * (GIB / 64 + PAGE), seed));
    let intact = move || places().all(|(page, seed)| holds_pattern(page, seed));
    rec.call(move || places().for_each(|(page, seed)| write_pattern(page, seed)));

    fold(&realm, FREE, 2);
    assert_eq!(realm.entry(FREE + (GIB - PAGE)), Entry::assigned(1, data, Ripas::Ram));
    assert!(rec.call(intact));
    assert_eq!(Smc.data_destroy_range(rd, FREE, 512).status, error_rtt(1));
    unfold(&realm, FREE, 2, |offset| Entry::assigned(2, data + offset, Ripas::Ram));
    assert!(rec.call(intact));
}
