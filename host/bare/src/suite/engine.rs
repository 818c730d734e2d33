//! The memory-encryption engine, against an attacker of the DRAM. The machine has the engine unless
//! a test's name starts with `without_it`, and must halt if that starts with `the_machine_halts`.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use redoubt_abi::pal::{self, Event};
use redoubt_abi::rmi::{Client as _, DataFlags, ERROR_REALM_CORRUPTED};
use redoubt_abi::rmi::{ExitReason, RecFlags};
use redoubt_abi::rsi::Client as _;
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::{Ipa, Pa};
use spin::mutex::SpinMutex;

use crate::arch::Smc;
use crate::check::dram::{self, CACHE_PAGES, Sweeper};
use crate::check::movable::{Swapped, consenting, finds, page, reluctant};
use crate::check::stream::Stream;
use crate::check::{OK, assert_exit, noise, patterned_page, reclaim, write_pattern};
use crate::cpus::Cpus;
use crate::fault::{jump, load, store};
use crate::memory::{self, PAGE, delegated, read64, write64};
use crate::pal::{Pal, Routine, TRAY, WORK};
use crate::platform::{self, LASTING_RAM};
use crate::realm::{self, FREE, READ_WRITE, Realm, UNPROTECTED};
use crate::rec::Rec;

fn granule_of(realm: &Realm, ipa: Ipa) -> Pa {
    Pa(realm.entry(ipa).desc)
}

/// Requires that `work` ends the realm, and shows the host nothing more.
#[track_caller]
fn assert_ends<R: Copy + 'static>(rec: &mut Rec, work: impl Fn() -> R + Copy + 'static) {
    let (_, exit) = rec.until_exit(work);
    assert_exit(&exit, ExitReason::Irq, |_| {});
    assert_has_ended(rec);
}

#[track_caller]
fn assert_has_ended(rec: &mut Rec) {
    assert_eq!(rec.try_enter().err(), Some(ERROR_REALM_CORRUPTED));
}

/// A running realm that consents, and whose page 0 has a flipped bit.
fn victim(sweeper: &mut Sweeper) -> (Realm, Rec) {
    let (realm, rec) = consenting(Realm::new());
    sweeper.sweep();
    dram::flip(granule_of(&realm, page(0)));
    (realm, rec)
}

pub fn equal_pages_give_different_ciphertext_by_address_by_realm_and_by_time() {
    let (mut sweeper, source) = (Sweeper::new(), patterned_page(1));
    let mut recs = [(); 2].map(|()| {
        let mut realm = Realm::new();
        let data = [0, 1].map(|index| realm.add_data(page(index), source, DataFlags::empty()));
        (realm.boot(), data)
    });
    let mut seen = alloc::vec![0, noise(1, 0)];
    for _ in 0..2 {
        sweeper.sweep();
        for (rec, data) in &mut recs {
            for word in data.map(dram::peek) {
                assert!(!seen.contains(&word), "{word:#x} is in {seen:x?}");
                seen.push(word);
            }
            assert!(finds(rec, page(0), 1) && finds(rec, page(1), 1));
        }
    }
}

pub fn each_boot_has_new_keys() {
    let (mut sweeper, (realm, _)) = (Sweeper::new(), reluctant(Realm::new()));
    let (data, memo) = (granule_of(&realm, page(0)), LASTING_RAM + PAGE);
    sweeper.sweep();
    let now = [data.0, dram::peek(data)];
    if !platform::was_reset() {
        memory::write(memo, &now);
        platform::reset();
    }
    let before: [u64; 2] = memory::read(memo);
    assert!(now[0] == before[0] && now[1] != before[1], "{before:x?}, and then {now:x?}");
}

/// Does each attack on page 0 of a realm, and tells `check` what the realm would then read there.
fn each_attack(check: impl Fn(Realm, Rec, u64)) {
    const LAST: usize = 511;
    let (mut sweeper, (_, mut bystander)) = (Sweeper::new(), reluctant(Realm::new()));

    let (realm, rec) = victim(&mut sweeper);
    check(realm, rec, noise(0, LAST) ^ 1 << 63);

    let (realm, rec) = reluctant(Realm::new());
    sweeper.sweep();
    dram::record(granule_of(&realm, page(1)));
    dram::replay(granule_of(&realm, page(0)));
    check(realm, rec, noise(1, LAST));

    let (realm, mut rec) = reluctant(Realm::new());
    sweeper.sweep();
    dram::record(granule_of(&realm, page(0)));
    rec.call(|| write_pattern(page(0).0, 9));
    sweeper.sweep();
    dram::replay(granule_of(&realm, page(0)));
    check(realm, rec, noise(0, LAST));

    assert!(finds(&mut bystander, page(0), 0));
}

