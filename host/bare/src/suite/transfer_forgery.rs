//! A host that tampers with a stream, or with the realm at either end of it.

use alloc::vec::Vec;
use core::slice;

use redoubt_abi::movable::grant::GrantFlags;
use redoubt_abi::movable::{ERROR_NOT_AUTHENTIC, ERROR_OTHER_MACHINE, ERROR_TICKET_SPENT};
use redoubt_abi::rmi::Ripas::Destroyed;
use redoubt_abi::rmi::{Client as _, DataFlags, ERROR_INPUT, ERROR_REALM, RecFlags, error_rtt};
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::ultra::realm::Client as _;
use zerocopy::IntoBytes;

use crate::arch::Smc;
use crate::check::flavour::Flavour;
use crate::check::movable::{Swapped, consenting, finds, name_of, page, report_on};
use crate::check::stream::{Arrival, Kind, Record, Stream, changes, suspension};
use crate::check::{OK, patterned_page, write_pattern};
use crate::memory::{self, Page, delegated};
use crate::realm::{Entry, Realm};

fn suspended() -> Stream {
    let (realm, rec) = consenting(Realm::new());
    Stream::suspend(&realm, &rec)
}

fn begun(stream: &Stream) -> Arrival {
    let arrival = Arrival::new(&stream.header);
    assert_eq!(arrival.begin(&stream.header), OK);
    arrival
}

fn position(stream: &Stream, wanted: fn(Kind) -> bool) -> usize {
    stream.records.iter().position(|record| wanted(record.kind)).unwrap()
}

pub fn a_changed_word_of_the_header_is_refused_and_spends_no_ticket() {
    let stream = suspended();
    let arrival = Arrival::new(&stream.header);
    for offset in (0..size_of_val(&stream.header)).step_by(8) {
        let mut header = stream.header.clone();
        header.as_mut_bytes()[offset] ^= 2;
        let expected = match offset {
            0 => ERROR_INPUT,
            56..88 => ERROR_OTHER_MACHINE,
            _ => ERROR_NOT_AUTHENTIC,
        };
        assert_eq!(arrival.begin(&header), expected, "at {offset}");
    }
    assert!(finds(&mut stream.resume().1[0], page(0), 0));
}

pub fn a_record_that_is_changed_early_repeated_or_from_another_stream_is_refused() {
    let (stream, other) = (suspended(), suspended());
    let (mut arrival, records) = (begun(&stream), &stream.records);
    let (changed, closing) = (memory::pages(1), records[records.len() - 1]);
    for (index, &record) in records.iter().enumerate() {
        // Two pages, and every record of the other kinds.
        if index < 2 || !matches!(record.kind, Kind::Page(_)) {
            let mut bytes: Page = memory::read(record.ciphertext.0);
            bytes[511] ^= 1;
            memory::write(changed.0, &bytes);
            let near = [index.checked_sub(1), Some(index + 1)];
            let near = near.into_iter().filter_map(|at| records.get(at?).copied());
            for forgery in
                near.chain([other.records[index], Record { ciphertext: changed, ..record }])
            {
                assert_eq!(
                    arrival.take(Record { kind: record.kind, ..forgery }),
                    ERROR_NOT_AUTHENTIC
                );
            }
            if record.kind != Kind::Closing {
                assert_eq!(arrival.take(closing), ERROR_NOT_AUTHENTIC);
            }
        }
        if index == 0 {
            assert_eq!(
                arrival.take(Record { kind: Kind::Page(page(1)), ..record }),
                ERROR_NOT_AUTHENTIC
            );
        }
        assert_eq!(arrival.take(record), OK);
    }
    assert!(finds(&mut arrival.recs[0], page(0), 0));
}

pub fn the_source_does_not_finish_while_a_page_is_stale() {
    let (realm, mut rec) = consenting(Realm::new());
    let (mut stream, dst) = (Stream::begin(&realm), memory::pages(1));
    rec.call(|| write_pattern(page(1).0, 9));
    let swapped = Swapped::out_of(&realm, page(1));
    assert_eq!(Smc.export_map(realm.rd, dst).status, ERROR_REALM);
    assert_eq!(Smc.export_finish(realm.rd, dst).status, ERROR_REALM);
    stream.export_recs(&realm, slice::from_ref(&rec));
    assert_eq!(stream.export_map(&realm), error_rtt(3));
    assert_eq!(swapped.put(&realm, page(1)), OK);
    assert_eq!(stream.export_map(&realm), error_rtt(3));
    assert_eq!(Smc.export_finish(realm.rd, dst).status, ERROR_REALM);
    assert_eq!(Smc.export_page(realm.rd, page(0), dst).status, ERROR_REALM);

    stream.complete(&realm, &[]);
    assert!(finds(&mut stream.resume().1[0], page(1), 9));
}

pub fn destroying_a_changed_page_does_not_bring_its_old_copy_back() {
    let (realm, mut rec) = consenting(Realm::new());
    let mut stream = Stream::begin(&realm);
    rec.call(|| write_pattern(page(1).0, 9));
    Smc.data_destroy(realm.rd, page(1)).ok().unwrap();
    stream.complete(&realm, slice::from_ref(&rec));

    let (arrival, map) = (begun(&stream), position(&stream, |kind| matches!(kind, Kind::Map(..))));
    arrival.take_all(&stream.records[..map]);
    let Record { ciphertext, tag, .. } = stream.records[map];
    let refusal = Smc.import_map(arrival.realm.rd, ciphertext, tag);
    assert_eq!((refusal.status, refusal.results), (error_rtt(3), page(1)));
    Smc.data_destroy(arrival.realm.rd, page(1)).ok().unwrap();
    arrival.take_all(&stream.records[map..]);
    assert_eq!(arrival.realm.entry(page(1)), Entry::unassigned(3, Destroyed));
}

