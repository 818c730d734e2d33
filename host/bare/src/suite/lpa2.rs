//! Realms whose tables have the format of LPA2: 52-bit addresses, and a level -1.

use redoubt_abi::rmi::{Client, ERROR_INPUT, ExitReason, RealmFlags, Ripas, error_rtt};
use redoubt_abi::rsi::Client as _;
use redoubt_abi::{Ipa, Pa};

use crate::arch::Smc;
use crate::check::{OK, assert_abort, feature, noise, patterned_page, reclaim, translation_fault};
use crate::fault::{class, load};
use crate::memory::{BLOCK, PAGE, delegated, page_with, read64};
use crate::realm::{Entry, READ_WRITE, Realm, UNPROTECTED, WIDTH, shaped, span, with_lpa2};

/// The first unprotected address of a 52-bit realm, and the end of its space.
const MIDDLE: Ipa = Ipa(1 << 51);
const END: Ipa = Ipa(1 << 52);
/// An address under an entry of level -1 that the realm's program does not use.
const HIGH: Ipa = Ipa(5 * span(-1));

/// How an `RMI_ERROR_RTT` names level -1.
const MINUS_1: u8 = 0xff;
/// The syndrome of a stage 2 translation fault at level -1.
const FAULT_AT_MINUS_1: u64 = class::LOWER_DATA_ABORT << 26 | 0x2b;

fn widest() -> Realm {
    Realm::create(with_lpa2(shaped(52, -1, 1)))
}

pub fn only_lpa2_gives_more_than_48_bits() {
    assert_eq!((feature::LPA2.read(), feature::S2SZ.read()), (1, 52));
    let create = |flags, (width, level, roots)| {
        let mut params = shaped(width, level, roots);
        params.flags = flags;
        Smc.realm_create(delegated(1), page_with(&params)).status
    };
    for shape in [(49, -1, 1), (52, -1, 1), (49, 0, 2), (52, 0, 16)] {
        assert_eq!(create(RealmFlags::empty(), shape), ERROR_INPUT, "params_supp {shape:?}");
        assert_eq!(create(RealmFlags::LPA2, shape), OK, "{shape:?}");
    }
    for shape in [(31, 1, 1), (53, -1, 1), (53, 0, 32), (57, -1, 1)] {
        assert_eq!(create(RealmFlags::LPA2, shape), ERROR_INPUT, "params_supp {shape:?}");
    }
    for shape in [(48, -1, 1), (52, -1, 2), (52, -1, 16), (52, -2, 1), (52, 255, 1), (52, 0, 8)] {
        assert_eq!(create(RealmFlags::LPA2, shape), ERROR_INPUT, "rtt_num_level {shape:?}");
    }
}

pub fn commands_name_level_minus_1_where_a_walk_ends_there() {
    let (realm, free) = (widest(), delegated(1));
    let (rd, short) = (realm.rd, error_rtt(MINUS_1));
    assert_eq!(realm.entry(HIGH), Entry::unassigned(-1, Ripas::Empty));
    assert_eq!(Smc.data_create_unknown(rd, free, HIGH).status, short);
    assert_eq!(Smc.rtt_create(rd, free, HIGH, 1).status, short);
    assert_eq!(Smc.rtt_fold(rd, HIGH, 0).status, short);
    assert_eq!(Smc.rtt_init_ripas(rd, HIGH, HIGH + span(0)).status, short);
    assert_eq!(Smc.rtt_map_unprotected(rd, MIDDLE, 1, READ_WRITE).status, short);

    // The root table ends with the widest space, after 16 entries.
    let refusal = Smc.data_destroy(rd, HIGH);
    assert_eq!((refusal.status, refusal.results.1), (short, END));
    assert_eq!(Smc.rtt_create(rd, free, MIDDLE, 0).status, OK);
    let refusal = Smc.rtt_destroy(rd, HIGH, 0);
    assert_eq!((refusal.status, refusal.results.1), (short, MIDDLE));
    assert_eq!(Smc.rtt_destroy(rd, MIDDLE, 0).ok(), Ok((free, END)));

    for (condition, status) in [
        ("level_bound", Smc.rtt_create(rd, free, Ipa(0), -1).status),
        ("level_bound", Smc.rtt_read_entry(rd, Ipa(0), -2).status),
        ("level_bound", Smc.rtt_map_unprotected(rd, MIDDLE, 0, READ_WRITE).status),
        ("level_bound", Smc.rtt_map_unprotected(rd, MIDDLE, -1, READ_WRITE).status),
        ("level_bound", Smc.rtt_unmap_unprotected(rd, MIDDLE, 0).status),
        ("ipa_align", Smc.rtt_create(rd, free, HIGH + span(0), 0).status),
        ("ipa_bound", Smc.rtt_create(rd, free, END, 0).status),
        ("ipa_bound", Smc.data_create_unknown(rd, free, MIDDLE).status),
        ("data_bound", Smc.data_create_unknown(rd, Pa(free.0 | 1 << 48), HIGH).status),
        ("rtt_bound", Smc.rtt_create(rd, Pa(free.0 | 1 << 51), HIGH, 0).status),
    ] {
        assert_eq!(status, ERROR_INPUT, "{condition}");
    }
    reclaim([free]);
    reclaim(realm.destroy());
}

