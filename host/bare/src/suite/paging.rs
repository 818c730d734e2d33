//! Paging a realm's memory out and in.

use redoubt_abi::Pa;
use redoubt_abi::movable::ERROR_NOT_AUTHENTIC;
use redoubt_abi::rmi::Ripas::{Destroyed, Empty, Ram};
use redoubt_abi::rmi::{Client as _, DataFlags, ERROR_INPUT, ERROR_REALM, error_rtt};
use redoubt_abi::rsi::{Client as _, RipasFlags};
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::ultra::realm::Client as _;

use crate::arch::{Smc, wait_until};
use crate::check::movable::{PAGES, Swapped, change_ripas, consenting, finds, page, shows_pattern};
use crate::check::{
    OK, assert_missing_page, holds_pattern, is_wiped, patterned_page, write_pattern,
};
use crate::cpus::Cpus;
use crate::memory::{self, PAGE, delegated, read64, write64};
use crate::realm::{Entry, FREE, Realm, UNPROTECTED};

pub fn a_page_goes_out_as_ciphertext_and_comes_back_in_another_granule() {
    let (realm, mut rec) = consenting(Realm::new());
    let (before, ciphertext) = (realm.entry(page(1)), memory::pages(1));
    let (data, tag) = Smc.page_out(realm.rd, page(1), ciphertext).ok().unwrap();
    assert_eq!(before, Entry::assigned(3, data, Ram));
    assert_eq!(Smc.granule_undelegate(data).status, OK);
    assert!(is_wiped(data.0) && !is_wiped(ciphertext.0) && !shows_pattern(ciphertext, 1));
    assert!(shows_pattern(patterned_page(1), 1));

    let (job, exit) = rec.until_exit(|| holds_pattern(page(1).0, 1));
    assert_missing_page(&exit, page(1));
    assert_eq!(Swapped { ciphertext, tag }.put(&realm, page(1)), OK);
    assert!(rec.finish(job));
}

pub fn equal_pages_never_give_equal_ciphertext() {
    let realms = [(); 2].map(|()| consenting(Realm::new()).0);
    let mut seen = alloc::vec::Vec::new();
    for realm in realms.iter().cycle().take(6) {
        let swapped = Swapped::out_of(realm, page(0));
        assert!(!seen.contains(&read64(swapped.ciphertext.0)));
        seen.push(read64(swapped.ciphertext.0));
        assert_eq!(swapped.put(realm, page(0)), OK);
    }
}

pub fn a_page_that_is_changed_old_or_from_elsewhere_is_refused() {
    let ((realm, mut rec), (twin, _)) = (consenting(Realm::new()), consenting(Realm::new()));
    let old = Swapped::out_of(&realm, page(0));
    assert_eq!(old.put(&realm, page(0)), OK);
    assert_eq!(old.put(&realm, page(0)), ERROR_NOT_AUTHENTIC);
    rec.call(|| write_pattern(page(0).0, 9));
    let latest = Swapped::out_of(&realm, page(0));
    let neighbours = Swapped::out_of(&realm, page(1));
    // The twin's has the same address and the same version.
    Swapped::out_of(&twin, page(1));
    let twins = Swapped::out_of(&twin, page(0));
    let changed = memory::page_with(&memory::read::<memory::Page>(latest.ciphertext.0));
    write64(changed.0 + PAGE - 8, read64(changed.0 + PAGE - 8) ^ 1);
    let changed_tag = [latest.tag[0], latest.tag[1] ^ 1];

    for forgery in [
        old,
        neighbours,
        twins,
        Swapped { ciphertext: changed, ..latest },
        Swapped { tag: changed_tag, ..latest },
    ] {
        assert_eq!(forgery.put(&realm, page(0)), ERROR_NOT_AUTHENTIC);
        assert_eq!(realm.entry(page(0)), Entry::unassigned(3, Destroyed));
    }
    for vacant in [page(PAGES), page(PAGES + 1), page(512)] {
        assert_eq!(latest.put(&realm, vacant), ERROR_NOT_AUTHENTIC);
    }
    assert_eq!(latest.put(&realm, page(0)), OK);
    assert!(finds(&mut rec, page(0), 9));
}

pub fn a_refused_page_out_leaves_the_page_where_it_was() {
    let (realm, mut rec) = consenting(Realm::new());
    let (rd, dst, before) = (realm.rd, memory::pages(1), realm.entry(page(0)));
    for (condition, reply, expected) in [
        ("rd_state", Smc.page_out(rec.granule, page(0), dst), ERROR_INPUT),
        ("ipa_align", Smc.page_out(rd, page(0) + 8, dst), ERROR_INPUT),
        ("ipa_bound", Smc.page_out(rd, UNPROTECTED, dst), ERROR_INPUT),
        ("rtt_walk", Smc.page_out(rd, page(512), dst), error_rtt(2)),
        ("rtte_state", Smc.page_out(rd, page(PAGES), dst), error_rtt(3)),
        ("dst_align", Smc.page_out(rd, page(0), dst + 8), ERROR_INPUT),
        ("dst_bound", Smc.page_out(rd, page(0), Pa(0)), ERROR_INPUT),
        ("dst_pas", Smc.page_out(rd, page(0), rd), ERROR_INPUT),
        ("dst_pas", Smc.page_out(rd, page(0), Pa(before.desc)), ERROR_INPUT),
    ] {
        assert_eq!((reply.status, reply.results), (expected, (Pa(0), [0; 2])), "{condition}");
    }
    assert_eq!(realm.entry(page(0)), before);
    assert!(finds(&mut rec, page(0), 0));
}

