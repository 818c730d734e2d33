//! What a stream carries, and the order of its steps.

use redoubt_abi::call::Status;
use redoubt_abi::movable::transfer::{ExportParams, Header, ImportParams, Label, Purpose};
use redoubt_abi::movable::{ERROR_NOT_AUTHENTIC, ERROR_TICKET_SPENT};
use redoubt_abi::rmi::{
    Client as _, ERROR_INPUT, ERROR_REALM, ERROR_REC, RealmFlags, RealmParams, error_rtt,
};
use redoubt_abi::ultra::host::{Client as _, Handler};
use redoubt_abi::ultra::realm::CONSENT;
use redoubt_abi::{Ipa, Pa, psci, rsi};
use redoubt_hal::granule::Bytes;
use redoubt_hal::vcpu::{FaultAddress, Trap};
use zerocopy::{FromZeros, transmute};

use crate::audit::report;
use crate::guest::{EMPTY, Guest, UNBACKED};
use crate::harness::{Host, PAGE, UNPROTECTED, condition, state};
use crate::site::{Export, SECRET, Site, VENDOR};

const BLOCK: u64 = 512 * PAGE;

fn begin_import(vessel: &Guest, header: &Header) -> &'static str {
    let params = ImportParams { header: header.clone(), ..ImportParams::new_zeroed() };
    condition(vessel.host.rmm().import_begin(vessel.rd, vessel.host.holding(&params)))
}

fn vessel_for<'a>(export: &Export<'a>) -> Guest<'a> {
    let vessel = Guest::new(export.guest.host, |_| {});
    assert_eq!(begin_import(&vessel, &export.header), "success");
    vessel
}

fn change_ripas(guest: &Guest, base: Ipa, top: Ipa, ripas: u64) {
    guest.exit_at_call(rsi::IPA_STATE_SET, &[base.0, top.0, ripas, 0]);
    assert_eq!(guest.host.rtt_set_ripas(guest.rd, guest.rec, base, top).ok(), Ok(top));
    guest.host.enter(guest.rec, |_| {});
}

#[test]
fn each_kind_of_memory_resumes_as_it_was() {
    let site = Site::new(10, VENDOR);
    let (host, guest, far) = (&site.host, site.guest(), Ipa(3 * BLOCK));
    guest.add_tables(far);
    change_ripas(&guest, far, far + PAGE, 1);
    host.data_create_unknown(guest.rd, host.delegated(), far).ok().unwrap();
    change_ripas(&guest, Ipa(2 * BLOCK), far, 1);
    change_ripas(&guest, Ipa(PAGE), Ipa(2 * PAGE), 0);
    host.data_destroy(guest.rd, Ipa(2 * PAGE)).ok().unwrap();

    let mut export = Export::suspend(&guest);
    assert_eq!(export.pass(), [0, 3, far.0 / PAGE]);
    host.page_out(guest.rd, Ipa(0), host.holding(&0)).ok().unwrap();
    export.rec(guest.rec);
    export.map();
    export.finish();
    let resumed = vessel_for(&export);
    export.import_all(&resumed);

    // Whether it has memory, and its RIPAS.
    let entry = |ipa| {
        let (_, state, _, ripas) = host.rtt_read_entry(resumed.rd, Ipa(ipa), 3).ok().unwrap();
        (state, ripas)
    };
    let pages = [0, PAGE, 2 * PAGE, 3 * PAGE, UNBACKED.0, EMPTY.0].map(entry);
    assert_eq!(pages, [(1, 1), (0, 0), (0, 2), (1, 1), (0, 1), (0, 0)]);
    let blocks = [BLOCK, 2 * BLOCK, far.0, 4 * BLOCK, UNPROTECTED.0 - PAGE].map(entry);
    assert_eq!(blocks, [(0, 0), (0, 1), (1, 1), (0, 0), (0, 0)]);
    assert_eq!(resumed.load::<Bytes>(Ipa(0)), SECRET);
}

