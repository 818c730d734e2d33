//! Several CPUs at work in one realm, while the host changes its tables under them.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use redoubt_abi::Ipa;
use redoubt_abi::rmi::{Client, ExitReason, RecFlags};
use redoubt_abi::rsi::Client as _;
use spin::mutex::SpinMutex;

use crate::arch::{Smc, cpu, wait_until};
use crate::check::OK;
use crate::cpus::Cpus;
use crate::guest;
use crate::memory::{self, BLOCK, PAGE, delegated, granules, read64, write64};
use crate::realm::{FREE, READ_WRITE, Realm, UNPROTECTED};

const RECS: usize = 3;
/// How often the host folds and unfolds the realm's block, each time with every REC at work.
const FOLDS: u64 = 20;

// In the block.
const PRIVATE_COUNT: Ipa = Ipa(FREE.0 + PAGE);
const LOCK: Ipa = Ipa(FREE.0 + 100 * PAGE);
const LOCKED_COUNT: Ipa = Ipa(FREE.0 + 511 * PAGE);
const CONFIG: Ipa = Ipa(FREE.0 + 200 * PAGE);

// Offsets in the shared page.
const STOP: u64 = 0;
const SHARED_COUNT: u64 = 8;
const ROUNDS_OF_EACH: u64 = 16;

fn atomic(address: u64) -> &'static AtomicU64 {
    // SAFETY: no Rust value owns these words, and all that race for them do so through this.
    unsafe { AtomicU64::from_ptr(address as *mut u64) }
}

/// Counts its rounds in three ways with the other RECs, and returns its own number of them.
fn work() -> u64 {
    let (shared, mut rounds) = (|offset| atomic(UNPROTECTED.0 + offset), 0);
    while shared(STOP).load(SeqCst) == 0 {
        atomic(PRIVATE_COUNT.0).fetch_add(1, Relaxed);
        shared(SHARED_COUNT).fetch_add(1, Relaxed);
        wait_until(|| atomic(LOCK.0).swap(1, Acquire) == 0);
        write64(LOCKED_COUNT.0, read64(LOCKED_COUNT.0) + 1);
        atomic(LOCK.0).store(0, Release);

        // The monitor walks the same tables.
        let config = CONFIG + cpu() as u64 * PAGE;
        write64(config.0, 0);
        assert_eq!((Smc.realm_config(config).status, read64(config.0)), (OK, 48));
        assert_eq!(Smc.ipa_state_get(FREE, FREE + BLOCK).ok(), Ok((FREE + BLOCK, 1)));
        assert_eq!(Smc.measurement_extend(1, 8, [rounds; 8]).status, OK);
        rounds += 1;
        shared(ROUNDS_OF_EACH + 8 * cpu() as u64).store(rounds, SeqCst);
    }
    rounds
}

pub fn recs_lose_no_update_while_the_host_folds_and_remaps_their_memory(cpus: Cpus<4>) {
    let (mut realm, page) = (Realm::new(), memory::page_with(&[0_u64; 8]));
    realm.declare_ram(FREE, 512);
    for (index, data) in (0..).zip(granules(delegated(512), 512)) {
        Smc.data_create_unknown(realm.rd, data, FREE + index * PAGE).ok().unwrap();
    }
    realm.share(UNPROTECTED, page, READ_WRITE);
    let recs = [(); RECS].map(|()| SpinMutex::<_>::new(realm.add_rec(RecFlags::RUNNABLE)));
    realm.load_and_activate();

    let (rd, total) = (realm.rd, AtomicU64::new(0));
    let shared = |offset| atomic(page.0 + offset);
    let run = |index: usize| {
        let mut rec = recs[index].lock();
        rec.boot();
        let (_, mut exit) = rec.until_exit(|| {
            let rounds = work();
            guest::Message::new(0, [rounds; _]).send();
        });
        // It may find the shared page gone for a moment, and never a private one.
        while exit.exit_reason == ExitReason::Sync as u64 {
            assert_eq!(exit.hpfar << 8, UNPROTECTED.0, "an exit with ESR {:#x}", exit.esr);
            exit = rec.enter();
        }
        assert_eq!((exit.exit_reason, exit.imm), (ExitReason::HostCall as u64, 0));
        total.fetch_add(exit.gprs[0], SeqCst);
        rec.enter();
    };
    let meddle = || {
        let rounds = || [0, 8, 16].map(|rec| shared(ROUNDS_OF_EACH + rec).load(SeqCst));
        for _ in 0..FOLDS {
            let before = rounds();
            let table = Smc.rtt_fold(rd, FREE, 3).ok().unwrap();
            Smc.rtt_unmap_unprotected(rd, UNPROTECTED, 3).ok().unwrap();
            Smc.rtt_map_unprotected(rd, UNPROTECTED, 3, page.0 | READ_WRITE).ok().unwrap();
            wait_until(|| rounds().iter().zip(before).all(|(&now, before)| now > before));
            Smc.rtt_create(rd, table, FREE, 3).ok().unwrap();
            shared(SHARED_COUNT).fetch_add(1, Relaxed);
        }
        shared(STOP).store(1, SeqCst);
    };
    cpus.each(|cpu| if cpu < RECS { run(cpu) } else { meddle() });

    let total = total.into_inner();
    assert_eq!(shared(SHARED_COUNT).load(SeqCst), total + FOLDS);
    let counts = recs[0].lock().call(|| [PRIVATE_COUNT, LOCKED_COUNT].map(|count| read64(count.0)));
    assert_eq!(counts, [total; 2]);
}