pub fn a_flipped_a_moved_and_a_replayed_page_each_end_their_realm_and_no_other() {
    each_attack(|realm, mut rec, _| {
        assert!(finds(&mut rec, page(2), 2));
        assert_ends(&mut rec, || read64(page(0).0));
        reclaim([rec.destroy(), realm.destroy()].concat());
    });
}

pub fn without_it_a_realm_reads_a_flipped_a_moved_and_a_replayed_page() {
    each_attack(|realm, mut rec, forged| {
        assert_eq!(dram::peek(granule_of(&realm, page(2))), noise(2, 0));
        assert_eq!(rec.call(|| read64(page(1).0 - 8)), forged);
    });
}

pub fn any_use_of_a_changed_page_by_a_realm_or_for_it_ends_the_realm() {
    /// Has the page be the first table of stage 1. The MMU then stays on for the next fetch.
    fn walk() {
        msr!("ttbr0_el1", page(0).0);
        msr!("tcr_el1", 1 << 23 | 32);
        msr!("sctlr_el1", mrs!("sctlr_el1") | 1);
    }
    let mut sweeper = Sweeper::new();
    assert_ends(&mut victim(&mut sweeper).1, || store(page(0).0, 1));
    assert_ends(&mut victim(&mut sweeper).1, || jump(page(0).0));
    assert_ends(&mut victim(&mut sweeper).1, walk);
    assert_ends(&mut victim(&mut sweeper).1, || Smc.realm_config(page(0)).status);
    assert_ends(&mut victim(&mut sweeper).1, || Smc.host_call(page(0)).status);
}

pub fn a_changed_page_is_neither_paged_out_nor_exported() {
    let mut sweeper = Sweeper::new();
    let ((realm, mut rec), dst) = (victim(&mut sweeper), memory::pages(1));
    assert_eq!(Swapped::out_of(&realm, page(1)).put(&realm, page(1)), OK);
    assert_eq!(Smc.page_out(realm.rd, page(0), dst).status, ERROR_REALM_CORRUPTED);
    assert_has_ended(&mut rec);

    let (realm, mut rec) = consenting(Realm::new());
    Stream::begin(&realm);
    sweeper.sweep();
    dram::flip(granule_of(&realm, page(0)));
    assert_eq!(Smc.export_page(realm.rd, page(0), dst).status, ERROR_REALM_CORRUPTED);
    assert_eq!(Smc.export_abort(realm.rd).status, ERROR_REALM_CORRUPTED);
    assert_eq!(Smc.export_rec(realm.rd, rec.granule, dst).status, ERROR_REALM_CORRUPTED);
    assert_has_ended(&mut rec);
    assert_eq!(read64(dst.0), 0);
}

/// With the monitor's key, the machine would halt.
pub fn a_page_has_its_realms_key_however_it_came() {
    let mut sweeper = Sweeper::new();
    let mut spoil = |realm: &Realm, rec: &mut Rec, ipa: Ipa| {
        sweeper.sweep();
        dram::flip(granule_of(realm, ipa));
        assert_ends(rec, move || read64(ipa.0));
    };

    let (realm, mut rec) = reluctant(Realm::new());
    realm.back(page(4));
    rec.call(|| write64(page(4).0, 1));
    spoil(&realm, &mut rec, page(4));

    let (realm, mut rec) = consenting(Realm::new());
    assert_eq!(Swapped::out_of(&realm, page(0)).put(&realm, page(0)), OK);
    spoil(&realm, &mut rec, page(0));

    let (realm, rec) = consenting(Realm::new());
    let stream = Stream::suspend(&realm, &rec);
    assert_eq!(stream.header.shape.encrypted_memory, 1);
    let (realm, mut recs) = stream.resume();
    spoil(&realm, &mut recs[0], page(0));
}

