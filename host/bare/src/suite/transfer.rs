//! Suspending and resuming a realm, on a machine with a root of trust. A migration has the same
//! records; `monitor/core/tests` has two machines, and a dump.

use alloc::vec::Vec;
use core::slice;

use redoubt_abi::movable::transfer::{Header, TICKET_SLOTS};
use redoubt_abi::movable::{ERROR_NO_TICKET, ERROR_NOT_AUTHENTIC, ERROR_TICKET_SPENT};
use redoubt_abi::psci;
use redoubt_abi::rmi::Ripas::{Destroyed, Empty, Ram};
use redoubt_abi::rmi::{Client as _, ERROR_REALM, ERROR_REC, RecFlags};
use redoubt_abi::rsi::Client as _;
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::ultra::realm::Client as _;

use crate::arch::{Smc, status, ticks_after, wait_until};
use crate::check::flavour::{Flavour, open_vectors};
use crate::check::movable::{PAGES, Swapped, consenting, finds, furnish, page, shows_pattern};
use crate::check::registers::{set_simd, simd, simd_pattern};
use crate::check::stream::{Arrival, Record, Stream, changes, suspension};
use crate::check::{OK, disk, during, linger, write_pattern};
use crate::cpus::Cpus;
use crate::memory::{self, PAGE, POOL};
use crate::platform;
use crate::realm::{self, Entry, READ_WRITE, Realm};
use crate::rec::Rec;

fn measurements(rec: &mut Rec) -> [[u64; 8]; 5] {
    [0, 1, 2, 3, 4].map(|index| rec.call(move || Smc.measurement_read(index)).ok().unwrap())
}

pub fn a_resumed_realm_has_its_memory_registers_and_identity() {
    for flavour in Flavour::ALL {
        let (realm, mut rec) = consenting(flavour.realm());
        rec.call(|| {
            open_vectors();
            set_simd(&simd_pattern(1));
            msr!("tpidr_el1", 0x1234);
            Smc.measurement_extend(2, 8, [5; 8]).ok().unwrap();
        });
        let before = measurements(&mut rec);
        Smc.data_destroy(realm.rd, page(3)).ok().unwrap();
        let stream = Stream::suspend(&realm, &rec);
        assert!(
            !stream.records.iter().any(|it| (0..3).any(|seed| shows_pattern(it.ciphertext, seed)))
        );

        let (resumed, mut recs) = stream.resume();
        let rec = &mut recs[0];
        assert!((0..3).all(|index| finds(rec, page(index), index)));
        assert!(rec.call(|| simd() == simd_pattern(1) && mrs!("tpidr_el1") == 0x1234));
        assert_eq!(measurements(rec), before);
        let vacant = [3, PAGES, PAGES + 1].map(|index| resumed.entry(page(index)));
        assert_eq!(vacant, [Destroyed, Ram, Empty].map(|ripas| Entry::unassigned(3, ripas)));
    }
}

pub fn a_resumed_realm_keeps_its_owner_and_can_be_paged_and_suspended_again() {
    let mut params = realm::params();
    params.rpv = [7; 64];
    let (realm, rec) = consenting(Realm::create(params));
    let mut stream = Stream::begin(&realm);
    // A page that has been exported may go out, and need not be exported again.
    let earlier = Swapped::out_of(&realm, page(0));
    assert_eq!(changes(&realm), []);
    stream.complete(&realm, slice::from_ref(&rec));

    let (realm, recs) = stream.resume();
    let swapped = Swapped::out_of(&realm, page(0));
    // Both are the first version of the same page.
    assert_ne!(memory::read64(swapped.ciphertext.0), memory::read64(earlier.ciphertext.0));
    assert_eq!(earlier.put(&realm, page(0)), ERROR_NOT_AUTHENTIC);
    assert_eq!(swapped.put(&realm, page(0)), OK);
    let (_realm, mut recs) = Stream::suspend(&realm, &recs[0]).resume();
    assert!(finds(&mut recs[0], page(0), 0));
    recs[0].call(|| Smc.realm_config(page(1))).ok().unwrap();
    assert_eq!(recs[0].call(|| memory::read::<[u8; 64]>(page(1).0 + 0x200)), [7; 64]);
}

pub fn writes_by_the_realm_and_by_the_monitor_during_the_copy_arrive() {
    let (realm, mut rec) = consenting(Realm::new());
    let mut stream = Stream::begin(&realm);
    assert_eq!(changes(&realm), []);
    assert!(finds(&mut rec, page(0), 0));
    rec.call(|| write_pattern(page(1).0, 9));
    rec.call(|| Smc.realm_config(page(2))).ok().unwrap();
    realm.back(page(PAGES));
    let changed = stream.export_changes(&realm);
    let low: Vec<_> = changed.into_iter().filter(|&ipa| ipa < page(512)).collect();
    assert_eq!(low, [page(1), page(2), page(PAGES)]);
    rec.call(|| write_pattern(page(1).0, 10));
    stream.complete(&realm, slice::from_ref(&rec));

    let (_realm, mut recs) = stream.resume();
    assert!(finds(&mut recs[0], page(0), 0) && finds(&mut recs[0], page(1), 10));
    assert_eq!(recs[0].call(|| memory::read64(page(2).0)), realm::WIDTH.into());
}