pub fn the_destinations_host_cannot_put_a_page_of_its_own_into_the_realm() {
    let stream = suspended();
    let (arrival, map) = (begun(&stream), position(&stream, |kind| matches!(kind, Kind::Map(..))));
    let (rd, source) = (arrival.realm.rd, patterned_page(9));
    arrival.take_all(&stream.records[..map]);
    Smc.data_destroy(rd, page(1)).ok().unwrap();
    assert_eq!(
        Smc.data_create(rd, delegated(1), page(1), source, DataFlags::empty()).status,
        ERROR_REALM
    );
    assert_eq!(Smc.rtt_init_ripas(rd, page(1), page(2)).status, ERROR_REALM);
    assert_eq!(Smc.realm_activate(rd).status, ERROR_REALM);
    assert_eq!(arrival.take(stream.records[map]), error_rtt(3));
    arrival.realm.back(page(1));
    assert_eq!(arrival.take(stream.records[map]), error_rtt(3));
    assert!(finds(&mut stream.resume().1[0], page(1), 1));
}

pub fn only_an_empty_realm_of_the_same_shape_is_imported_into() {
    let stream = suspended();
    let fresh = || Arrival::new(&stream.header);
    let [loaded, mut crowded, mut depleted, active] = [(); 4].map(|()| fresh());
    loaded.realm.add_data(page(0), patterned_page(9), DataFlags::empty());
    crowded.realm.add_rec(RecFlags::RUNNABLE);
    depleted.recs.remove(0).destroy();
    Smc.realm_activate(active.realm.rd).ok().unwrap();
    let mut realm = Flavour::Modest.realm();
    let with_sve = Arrival { recs: [realm.add_rec(RecFlags::RUNNABLE)].into(), realm };
    for arrival in [loaded, crowded, depleted, active, with_sve] {
        assert_eq!(arrival.begin(&stream.header), ERROR_REALM);
    }
    assert_eq!(fresh().begin(&stream.header), OK);
}

pub fn a_realm_does_not_leave_while_it_is_in_a_grant() {
    let [(lender, mut lenders), (borrower, mut borrowers)] =
        [(); 2].map(|()| consenting(Realm::new()));
    let (peer, flags) = (name_of(&lender, &mut lenders), GrantFlags::WRITABLE);
    lenders.call(move || Smc.grant_offer(0, page(0), 1, flags, 0, peer)).ok().unwrap();
    borrowers.call(move || Smc.grant_accept(0, page(100), 1, flags, 0, peer)).ok().unwrap();
    let mut stream = Stream::begin(&lender);
    Smc.grant_connect(lender.rd, 0, borrower.rd, 0).ok().unwrap();
    borrowers.call(|| write_pattern(page(100).0, 9));
    stream.export_recs(&lender, slice::from_ref(&lenders));
    assert_eq!(stream.export_map(&lender), error_rtt(3));

    Smc.grant_break(lender.rd, 0).ok().unwrap();
    assert_eq!(changes(&lender), [page(0)]);
    stream.complete(&lender, &[]);
    assert!(finds(&mut stream.resume().1[0], page(0), 9));
}

pub fn a_page_that_only_an_earlier_stream_has_does_not_count_as_exported() {
    let (realm, rec) = consenting(Realm::new());
    Stream::begin(&realm);
    Smc.export_abort(realm.rd).ok().unwrap();
    let (swapped, dst) = (Swapped::out_of(&realm, page(1)), memory::pages(1));
    assert_eq!(Smc.export_begin(realm.rd, suspension(0), dst).status, ERROR_TICKET_SPENT);
    Smc.export_begin(realm.rd, suspension(Smc.ticket_issue().ok().unwrap()), dst).ok().unwrap();
    let mut stream = Stream::of(memory::read(dst.0), Vec::new());
    stream.export_recs(&realm, slice::from_ref(&rec));
    assert_eq!(stream.export_map(&realm), ERROR_REALM);
    assert_eq!(Smc.export_page(realm.rd, page(0), dst).status, ERROR_REALM);
    assert_eq!(Smc.export_find(realm.rd, page(1)).status, ERROR_INPUT);
    assert_eq!(changes(&realm)[..2], [page(0), page(1)]);

    assert_eq!(swapped.put(&realm, page(1)), OK);
    stream.complete(&realm, &[]);
    assert!(finds(&mut stream.resume().1[0], page(1), 1));
}

pub fn the_audit_log_goes_with_the_realm_and_its_old_descriptor_gives_none() {
    let (realm, rec) = consenting(Realm::new());
    assert_eq!(Smc.realm_activate(realm.rd).status, ERROR_REALM);
    let (resumed, _) = Stream::suspend(&realm, &rec).resume();
    assert_eq!(report_on(&resumed).statement.log.count, 1);
    assert_eq!(Smc.audit_read(realm.rd, memory::pages(1), [0; 4]).status, ERROR_REALM);
}