pub fn standard_calls_take_a_paged_out_entry_for_a_destroyed_one() {
    let (realm, mut rec) = consenting(Realm::new());
    let rd = realm.rd;
    let [kept, covered, emptied, reclaimed] =
        [0, 1, 2, 3].map(|index| Swapped::out_of(&realm, page(index)));

    // These change nothing, so the page can still come back.
    assert_eq!(realm.entry(page(0)), Entry::unassigned(3, Destroyed));
    assert_eq!(
        rec.call(|| Smc.ipa_state_get(page(0), page(9))).ok(),
        Ok((page(4), Destroyed as u64))
    );
    assert_eq!(Smc.data_destroy(rd, page(0)).status, error_rtt(3));
    assert_eq!(Smc.data_destroy_range(rd, page(0), 4).status, error_rtt(3));
    let (source, flags) = (patterned_page(9), DataFlags::empty());
    assert_eq!(Smc.data_create(rd, delegated(1), page(0), source, flags).status, ERROR_REALM);
    assert_eq!(Smc.rtt_init_ripas(rd, page(0), page(1)).status, ERROR_REALM);
    assert_eq!(Smc.rtt_fold(rd, FREE, 3).status, error_rtt(3));
    assert_eq!(change_ripas(&realm, &mut rec, page(0), Ram, RipasFlags::empty()), error_rtt(3));
    assert_eq!(kept.put(&realm, page(0)), OK);
    assert!(finds(&mut rec, page(0), 0));

    // These write the entry, and the page is gone for good.
    let other = realm.back(page(1));
    assert_eq!(realm.entry(page(1)), Entry::assigned(3, other, Destroyed));
    assert_eq!(Smc.data_destroy(rd, page(1)).status, OK);
    assert_eq!(covered.put(&realm, page(1)), ERROR_NOT_AUTHENTIC);
    for (index, swapped, ripas) in [(2, emptied, Empty), (3, reclaimed, Ram)] {
        assert_eq!(
            change_ripas(&realm, &mut rec, page(index), ripas, RipasFlags::CHANGE_DESTROYED),
            OK
        );
        assert_eq!(realm.entry(page(index)), Entry::unassigned(3, ripas));
        assert_eq!(swapped.put(&realm, page(index)), ERROR_NOT_AUTHENTIC);
    }
}

pub fn folding_or_destroying_a_table_forgets_the_pages_that_are_out() {
    for remove in [(|rd| Smc.rtt_fold(rd, FREE, 3).status) as fn(Pa) -> _, |rd| {
        Smc.rtt_destroy(rd, FREE, 3).status
    }] {
        let mut realm = Realm::new();
        realm.declare_ram(FREE, 512);
        let mut rec = realm.boot();
        rec.call(|| Smc.consent()).ok().unwrap();
        Smc.data_create_unknown_range(realm.rd, delegated(512), FREE, 512).ok().unwrap();
        let swapped = [0, 7].map(|index| Swapped::out_of(&realm, page(index)));
        (0..512).for_each(|index| _ = Smc.data_destroy(realm.rd, page(index)));

        assert_eq!(remove(realm.rd), OK);
        assert_eq!(realm.entry(FREE), Entry::unassigned(2, Destroyed));
        realm.add_tables(FREE, 3);
        assert_eq!(swapped[0].put(&realm, page(0)), ERROR_NOT_AUTHENTIC);
        assert_eq!(swapped[1].put(&realm, page(7)), ERROR_NOT_AUTHENTIC);
    }
}

pub fn a_realm_loses_no_write_while_its_page_goes_out_and_in(cpus: Cpus<2>) {
    const STEPS: u64 = 20_000;
    let (realm, mut rec) = consenting(Realm::new());
    let (counter, done, dst) = (page(0).0, memory::page_with(&0_u64).0, memory::pages(1));
    rec.call(move || write64(counter, 0));
    let mut rounds = 0;
    let swap = || {
        wait_until(|| {
            let (data, tag) = Smc.page_out(realm.rd, page(0), dst).ok().unwrap();
            Smc.page_in(realm.rd, data, page(0), dst, tag).ok().unwrap();
            rounds += 1;
            write64(done + 8, rounds);
            // Leaves the realm time to run.
            (0..2000).any(|_| read64(done) == 1)
        });
    };
    let mut counted = 0;
    let count = || {
        while counted == 0 || read64(done + 8) < 20 {
            let _ =
                rec.start(move || (0..STEPS).for_each(|_| write64(counter, read64(counter) + 1)));
            while rec.enter().imm != crate::guest::DONE.into() {}
            counted += STEPS;
        }
        write64(done, 1);
    };
    cpus.both(swap, count);
    assert_eq!(rec.call(move || read64(counter)), counted);
}