pub fn an_entry_of_level_minus_1_unfolds_and_folds_with_its_ripas() {
    let (realm, table, top) = (widest(), delegated(1), HIGH + 2 * span(-1));
    assert_eq!(Smc.rtt_init_ripas(realm.rd, HIGH, top).ok(), Ok(top));
    assert_eq!(realm.entry(top), Entry::unassigned(-1, Ripas::Empty));
    assert_eq!(Smc.rtt_create(realm.rd, table, HIGH, 0).status, OK);
    assert_eq!(realm.entry(HIGH + 511 * span(0)), Entry::unassigned(0, Ripas::Ram));
    assert_eq!(Smc.rtt_fold(realm.rd, HIGH, 0).ok(), Ok(table));
    assert_eq!(realm.entry(HIGH), Entry::unassigned(-1, Ripas::Ram));
}

pub fn a_fault_shows_its_level_and_all_52_bits_of_its_address() {
    let mut realm = widest();
    let tops = [HIGH + span(-1), HIGH + 2 * span(-1)];
    assert_eq!(Smc.rtt_init_ripas(realm.rd, HIGH, tops[1]).ok(), Ok(tops[1]));
    let mut rec = realm.boot();
    let [loaded, written] = tops.map(|top| Ipa(top.0 - PAGE));

    let (job, exit) = rec.until_exit(move || load(loaded.0));
    assert_abort(&exit, FAULT_AT_MINUS_1, loaded);
    for level in 0..=3 {
        realm.add_tables(loaded, level);
        let syndrome = translation_fault(class::LOWER_DATA_ABORT, level as u64);
        assert_abort(&rec.enter(), syndrome, loaded);
    }
    realm.back(loaded);
    assert_eq!(rec.finish(job), Ok(0));

    // The monitor's own access for the realm looks the same.
    let (job, exit) = rec.until_exit(move || (Smc.realm_config(written).status, read64(written.0)));
    assert_abort(&exit, FAULT_AT_MINUS_1, written);
    realm.back(written);
    assert_eq!(rec.finish(job), (OK, 52));

    let shared = Ipa(END.0 - PAGE);
    let (job, exit) = rec.until_exit(move || load(shared.0));
    let found = (exit.exit_reason, exit.esr & 0x3f, exit.hpfar);
    assert_eq!(found, (ExitReason::Sync as u64, 0x2b, shared.0 >> 8));
    realm.share(shared, patterned_page(1), READ_WRITE);
    assert_eq!(rec.finish(job), Ok(noise(1, 0)));
}

pub fn an_access_beyond_a_50_bit_space_is_an_address_size_fault() {
    let mut rec = Realm::create(with_lpa2(shaped(50, -1, 1))).boot();
    for address in [1 << 50, 1 << 51, END.0 - 8] {
        let fault = rec.call(move || load(address)).unwrap_err();
        assert_eq!((fault.class(), fault.code(), fault.far), (class::DATA_ABORT, 0, address));
    }
}

pub fn a_shared_mapping_keeps_all_52_bits_of_its_address() {
    let (mut realm, page) = (Realm::create(with_lpa2(shaped(WIDTH, 0, 1))), patterned_page(1));
    let (rd, mut rec) = (realm.rd, realm.boot());
    let (block, within) = (page.align_down(BLOCK).0 | READ_WRITE, page.0 % BLOCK);
    realm.add_tables(UNPROTECTED, 2);
    for bit in [0, 1, 5, 10, 11].into_iter().chain(50..64) {
        let status = Smc.rtt_map_unprotected(rd, UNPROTECTED, 2, block | 1 << bit).status;
        assert_eq!(status, ERROR_INPUT, "attr_valid {bit}");
    }
    // Bits 8 and 9 of the descriptor are bits 50 and 51 of the address.
    for high in [0, 1 << 48, 1 << 49, 1 << 8, 1 << 9] {
        let desc = block | high;
        assert_eq!(Smc.rtt_map_unprotected(rd, UNPROTECTED, 2, desc).status, OK);
        assert_eq!(realm.entry(UNPROTECTED), Entry::shared(2, desc));
        realm.add_tables(UNPROTECTED, 3);
        assert_eq!(realm.entry(UNPROTECTED + within), Entry::shared(3, desc + within));
        // The machine has nothing up there.
        let found = rec.call(move || load(UNPROTECTED.0 + within)).map_err(|fault| fault.code());
        assert_eq!(found, if high == 0 { Ok(noise(1, 0)) } else { Err(0x10) }, "{high:#x}");

        // Nor do pages fold that differ only in those bits.
        for (first, status) in [(desc ^ 1 << 9, error_rtt(3)), (desc, OK)] {
            assert_eq!(Smc.rtt_unmap_unprotected(rd, UNPROTECTED, 3).status, OK);
            assert_eq!(Smc.rtt_map_unprotected(rd, UNPROTECTED, 3, first).status, OK);
            assert_eq!(Smc.rtt_fold(rd, UNPROTECTED, 3).status, status);
        }
        assert_eq!(realm.entry(UNPROTECTED), Entry::shared(2, desc));
        assert_eq!(Smc.rtt_unmap_unprotected(rd, UNPROTECTED, 2).status, OK);
    }
}
