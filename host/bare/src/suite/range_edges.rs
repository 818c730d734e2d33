//! The range ultracalls where a range meets something: its own arguments, the limits of arithmetic,
//! an obstacle at any place, or pages that the host has taken away.

use redoubt_abi::Ipa;
use redoubt_abi::rmi::{Client, DataFlags, RecFlags, Ripas};
use redoubt_abi::ultra::host::{self, Client as _};
use redoubt_abi::ultra::{MAX_COPIED_RANGE, MAX_RANGE};

use crate::arch::Smc;
use crate::check::{
    Command, OK, Scene, assert_missing_page, holds_pattern, is_wiped, reclaim, write_pattern,
};
use crate::fault::load;
use crate::memory::{self, BLOCK, PAGE, delegated, granules, page_with};
use crate::realm::{self, Entry, FREE, Realm};

const COUNT: u64 = 8;
const UNMEASURED: DataFlags = DataFlags::empty();

fn page(index: u64) -> Ipa {
    FREE + index * PAGE
}

pub fn no_granule_starts_two_arguments() {
    let (scene, data, source) = (Scene::new(), delegated(2), memory::pages(2));
    let rd = scene.realm.rd.0;
    let copy = Command::new(&scene, host::DATA_CREATE_RANGE, [rd, data.0, FREE.0, source.0, 1, 2]);
    let wipe = Command::new(&scene, host::DATA_CREATE_UNKNOWN_RANGE, [rd, data.0, PAGE * 2, 2]);
    let wipe = wipe.watching(&[data + PAGE]);
    wipe.needs_distinct_granules(&[1, 2]);
    // The range is locked by the time that the call looks for a realm in it.
    wipe.rejects("rd_state", 1, &[data.0 + PAGE]);
    let copy = copy.watching(&[data + PAGE]);
    copy.needs_distinct_granules(&[1, 2, 4]);
    copy.rejects("rd_state", 1, &[data.0 + PAGE]);
    copy.rejects("src_pas", 4, &[data.0 + PAGE]);
    copy.succeeds([2]);
    scene.assert_rim_is_only_of(|realm| {
        for index in 0..2 {
            realm.add_data(page(index), source + index * PAGE, DataFlags::MEASURE_CONTENT);
        }
    });
}

pub fn a_range_stops_at_the_descriptor_or_a_table_that_the_call_itself_uses() {
    // The descriptor and the tables of levels 0 to 3, each after a free granule.
    let start = delegated(10);
    let [rd, root, tables @ ..] = [1, 3, 5, 7, 9].map(|index| start + index * PAGE);
    let mut params = realm::params();
    params.rtt_base = root;
    assert_eq!(Smc.realm_create(rd, page_with(&params)).status, OK);
    for (table, level) in tables.into_iter().zip(1..) {
        assert_eq!(Smc.rtt_create(rd, table, FREE, level).status, OK);
    }
    for data in granules(start, 10).step_by(2) {
        let copied = Smc.data_create_range(rd, data, FREE, memory::pages(2), UNMEASURED, 2);
        assert_eq!(copied.ok(), Ok(1));
        assert_eq!(Smc.data_destroy_range(rd, FREE, 2).ok(), Ok((data, Ipa(BLOCK), 1)));
        assert_eq!(Smc.data_create_unknown_range(rd, data, FREE, 2).ok(), Ok(1));
        assert_eq!(Smc.data_destroy_range(rd, FREE, 2).ok(), Ok((data, Ipa(BLOCK), 1)));
    }
}

pub fn a_count_is_neither_cut_short_nor_wrapped_round() {
    let (realm, start, source) = (Realm::new(), memory::pages(MAX_RANGE), memory::pages(MAX_RANGE));
    let rd = realm.rd;
    realm.add_tables(FREE, 3);
    // Each is 0 or 1 in fewer bits, or as a size in bytes, or is negative.
    for count in [1 << 16, 1 << 32 | 1, 1 << 52, 1 << 52 | 1, 1 << 63] {
        assert_eq!(Smc.granule_delegate_range(start, count).ok(), Ok(MAX_RANGE));
        let copied = Smc.data_create_range(rd, start, FREE, source, UNMEASURED, count);
        assert_eq!(copied.ok(), Ok(MAX_COPIED_RANGE));
        let at = MAX_COPIED_RANGE * PAGE;
        let wiped = Smc.data_create_unknown_range(rd, start + at, FREE + at, count);
        assert_eq!(wiped.ok(), Ok(MAX_RANGE - MAX_COPIED_RANGE));
        let destroyed = Smc.data_destroy_range(rd, FREE, count);
        assert_eq!(destroyed.ok(), Ok((start, Ipa(BLOCK), MAX_RANGE)));
        assert_eq!(Smc.granule_undelegate_range(start, count).ok(), Ok(MAX_RANGE));
    }
}

