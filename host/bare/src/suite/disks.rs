//! The monitor encrypts sectors. Stored keys need a root of trust, and so the machine suite.

use redoubt_abi::call::Reply;
use redoubt_abi::movable::ERROR_NOT_AUTHENTIC;
use redoubt_abi::movable::disk::{MAX_SECTORS, WrappedKey};
use redoubt_abi::rmi::{Client as _, DataFlags};
use redoubt_abi::ultra::realm::Client as _;
use redoubt_abi::ultra::{ERROR_INPUT, ERROR_NO_ROOT_OF_TRUST, ERROR_NOT_APPROVED, SealingFlags};
use redoubt_abi::{Ipa, Pa};

use crate::arch::Smc;
use crate::check::disk::{BATCH, KEY, decrypt, encrypt, list, shared, with_key};
use crate::check::movable::{PAGES, Swapped, finds, page, shows_pattern};
use crate::check::{
    OK, assert_abort, assert_missing_page, holds_pattern, is_wiped, patterned_page,
};
use crate::fault::class;
use crate::memory::{self, BLOCK, PAGE};
use crate::realm::{READ_ONLY, READ_WRITE, Realm, UNPROTECTED, WIDTH};
use crate::rec::Rec;

/// `DISK_ENCRYPT` or `DISK_DECRYPT`.
type Convert = fn(Ipa, Ipa, u64, u64) -> Reply<u64>;

const ENCRYPT: Convert = |key, batch, sector, count| Smc.disk_encrypt(key, batch, sector, count);
const DECRYPT: Convert = |key, batch, sector, count| Smc.disk_decrypt(key, batch, sector, count);

/// A realm whose batch starts with its page 1, and the host's page that is returned.
fn ready() -> (Realm, Rec, Pa) {
    let ((realm, mut rec), hosts) = (with_key(Realm::new()), memory::pages(1));
    realm.share(shared(0), hosts, READ_WRITE);
    list(&mut rec, 0, page(1), shared(0));
    (realm, rec, hosts)
}

pub fn sectors_read_back_and_show_no_plaintext() {
    const COUNT: u64 = MAX_SECTORS as u64;
    let ((realm, mut rec), hosts) = (with_key(Realm::new()), memory::pages(COUNT));
    for (index, granule) in (0..).zip(memory::granules(hosts, COUNT)) {
        realm.share(shared(index), granule, READ_WRITE);
        list(&mut rec, index, page(1), shared(index));
    }
    assert_eq!(encrypt(&mut rec, 100, COUNT), Ok(COUNT));
    assert!(finds(&mut rec, page(1), 1));
    assert!(shows_pattern(patterned_page(1), 1), "the control");
    assert!(memory::granules(hosts, COUNT).all(|it| !shows_pattern(it, 1) && !is_wiped(it.0)));

    // The same plaintext went to every sector, and each reads back only under its own number.
    for (index, sector, is_same) in [(0, 100, true), (0, 101, false), (15, 115, true)] {
        list(&mut rec, 0, page(2), shared(index));
        assert_eq!(decrypt(&mut rec, sector, 1), Ok(1));
        assert_eq!(finds(&mut rec, page(2), 1), is_same);
    }
    rec.call(|| Smc.disk_key_create(KEY)).ok().unwrap();
    assert_eq!(decrypt(&mut rec, 115, 1), Ok(1));
    assert!(!finds(&mut rec, page(2), 1), "two keys are the same");
}

