//! Several CPUs on the same granules at once.

use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use redoubt_abi::Pa;
use redoubt_abi::rmi::{Client, DataFlags, RecFlags};
use redoubt_abi::rsi::Client as _;
use spin::mutex::SpinMutex;

use crate::arch::{Smc, wait_until};
use crate::check::{OK, assert_missing_page, during, linger, noise, patterned_page, reclaim};
use crate::cpus::Cpus;
use crate::fault::load;
use crate::memory::{self, BLOCK, PAGE, delegated, granules, page_with};
use crate::realm::{self, FREE, Realm};

/// Runs `work` on all CPUs, once all are up.
fn race<const N: usize>(cpus: &Cpus<N>, work: impl Fn(usize) + Sync) {
    let ready = AtomicU64::new(0);
    cpus.each(|cpu| {
        ready.fetch_add(1, SeqCst);
        wait_until(|| ready.load(SeqCst) == N as u64);
        work(cpu);
    });
}

/// Has all CPUs try each of `count` things. Exactly one must succeed at each.
#[track_caller]
fn one_winner(cpus: &Cpus<4>, count: u64, attempt: impl Fn(usize, u64) -> bool + Sync) {
    let wins: Vec<AtomicU64> = (0..count).map(|_| AtomicU64::new(0)).collect();
    race(cpus, |cpu| {
        for index in (0..count).filter(|&index| attempt(cpu, index)) {
            wins[index as usize].fetch_add(1, SeqCst);
        }
    });
    assert!(wins.iter().all(|wins| wins.load(SeqCst) == 1), "{wins:?}");
}

pub fn a_granule_goes_to_one_of_the_cpus_that_want_it(cpus: Cpus<4>) {
    const COUNT: u64 = 128;
    let (start, realms) = (memory::pages(COUNT), [(); 4].map(|()| Realm::new()));
    let (granule, ipa) = (|index| start + index * PAGE, |index| FREE + index * PAGE);
    realms.iter().for_each(|realm| realm.add_tables(FREE, 3));
    one_winner(&cpus, COUNT, |_, index| Smc.granule_delegate(granule(index)).status == OK);
    one_winner(&cpus, COUNT, |cpu, index| {
        Smc.data_create_unknown(realms[cpu].rd, granule(index), ipa(index)).status == OK
    });
    one_winner(&cpus, COUNT, |_, index| {
        realms.iter().any(|realm| Smc.data_destroy(realm.rd, ipa(index)).status == OK)
    });
    one_winner(&cpus, COUNT, |_, index| Smc.granule_undelegate(granule(index)).status == OK);
}

pub fn a_vmid_goes_to_one_of_the_cpus_that_want_it(cpus: Cpus<4>) {
    one_winner(&cpus, 64, |_, index| {
        let mut params = realm::params();
        params.vmid = 1000 + index as u16;
        Smc.realm_create(delegated(1), page_with(&params)).status == OK
    });
}

pub fn neighbouring_granules_change_hands_independently(cpus: Cpus<4>) {
    // They share a byte or a word of the granule protection table.
    let start = memory::pages(4);
    race(&cpus, |cpu| {
        let own = start + cpu as u64 * PAGE;
        for _ in 0..100 {
            assert_eq!(Smc.granule_delegate(own).status, OK);
            assert!(load(own.0).is_err());
            reclaim([own]);
        }
    });
}