pub fn a_granule_in_the_wrong_state_stops_a_range_at_any_place() {
    for place in 1..COUNT {
        let (realm, start, source) = (Realm::new(), memory::pages(COUNT), memory::pages(COUNT));
        let (rd, odd) = (realm.rd, start + place * PAGE);
        let beyond = || granules(odd + PAGE, COUNT - place - 1);
        let destroy = || assert_eq!(Smc.data_destroy_range(rd, FREE, COUNT).results.2, place);
        realm.add_tables(FREE, 3);

        assert_eq!(Smc.granule_delegate(odd).status, OK);
        assert_eq!(Smc.granule_delegate_range(start, COUNT).ok(), Ok(place));
        beyond().for_each(|granule| Smc.granule_delegate(granule).ok().unwrap());
        let copy = || Smc.data_create_range(rd, start, FREE, source, UNMEASURED, COUNT).ok();
        assert_eq!(Smc.granule_delegate(source + place * PAGE).status, OK);
        assert_eq!(copy(), Ok(place));
        destroy();
        reclaim([source + place * PAGE, odd]);

        write_pattern(odd.0, 1);
        assert_eq!(copy(), Ok(place));
        destroy();
        assert_eq!(Smc.data_create_unknown_range(rd, start, FREE, COUNT).ok(), Ok(place));
        destroy();
        assert_eq!(Smc.granule_undelegate_range(start, COUNT).ok(), Ok(place));
        assert!(holds_pattern(odd.0, 1));
        reclaim(beyond());
    }
}

pub fn a_page_that_is_mapped_already_stops_a_range_at_any_place() {
    for place in 1..COUNT {
        let (realm, start, source) = (Realm::new(), delegated(COUNT), memory::pages(COUNT));
        let (rd, odd) = (realm.rd, realm.back(page(place)));
        let destroy = || Smc.data_destroy_range(rd, FREE, COUNT).ok();
        let copied = Smc.data_create_range(rd, start, FREE, source, UNMEASURED, COUNT);
        assert_eq!((copied.ok(), destroy()), (Ok(place), Ok((start, page(place), place))));
        let wiped = Smc.data_create_unknown_range(rd, start, FREE, COUNT);
        assert_eq!((wiped.ok(), destroy()), (Ok(place), Ok((start, page(place), place))));
        assert_eq!(realm.entry(page(place)), Entry::assigned(3, odd, Ripas::Empty));
        reclaim(granules(start, COUNT));
    }
}

pub fn no_page_of_a_swapped_range_reaches_the_realm() {
    let (mut realm, first, second) = (Realm::new(), delegated(COUNT), delegated(COUNT));
    let rd = realm.rd;
    // The realm has never had the first page, which must not decide for the others.
    realm.declare_ram(page(1), COUNT - 1);
    let recs = [1, COUNT / 2, COUNT - 1].map(|at| (page(at), realm.add_rec(RecFlags::RUNNABLE)));
    let mut witness = realm.boot();
    assert_eq!(Smc.data_create_unknown_range(rd, first, FREE, COUNT).ok(), Ok(COUNT));
    assert!(witness.call(|| (1..COUNT).all(|index| is_wiped(page(index).0))));

    assert_eq!(Smc.data_destroy_range(rd, FREE, COUNT).results.2, COUNT);
    assert_eq!(Smc.data_create_unknown_range(rd, second, FREE, COUNT).ok(), Ok(COUNT));
    for index in 0..COUNT {
        let ripas = if index == 0 { Ripas::Empty } else { Ripas::Destroyed };
        assert_eq!(realm.entry(page(index)), Entry::assigned(3, second + index * PAGE, ripas));
    }
    for (ipa, mut rec) in recs {
        rec.boot();
        assert_missing_page(&rec.until_exit(move || load(ipa.0)).1, ipa);
    }
}