pub fn a_pal_is_ciphertext_and_is_killed_when_it_or_the_monitor_uses_a_changed_page() {
    let (mut sweeper, bystander) = (Sweeper::new(), Pal::running());
    bystander.put(WORK, &7u64);
    for (routine, arguments) in
        [(Routine::Copy, [TRAY.0, WORK.0, 8]), (Routine::Call, [pal::SEAL.into(), WORK.0, 8])]
    {
        let pal = Pal::running();
        pal.put(WORK, &7u64);
        sweeper.sweep();
        assert!(![0, 7].contains(&dram::peek(pal.work_page())));
        dram::flip(pal.work_page());
        assert_eq!(pal.attempt(routine, &arguments), (Event::Faulted, pal::CORRUPTED));
        pal.assert_gone();
    }
    assert_eq!(bystander.get::<u64>(WORK), 7);
}

pub fn the_granules_of_an_ended_realm_and_its_vmid_serve_again() {
    let mut sweeper = Sweeper::new();
    let (realm, mut rec) = victim(&mut sweeper);
    let (spoiled, mut params) = (granule_of(&realm, page(0)), realm::params());
    params.vmid = realm.params.vmid;
    assert_ends(&mut rec, || read64(page(0).0));
    rec.destroy();
    realm.destroy();

    let (realm, mut rec) = reluctant(Realm::create(params));
    assert_eq!(Smc.rtt_create(realm.rd, spoiled, page(512), 3).status, OK);
    sweeper.sweep();
    assert!(finds(&mut rec, page(0), 0) && realm.entry(page(512)).level == 3);
}

pub fn the_machine_halts_if_a_realms_descriptor_is_changed() {
    let (mut sweeper, (realm, _)) = (Sweeper::new(), Realm::running());
    sweeper.sweep();
    dram::flip(realm.rd);
    _ = Smc.rec_aux_count(realm.rd);
}

pub fn the_machine_halts_if_a_translation_table_is_replayed() {
    let (mut sweeper, (realm, mut rec)) = (Sweeper::new(), reluctant(Realm::new()));
    let table = Pa(realm.entry_at(page(0), 2).desc);
    sweeper.sweep();
    dram::record(table);
    Smc.data_destroy(realm.rd, page(0)).ok().unwrap();
    sweeper.sweep();
    dram::replay(table);
    _ = rec.until_exit(|| read64(page(0).0));
}

pub fn only_the_monitor_reaches_the_engine() {
    const REGISTERS: u64 = 0x090e_0000;
    assert!(load(REGISTERS).is_err() && store(REGISTERS + 8, 0).is_err());
    let (realm, mut rec) = Realm::running();
    realm.share(UNPROTECTED, Pa(REGISTERS), READ_WRITE);
    assert!(rec.call(|| load(UNPROTECTED.0).is_err() && store(UNPROTECTED.0 + 8, 0).is_err()));
}

pub fn a_granule_that_was_in_the_cache_is_the_hosts_for_good() {
    let mut sweeper = Sweeper::new();
    let (realm, rec) = reluctant(Realm::new());
    let freed = [rec.destroy(), realm.destroy(), [delegated(1)].into()].concat();
    reclaim(freed.iter().copied());
    freed.iter().for_each(|granule| write64(granule.0, 7));
    sweeper.sweep();
    assert!(freed.iter().all(|&granule| read64(granule.0) == 7 && dram::peek(granule) == 7));
}

pub fn cpus_lose_no_write_while_they_push_each_others_pages_out(cpus: Cpus<4>) {
    const PAGES: u64 = CACHE_PAGES + 2048;
    const ROUNDS: u64 = 4;
    fn counter(index: u64) -> &'static AtomicU64 {
        // SAFETY: no Rust value owns these words, and all that race for them do so through this.
        unsafe { AtomicU64::from_ptr((FREE.0 + index % PAGES * PAGE + 8) as *mut u64) }
    }
    let mut realm = Realm::new();
    dram::give_memory(&realm, PAGES);
    let recs = [(); 4].map(|()| SpinMutex::<_>::new(realm.add_rec(RecFlags::RUNNABLE)));
    realm.load_and_activate();
    cpus.each(|cpu| {
        let (mut rec, start) = (recs[cpu].lock(), cpu as u64 * PAGES / 4);
        rec.boot();
        rec.call(move || {
            for index in start..start + ROUNDS * PAGES {
                counter(index).fetch_add(1, Relaxed);
                // This one is in every TLB at all times.
                counter(0).fetch_add(1 << 32, Relaxed);
            }
        });
    });
    let mut rec = recs[0].lock();
    assert!(rec.call(|| (1..PAGES).all(|index| counter(index).load(Relaxed) == 4 * ROUNDS)));
    assert_eq!(rec.call(|| counter(0).load(Relaxed)), (4 * ROUNDS * PAGES) << 32 | (4 * ROUNDS));
}