#[test]
fn each_rec_resumes_with_its_registers_and_its_vectors() {
    let host = Host::new();
    let recs = || {
        let first = Guest::new(&host, |params| {
            (params.flags, params.num_bps, params.num_wps) = (RealmFlags::SVE, 2, 4);
        });
        [first, first.with_rec(1)]
    };
    let old = recs();
    old[0].start().call(CONSENT, &[]).unwrap();
    for (guest, mark) in old.into_iter().zip([10, 20]) {
        guest.exit(move |realm| {
            realm.context.x[30] = mark;
            Trap::Irq
        });
        for (half, mark) in guest.vectors().into_iter().zip(mark as u8..) {
            host.inside(half, state::REC_AUX, |bytes| bytes.fill(mark));
        }
    }
    old[1].exit_at_call(psci::CPU_OFF, &[]);

    let (mut export, dst) = (Export::suspend(&old[0]), host.holding(&0));
    let shape = export.header.shape;
    assert_eq!((shape.recs, shape.num_bps, shape.num_wps), (2, 2, 4));
    let pages = export.pass().len();
    assert_eq!(condition(host.rmm().export_rec(old[0].rd, old[1].rec, dst)), "rec_order");
    (0..6).for_each(|part| export.rec(old[part / 3].rec));
    export.map();
    export.finish();
    let new = recs();
    assert_eq!(begin_import(&new[0], &export.header), "success");
    for (index, record) in export.records.iter().enumerate() {
        assert_eq!(record.import(&new[usize::from(index >= pages + 3)]), Status::SUCCESS);
    }

    let marks = new.map(|guest| guest.vectors().map(|pa| host.inside(pa, state::REC_AUX, |v| *v)));
    assert_eq!(marks, [[[10; _], [11; _]], [[20; _], [21; _]]]);
    assert_eq!(new[0].after(|_| Trap::Sync(0)).x[30], 10);
    assert!(host.try_enter(new[1].rec, |_| {}).is_err(), "it was off");
}

#[test]
fn time_stands_still_and_the_log_goes_on() {
    const WFI: u64 = 1 << 26 | 1 << 25;
    const WITH_TIMEOUT_IN_X0: u64 = 0b110;
    let site = Site::new(10, VENDOR);
    let (host, guest, other) = (&site.host, site.guest(), site.guest());
    guest.spend(1000);
    host.realm_activate(guest.rd).ok().unwrap_err();
    let export = Export::suspend(&guest).whole();
    other.spend(500);
    let resumed = vessel_for(&export);
    export.import_all(&resumed);
    other.spend(30);
    host.realm_activate(resumed.rd).ok().unwrap_err();
    let log = report(&resumed).statement.log;
    assert_eq!(Vec::from_iter(log.attempts().map(|attempt| attempt.time)), [1000, 1030]);

    let deadlines = |esr| {
        let exit = resumed.exit(move |realm| {
            (realm.timers.cntp.cval, realm.timers.cntv.cval, realm.context.x[0]) = (1, 2, 3);
            Trap::Sync(esr)
        });
        [exit.timers.cntp.cval, exit.timers.cntv.cval, exit.gprs[0]]
    };
    assert_eq!([WFI, WFI | WITH_TIMEOUT_IN_X0].map(deadlines), [[501, 502, 0], [501, 502, 503]]);
}