pub fn a_handle_works_only_unchanged_and_in_its_own_realm() {
    let (_realm, mut rec, _) = ready();
    let (_twin, mut twins_rec, twins_page) = ready();
    let handle: WrappedKey = rec.call(|| memory::read(KEY.0));
    twins_rec.call(move || memory::write(KEY.0, &handle));
    assert_eq!(encrypt(&mut twins_rec, 0, 1), Err(ERROR_NOT_AUTHENTIC));
    assert_eq!(decrypt(&mut twins_rec, 0, 1), Err(ERROR_NOT_AUTHENTIC));
    assert!(is_wiped(twins_page.0) && finds(&mut twins_rec, page(1), 1));

    for word in (KEY.0..KEY.0 + 128).step_by(8) {
        let flip = move || memory::write64(word, memory::read64(word) ^ 1);
        rec.call(flip);
        assert_eq!(encrypt(&mut rec, 0, 1), Err(ERROR_NOT_AUTHENTIC));
        rec.call(flip);
    }
    assert_eq!(encrypt(&mut rec, 0, 1), Ok(1));
}

pub fn disk_key_failure_conditions() {
    let (_realm, mut rec) = with_key(Realm::new());
    for key in [KEY + 64, UNPROTECTED, page(PAGES + 1)] {
        assert_eq!(rec.call(move || Smc.disk_key_create(key)).status, ERROR_INPUT, "{key:?}");
    }
    let approval = KEY + 512;
    rec.call(move || memory::write(approval.0, &[0_u8; 128]));
    for (condition, flags, approval, expected) in [
        ("flags_valid", 2, approval, ERROR_INPUT),
        ("addr_bound", 0, UNPROTECTED, ERROR_INPUT),
        ("approval_valid", 0, page(1), ERROR_INPUT),
        ("owner", 0, approval, ERROR_NOT_APPROVED),
        ("root_of_trust", 1, approval, ERROR_NO_ROOT_OF_TRUST),
    ] {
        let flags = SealingFlags::from_bits_retain(flags);
        let store = rec.call(move || Smc.disk_key_store(KEY, flags, approval, [0; 4]));
        let load = rec.call(move || Smc.disk_key_load(KEY, flags, approval, [0; 4]));
        assert_eq!([store.status, load.status], [expected; 2], "{condition}");
    }
}

pub fn sector_failure_conditions() {
    let (_realm, mut rec, hosts) = ready();
    for convert in [ENCRYPT, DECRYPT] {
        let refused = Reply { status: ERROR_INPUT, results: 0 };
        for (condition, key, batch, sector, count) in [
            ("count_bound", KEY, BATCH, 0, 0),
            ("count_bound", KEY, BATCH, 0, MAX_SECTORS as u64 + 1),
            ("count_bound", KEY, BATCH, 0, u64::MAX),
            ("sector_bound", KEY, BATCH, u64::MAX, 1),
            ("addr_align", KEY + 64, BATCH, 0, 1),
            ("addr_align", KEY, BATCH + 128, 0, 1),
            ("addr_bound", shared(0), BATCH, 0, 1),
            ("addr_bound", KEY, shared(0), 0, 1),
        ] {
            assert_eq!(
                rec.call(move || convert(key, batch, sector, count)),
                refused,
                "{condition}"
            );
        }
        for (condition, private, shared) in [
            ("addr_align", page(1) + 2048, shared(0)),
            ("addr_bound", shared(0), shared(0)),
            ("addr_empty", page(PAGES + 1), shared(0)),
            ("shared_align", page(1), shared(0) + 2048),
            ("shared_bound", page(1), page(2)),
            ("shared_bound", page(1), Ipa(1 << WIDTH)),
        ] {
            list(&mut rec, 0, private, shared);
            assert_eq!(rec.call(move || convert(KEY, BATCH, 0, 1)), refused, "{condition}");
        }
        list(&mut rec, 0, page(1), shared(0));
    }
    assert!(is_wiped(hosts.0) && (1..PAGES).all(|index| finds(&mut rec, page(index), index)));
    assert_eq!(encrypt(&mut rec, u64::MAX - 1, 1), Ok(1));
}