pub fn random_commands_on_a_few_granules_lose_none(cpus: Cpus<4>) {
    const GRANULES: u64 = 12;
    let (realm, pool, source) = (Realm::new(), delegated(GRANULES), patterned_page(1));
    realm.add_tables(FREE, 2);
    let (rd, successes) = (realm.rd, [const { AtomicU64::new(0) }; 8]);
    race(&cpus, |cpu| {
        for step in 0..1500 {
            let dice = noise(cpu as u64, step).to_le_bytes().map(u64::from);
            let (command, granule) = (dice[0] % 8, pool + dice[1] % GRANULES * PAGE);
            let table = FREE + dice[2] % 2 * BLOCK;
            let ipa = table + dice[3] % 2 * PAGE;
            let status = match command {
                0 => Smc.granule_delegate(granule).status,
                1 => Smc.granule_undelegate(granule).status,
                2 => Smc.rtt_create(rd, granule, table, 3).status,
                3 => Smc.rtt_destroy(rd, table, 3).status,
                4 => Smc.rtt_fold(rd, table, 3).status,
                5 => Smc.data_create(rd, granule, ipa, source, DataFlags::empty()).status,
                6 => Smc.data_create_unknown(rd, granule, ipa).status,
                _ => Smc.data_destroy(rd, ipa).status,
            };
            successes[command as usize].fetch_add((status == OK).into(), SeqCst);
        }
    });
    let counts = successes.map(AtomicU64::into_inner);
    assert!(!counts.contains(&0), "a command never succeeded: {counts:?}");

    // What the successes add up to is what there is.
    let [delegations, undelegations, tables, destroyed, folded, copies, unknown, removed] = counts;
    let count = |test: &dyn Fn(Pa) -> bool| granules(pool, GRANULES).filter(|&g| test(g)).count();
    assert_eq!(count(&|granule| load(granule.0).is_ok()) as u64, undelegations - delegations);
    let freed = realm.destroy();
    let in_use = tables - destroyed - folded + copies + unknown - removed;
    assert_eq!(count(&|granule| freed.contains(&granule)) as u64, in_use);
    reclaim(granules(pool, GRANULES).filter(|granule| load(granule.0).is_err()));
}

pub fn recs_that_name_each_others_granules_do_not_deadlock(cpus: Cpus<4>) {
    let pool = delegated(32);
    race(&cpus, |cpu| {
        let mut realm = Realm::new();
        let mut params = realm.rec_params(RecFlags::empty());
        let (page, count) = (memory::pages(1), params.num_aux);
        for step in 0..200 {
            // The same granules in a different order on each CPU.
            let nth = |n: u64| pool + (n + cpu as u64 + step) % (count + 1) * PAGE;
            (0..count).for_each(|n| params.aux[n as usize] = nth(n + 1));
            memory::write(page.0, &params);
            if Smc.rec_create(realm.rd, nth(0), page).status == OK {
                assert_eq!(Smc.rec_destroy(nth(0)).status, OK);
                realm = Realm::new();
            }
        }
    });
    reclaim(granules(pool, 32));
}

pub fn recs_that_extend_one_rem_at_once_lose_no_extension(cpus: Cpus<4>) {
    let extend = || (0..50).all(|_| Smc.measurement_extend(1, 8, [7; 8]).status == OK);
    let read = || Smc.measurement_read(1).ok().unwrap();
    let mut realm = Realm::new();
    let recs = [(); 4].map(|()| SpinMutex::<_>::new(realm.add_rec(RecFlags::RUNNABLE)));
    realm.load_and_activate();
    race(&cpus, |cpu| {
        let mut rec = recs[cpu].lock();
        rec.boot();
        assert!(rec.call(extend));
    });
    let (_, mut alone) = Realm::running();
    assert!((0..4).all(|_| alone.call(extend)));
    assert_eq!(recs[0].lock().call(read), alone.call(read));
}

pub fn a_destroyed_page_is_gone_at_once_for_a_rec_on_another_cpu(cpus: Cpus<2>) {
    let mut realm = Realm::new();
    realm.add_data(FREE, patterned_page(1), DataFlags::empty());
    let mut rec = realm.boot();
    let use_the_page = || {
        assert_eq!(load(FREE.0), Ok(noise(1, 0)));
        linger();
        load(FREE.0)
    };
    let run = || assert_missing_page(&rec.until_exit(use_the_page).1, FREE);
    during(&cpus, &realm, run, || assert_eq!(Smc.data_destroy(realm.rd, FREE).status, OK));
}