#[test]
fn a_page_that_is_written_after_its_export_is_found_again() {
    const WRITABLE: u64 = 1 << 7;
    let site = Site::new(10, VENDOR);
    let (host, guest) = (&site.host, site.guest());
    let table = Pa(host.rtt_read_entry(guest.rd, Ipa(0), 2).ok().unwrap().2);
    let descriptors =
        || -> [u64; 512] { host.inside(table, state::RTT, |bytes| transmute!(*bytes)) };
    let before = descriptors();
    let mut export = Export::suspend(&guest);
    assert_eq!((export.pass(), export.pass()), (vec![0, 1, 2, 3], vec![]));
    assert_eq!(descriptors()[1] & 0xffff_ffff_ffff, before[1] - WRITABLE);

    guest.after(|realm| {
        realm.fault = FaultAddress { far: 0, hpfar: PAGE >> 8 };
        Trap::Sync(0x24 << 26 | 1 << 6 | 0x0f)
    });
    guest.call(rsi::REALM_CONFIG, &[3 * PAGE]).unwrap();
    assert_eq!(descriptors()[1], before[1]);
    export.rec(guest.rec);
    let dst = host.holding(&0);
    assert_eq!(host.export_map(guest.rd, dst).results.2, Ipa(PAGE));
    assert_eq!(condition(host.rmm().export_map(guest.rd, dst)), "not_exported");
    assert_eq!(condition(host.rmm().export_page(guest.rd, Ipa(0), dst)), "mapped");
    assert_eq!(export.pass(), [1, 3]);

    // The next stream has none of the pages, although one of them is out by then.
    host.page_out(guest.rd, Ipa(3 * PAGE), dst).ok().unwrap();
    host.export_abort(guest.rd).ok().unwrap();
    Export::suspend(&guest);
    let found =
        [0, PAGE, 3 * PAGE, UNBACKED.0].map(|ipa| host.export_find(guest.rd, Ipa(ipa)).results);
    assert_eq!(found, [(Ipa(0), 1), (Ipa(PAGE), 1), (Ipa(3 * PAGE), 1), (Ipa(BLOCK), 0)]);
    assert_eq!(descriptors()[2], before[2] - WRITABLE);
    guest.measurement(0);
}