pub fn a_running_rec_holds_the_export_up_and_its_last_write_arrives(cpus: Cpus<2>) {
    let (realm, mut rec) = consenting(Realm::new());
    let (granule, mut stream) = (rec.granule, None);
    let write_twice = || {
        rec.call(|| {
            write_pattern(page(0).0, 8);
            linger();
            write_pattern(page(0).0, 9);
        });
    };
    during(&cpus, &realm, write_twice, || {
        stream = Some(Stream::begin(&realm));
        assert_eq!(Smc.export_rec(realm.rd, granule, memory::pages(1)).status, ERROR_REC);
    });
    let mut stream = stream.unwrap();
    stream.complete(&realm, slice::from_ref(&rec));
    assert!(finds(&mut stream.resume().1[0], page(0), 9));
}

pub fn a_request_that_was_pending_is_completed_at_the_destination_alone() {
    let mut realm = Realm::new();
    furnish(&realm);
    let mut recs = [RecFlags::RUNNABLE, RecFlags::empty()].map(|flags| realm.add_rec(flags));
    realm.load_and_activate();
    recs[0].boot();
    recs[0].call(|| Smc.consent()).ok().unwrap();
    let (job, _) = recs[0].until_exit(|| status(psci::CPU_ON, [1, crate::guest::entry(), 0]));
    let mut stream = Stream::begin(&realm);
    stream.complete(&realm, &recs);
    assert_eq!(Smc.psci_complete(recs[0].granule, recs[1].granule, 0).status, ERROR_REALM);

    let (_realm, mut recs) = stream.resume();
    assert_eq!(recs[1].try_enter().err(), Some(ERROR_REC));
    assert_eq!(Smc.psci_complete(recs[0].granule, recs[1].granule, 0).status, OK);
    assert_eq!(recs[0].finish(job), OK);
    recs[1].boot();
}

pub fn the_source_runs_on_after_an_abort_and_never_after_the_hand_over() {
    let (realm, mut rec) = consenting(Realm::new());
    let mut given_up = Stream::begin(&realm);
    given_up.export_recs(&realm, slice::from_ref(&rec));
    assert_eq!(given_up.export_map(&realm), OK);
    assert_eq!(rec.try_enter().err(), Some(ERROR_REALM));
    assert_eq!(Smc.export_abort(realm.rd).status, OK);
    assert_eq!(Smc.export_finish(realm.rd, memory::pages(1)).status, ERROR_REALM);
    rec.call(|| write_pattern(page(0).0, 9));

    let stream = Stream::suspend(&realm, &rec);
    assert_eq!(Smc.export_abort(realm.rd).status, ERROR_REALM);
    assert_eq!(Smc.export_finish(realm.rd, memory::pages(1)).status, ERROR_REALM);
    assert_eq!(Smc.export_begin(realm.rd, suspension(0), memory::pages(1)).status, ERROR_REALM);
    assert_eq!(Smc.realm_activate(realm.rd).status, ERROR_REALM);
    assert_eq!(rec.try_enter().err(), Some(ERROR_REALM));
    crate::check::reclaim(rec.destroy().into_iter().chain(realm.destroy()));
    assert!(finds(&mut stream.resume().1[0], page(0), 9));
}

pub fn of_two_imports_of_one_stream_only_the_first_to_commit_runs() {
    let (realm, rec) = consenting(Realm::new());
    let Stream { header, records, .. } = Stream::suspend(&realm, &rec);
    let (&closing, rest) = records.split_last().unwrap();
    let [mut first, mut second] = [(); 2].map(|()| Arrival::new(&header));
    for arrival in [&mut first, &mut second] {
        assert_eq!(arrival.begin(&header), OK);
        arrival.take_all(rest);
        assert_eq!(arrival.recs[0].try_enter().err(), Some(ERROR_REALM));
    }
    assert_eq!(second.take(closing), OK);
    assert_eq!(first.take(closing), ERROR_TICKET_SPENT);
    assert_eq!(first.recs[0].try_enter().err(), Some(ERROR_REALM));
    assert_eq!(Arrival::new(&header).begin(&header), ERROR_TICKET_SPENT);
    assert!(finds(&mut second.recs[0], page(0), 0));
}