pub fn the_host_cannot_aim_sectors_at_memory_that_is_not_its_own() {
    let mut victim = Realm::new();
    let victims = victim.add_data(page(1), patterned_page(7), DataFlags::empty());
    let mut victims_rec = victim.boot();
    let (realm, mut rec, hosts) = ready();
    let (monitors, secure, nowhere) = (Pa(0x4020_0000), Pa(0x0e00_0000), Pa(1 << 46));
    for (index, granule) in (1..).zip([victims, realm.rd, monitors, secure, nowhere]) {
        realm.share(shared(index), granule, READ_WRITE);
        list(&mut rec, 0, page(1), shared(index));
        assert_eq!([encrypt(&mut rec, 0, 1), decrypt(&mut rec, 0, 1)], [Err(ERROR_INPUT); 2]);
    }
    // Nor at a page that was its own when it mapped it.
    list(&mut rec, 0, page(1), shared(0));
    Smc.granule_delegate(hosts).ok().unwrap();
    assert_eq!([encrypt(&mut rec, 0, 1), decrypt(&mut rec, 0, 1)], [Err(ERROR_INPUT); 2]);
    assert!(finds(&mut rec, page(1), 1) && finds(&mut victims_rec, page(1), 7));
    Smc.granule_undelegate(hosts).ok().unwrap();
    assert_eq!(encrypt(&mut rec, 0, 1), Ok(1));
}

pub fn a_call_stops_before_a_missing_page_and_the_next_one_exits() {
    let (realm, mut rec, _) = ready();
    for (index, convert) in (1..).zip([ENCRYPT, DECRYPT]) {
        list(&mut rec, 1, page(1), shared(index));
        assert_eq!(rec.call(move || convert(KEY, BATCH, 0, 2)).ok(), Ok(1));

        list(&mut rec, 0, page(1), shared(index));
        let [arguments, private] = [page(0), page(1)].map(|ipa| Swapped::out_of(&realm, ipa));
        realm.share(shared(index), memory::pages(1), READ_WRITE);
        let (job, exit) = rec.until_exit(move || convert(KEY, BATCH, 0, 2));
        assert_missing_page(&exit, page(0));
        assert_eq!(arguments.put(&realm, page(0)), OK);
        assert_missing_page(&rec.enter(), page(1));
        assert_eq!(private.put(&realm, page(1)), OK);
        assert_eq!(rec.finish(job).ok(), Ok(2));

        Smc.rtt_unmap_unprotected(realm.rd, shared(index), 3).ok().unwrap();
        let (job, exit) = rec.until_exit(move || convert(KEY, BATCH, 0, 1));
        assert_missing_page(&exit, shared(index));
        realm.share(shared(index), memory::pages(1), READ_WRITE);
        assert_eq!(rec.finish(job).ok(), Ok(1));
    }
}

pub fn the_monitor_keeps_to_the_hosts_mappings() {
    const PERMISSION_FAULT: u64 = class::LOWER_DATA_ABORT << 26 | 0b1111;
    let ((realm, mut rec), read_only) = (with_key(Realm::new()), patterned_page(9));
    realm.share(shared(0), read_only, READ_ONLY);
    list(&mut rec, 0, page(2), shared(0));
    assert_eq!(decrypt(&mut rec, 0, 1), Ok(1));
    list(&mut rec, 0, page(1), shared(0));
    let (job, exit) = rec.until_exit(|| ENCRYPT(KEY, BATCH, 0, 1));
    assert_abort(&exit, PERMISSION_FAULT, shared(0));
    assert!(holds_pattern(read_only.0, 9));
    Smc.rtt_unmap_unprotected(realm.rd, shared(0), 3).ok().unwrap();
    realm.share(shared(0), read_only, READ_WRITE);
    assert_eq!(rec.finish(job).ok(), Ok(1));

    // The same sector again, inside a block.
    let block = memory::pages(512);
    Smc.rtt_map_unprotected(realm.rd, shared(0) + BLOCK, 2, block.0 | READ_WRITE).ok().unwrap();
    list(&mut rec, 0, page(1), shared(5) + BLOCK);
    assert_eq!(encrypt(&mut rec, 0, 1), Ok(1));
    assert_eq!(memory::read64(block.0 + 5 * PAGE), memory::read64(read_only.0));
}