#[test]
fn the_steps_of_an_export_come_in_their_order() {
    let site = Site::new(10, VENDOR);
    let (host, guest, other) = (&site.host, site.guest(), site.guest());
    let (Guest { rd, rec, .. }, dst) = (guest, host.holding(&0));
    let begin = |rd, ticket| {
        let params =
            ExportParams { purpose: Purpose::Suspend as u64, ticket, ..FromZeros::new_zeroed() };
        condition(host.rmm().export_begin(rd, host.holding(&params), dst))
    };
    let [map, finish]: [&dyn Fn() -> &'static str; 2] =
        [&|| condition(host.rmm().export_map(rd, dst)), &|| {
            condition(host.rmm().export_finish(rd, dst))
        }];
    assert_eq!([finish(), begin(rd, 1 << 16)], ["no_export", "ticket_spent"]);

    let mut export = Export::suspend(&guest);
    let ticket = export.header.ticket;
    assert_eq!(begin(rd, ticket), "export_open");
    assert_eq!(condition(host.rmm().export_find(rd, Ipa(PAGE))), "skipped");
    assert_eq!(condition(host.rmm().export_page(rd, Ipa(0), dst)), "not_found");
    assert_eq!(condition(host.rmm().export_rec(rd, other.rec, dst)), "rec_owner");
    assert_eq!(condition(host.rmm().export_rec(rd, rec, rd)), "dst_pas");
    assert_eq!([map(), finish()], ["recs_left", "map_left"]);
    guest.measurement(0);

    export.rec(rec);
    assert_eq!(host.try_enter(rec, |_| {}).err(), Some(ERROR_REALM));
    assert_eq!(map(), "first_pass");
    export.pass();
    export.map();
    assert_eq!(map(), "map_done");
    export.finish();
    assert_eq!([finish(), begin(rd, ticket)], ["no_export", "realm_state"]);
    assert_eq!(host.rtt_set_ripas(rd, rec, Ipa(0), EMPTY).status, ERROR_REALM);

    assert_eq!(begin(other.rd, ticket), "success");
    other.exit_at_call(psci::SYSTEM_OFF, &[]);
    assert_eq!(condition(host.rmm().export_abort(other.rd)), "realm_state");
    let lame = site.guest();
    host.rec_destroy(lame.rec).ok().unwrap();
    assert_eq!(begin(lame.rd, ticket), "rec_destroyed");
}

#[test]
fn only_an_empty_realm_of_the_same_shape_takes_a_stream() {
    let site = Site::new(10, VENDOR);
    let (host, header) = (&site.host, Export::suspend(&site.guest()).header);
    let vessel = |change: fn(&mut RealmParams)| Guest::new(host, change);
    let (with_table, with_shared_table) = (vessel(|_| {}), vessel(|_| {}));
    with_table.add_tables(Ipa(UNPROTECTED.0 - PAGE));
    with_shared_table.add_tables(UNPROTECTED);
    assert_eq!(begin_import(&with_table, &header), "realm_live");
    assert_eq!(begin_import(&vessel(|params| params.num_wps = 2), &header), "shape");
    assert_eq!(begin_import(&site.guest(), &header), "realm_state");
    assert_eq!(begin_import(&with_shared_table, &Header { format: 2, ..header.clone() }), "format");
    assert_eq!(begin_import(&with_shared_table, &header), "success");
}

#[test]
fn records_arrive_once_in_order_and_the_first_commit_spends_the_ticket() {
    let site = Site::new(10, VENDOR);
    let export = Export::suspend(&site.guest()).whole();
    let [first, second] = [(); 2].map(|()| vessel_for(&export));
    let [page, next_page, .., closing] = &export.records[..] else { panic!() };
    assert_eq!([next_page, closing].map(|early| early.import(&first)), [ERROR_NOT_AUTHENTIC; 2]);
    assert_eq!(page.import(&Guest::new(&site.host, |_| {})), ERROR_REALM);
    assert_eq!(page.import(&site.guest()), ERROR_REALM);
    let rec = export.records.iter().find(|record| record.label == Label::Rec(0)).unwrap();
    assert_eq!(rec.import(&Guest { rec: second.rec, ..first }), ERROR_REC);

    export.import_all(&first);
    let statuses: Vec<_> = export.records.iter().map(|record| record.import(&second)).collect();
    assert_eq!(statuses.iter().position(|&it| it != Status::SUCCESS), Some(statuses.len() - 1));
    assert_eq!(statuses.last(), Some(&ERROR_TICKET_SPENT));
    assert_eq!(closing.import(&first), ERROR_REALM);
    assert_eq!(begin_import(&Guest::new(&site.host, |_| {}), &export.header), "ticket_spent");
}

#[test]
fn the_destinations_host_can_neither_drop_swap_nor_add_a_page() {
    let site = Site::new(10, VENDOR);
    let (host, export) = (&site.host, Export::suspend(&site.guest()).whole());
    let (before, from_map) = export.records.split_at(5);
    for (ipa, drops, adds) in [(Ipa(0), true, false), (Ipa(0), true, true), (UNBACKED, false, true)]
    {
        let vessel = vessel_for(&export);
        before.iter().for_each(|record| assert_eq!(record.import(&vessel), Status::SUCCESS));
        assert_eq!(host.data_destroy(vessel.rd, ipa).ok().is_ok() && drops, drops);
        if adds {
            host.data_create_unknown(vessel.rd, host.delegated(), ipa).ok().unwrap();
        }
        assert_eq!(from_map[0].import(&vessel), error_rtt(3));
    }

    // Nor does a page arrive where there is one, which would be lost.
    let (vessel, first) = (vessel_for(&export), &before[0]);
    vessel.add_tables(Ipa(0));
    host.data_create_unknown(vessel.rd, host.delegated(), Ipa(0)).ok().unwrap();
    let import =
        |data| host.import_page(vessel.rd, data, Ipa(0), host.holding(&first.page), first.tag);
    assert_eq!(
        [host.delegated(), vessel.rd].map(|data| import(data).status),
        [error_rtt(3), ERROR_INPUT]
    );
}
