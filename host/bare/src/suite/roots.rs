//! Realms that use memory behind each of their root tables.

use alloc::vec::Vec;

use redoubt_abi::Ipa;
use redoubt_abi::rmi::{Client, DataFlags, RealmParams};

use crate::arch::Smc;
use crate::check::{OK, assert_missing_page, holds_pattern, patterned_page, write_pattern};
use crate::fault::load;
use crate::memory::PAGE;
use crate::realm::{READ_WRITE, Realm, shaped, span, with_lpa2};

/// Has a realm read and write the last page of each of `parts` equal parts of its space, and then
/// lose the last private one.
fn use_memory_all_over(params: RealmParams, parts: u64) {
    let (size, mut realm) = (1_u64 << params.s2sz, Realm::create(params));
    let places: Vec<(u64, Ipa)> = (1..=parts).map(|n| (n, Ipa(size / parts * n - PAGE))).collect();
    let mut shared = Vec::new();
    for &(seed, ipa) in &places {
        let page = patterned_page(seed);
        if ipa.0 < size / 2 {
            realm.add_data(ipa, page, DataFlags::empty());
        } else {
            realm.share(ipa, page, READ_WRITE);
            shared.push((seed, page));
        }
    }
    let mut rec = realm.boot();
    for &(seed, ipa) in &places {
        assert!(rec.call(move || holds_pattern(ipa.0, seed)), "{ipa:?}");
        rec.call(move || write_pattern(ipa.0, 100 + seed));
    }
    for &(seed, ipa) in &places {
        assert!(rec.call(move || holds_pattern(ipa.0, 100 + seed)), "{ipa:?}");
    }
    assert!(shared.iter().all(|&(seed, page)| holds_pattern(page.0, 100 + seed)));

    let last = Ipa(size / 2 - PAGE);
    assert_eq!(Smc.data_destroy(realm.rd, last).status, OK);
    assert_missing_page(&rec.until_exit(move || load(last.0)).1, last);
}

/// Parameters with `roots` full tables of `level`.
fn concatenated(level: i64, roots: u32) -> RealmParams {
    shaped((span(level - 1) * u64::from(roots)).ilog2() as u8, level, roots)
}

pub fn a_realm_uses_memory_behind_each_root_table() {
    for (level, roots) in [(2, 4), (2, 8), (2, 16), (1, 2), (1, 4), (1, 8), (1, 16)] {
        use_memory_all_over(concatenated(level, roots), roots.into());
    }
}

pub fn a_realm_with_lpa2_uses_memory_behind_each_root_table() {
    for (level, roots) in [(2, 16), (1, 16), (0, 2), (0, 4), (0, 8), (0, 16)] {
        use_memory_all_over(with_lpa2(concatenated(level, roots)), roots.into());
    }
}

pub fn a_realm_uses_memory_behind_each_entry_of_level_minus_1() {
    for width in 49..=52 {
        use_memory_all_over(with_lpa2(shaped(width, -1, 1)), (1 << width) / span(-1));
    }
}