pub fn three_realms_resume_in_any_order_and_once_each_over_a_reset() {
    /// The last part of the pool, which keeps its content. Each stream has 64 KiB there.
    fn shelf(index: u64) -> u64 {
        POOL.end - (index + 1) * 16 * PAGE
    }
    let stored = |index| {
        let (count, records) = (memory::read64(shelf(index) + 512), shelf(index) + PAGE);
        // SAFETY: the first boot wrote that many there.
        let records = unsafe { slice::from_raw_parts(records as *const Record, count as usize) };
        Stream::of(memory::read::<Header>(shelf(index)), records.to_vec())
    };
    if !platform::was_reset() {
        // The second boot's granules come from the start of the pool.
        memory::pages(8192);
        for index in 0..3 {
            let (realm, mut rec) = consenting(Realm::new());
            rec.call(move || write_pattern(page(0).0, 20 + index));
            let Stream { header, records, .. } = Stream::suspend(&realm, &rec);
            assert!(size_of_val(&records[..]) as u64 <= 15 * PAGE);
            memory::write(shelf(index), &header);
            memory::write64(shelf(index) + 512, records.len() as u64);
            // SAFETY: they fit, and no Rust value owns the shelf.
            unsafe {
                records.as_ptr().copy_to((shelf(index) + PAGE) as *mut Record, records.len())
            };
        }
        assert!(finds(&mut stored(1).resume().1[0], page(0), 21));
        platform::reset();
    }
    for index in [2, 0] {
        assert!(finds(&mut stored(index).resume().1[0], page(0), 20 + index));
    }
    for header in [0, 1, 2].map(|index| stored(index).header) {
        assert_eq!(Arrival::new(&header).begin(&header), ERROR_TICKET_SPENT);
    }
}

pub fn a_realms_counters_stand_still_while_it_is_suspended() {
    let counters = || [mrs!("cntvct_el0"), mrs!("cntpct_el0")];
    let (realm, mut rec) = consenting(Realm::new());
    let mut stream = Stream::begin(&realm);
    let before = rec.call(counters);
    stream.complete(&realm, slice::from_ref(&rec));
    let (paused, until) = (mrs!("cntpct_el0"), ticks_after(100));
    wait_until(|| mrs!("cntpct_el0") >= until);

    let (_realm, mut recs) = stream.resume();
    let (after, now) = (recs[0].call(counters), mrs!("cntpct_el0"));
    for (before, after) in before.into_iter().zip(after) {
        assert!(before <= after && after <= now - (until - paused), "{before} {after} {now}");
    }
    // The host's counter has no offset, and it sees the realm's deadlines on that.
    let deadline = after[0] + (1 << 40);
    let _ = recs[0].start(move || msr!("cntv_cval_el0", deadline));
    let shown = recs[0].enter().timers.cntv.cval;
    assert!(shown >= deadline + (until - paused) && shown <= deadline + (now - after[0]));
}

pub fn a_ticket_is_never_issued_twice() {
    let all: Vec<u64> = (0..TICKET_SLOTS).map(|_| Smc.ticket_issue().ok().unwrap()).collect();
    assert_eq!(Smc.ticket_issue().status, ERROR_NO_TICKET);
    assert!(
        (0..TICKET_SLOTS).map(|slot| Smc.ticket_read(slot).ok().unwrap()).eq(all.iter().copied())
    );
    for never_issued in
        [0, 3, TICKET_SLOTS | 1 << 16, all[3] + (2 << 16), all[3] | 1 << 48, u64::MAX]
    {
        assert_eq!(Smc.ticket_cancel(never_issued).status, ERROR_TICKET_SPENT);
    }
    assert_eq!(Smc.ticket_cancel(all[3]).status, OK);
    assert_eq!(Smc.ticket_read(3).ok(), Ok(0));
    assert!(!all.contains(&Smc.ticket_issue().ok().unwrap()));
    assert_eq!(Smc.ticket_cancel(all[3]).status, ERROR_TICKET_SPENT);
}

/// A realm that comes to a younger machine has such an offset.
pub fn a_timer_fires_although_its_counter_is_ahead_of_the_machines() {
    const ASSERTED: u64 = 1 << 2;
    msr!("cntvoff_el2", (1_u64 << 40).wrapping_neg());
    msr!("cntv_cval_el0", ticks_after(20) + (1 << 40));
    msr!("cntv_ctl_el0", 0b11);
    wait_until(|| mrs!("cntv_ctl_el0") & ASSERTED != 0);
    assert!(mrs!("cntvct_el0") >= mrs!("cntv_cval_el0"));
}

pub fn a_resumed_realm_keeps_its_disks_handles_and_what_was_decrypted_during_the_copy() {
    let ((realm, mut rec), ciphertext) = (disk::with_key(Realm::new()), memory::pages(1));
    realm.share(disk::shared(0), ciphertext, READ_WRITE);
    disk::list(&mut rec, 0, page(1), disk::shared(0));
    assert_eq!(disk::encrypt(&mut rec, 7, 1), Ok(1));
    let mut stream = Stream::begin(&realm);
    stream.export_changes(&realm);
    disk::list(&mut rec, 0, page(2), disk::shared(0));
    assert_eq!(disk::decrypt(&mut rec, 7, 1), Ok(1));
    stream.complete(&realm, slice::from_ref(&rec));

    let (resumed, mut recs) = stream.resume();
    resumed.share(disk::shared(0), ciphertext, READ_WRITE);
    disk::list(&mut recs[0], 0, page(3), disk::shared(0));
    assert_eq!(disk::decrypt(&mut recs[0], 7, 1), Ok(1));
    assert!(finds(&mut recs[0], page(2), 1) && finds(&mut recs[0], page(3), 1));
}
