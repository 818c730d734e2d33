//! Random range ultracalls, against the standard calls and against each other.

use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use redoubt_abi::call::{Reply, Status};
use redoubt_abi::rmi::{Client, DataFlags, Ripas};
use redoubt_abi::rsi::Client as _;
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::{Ipa, Pa};

use crate::arch::Smc;
use crate::check::{OK, noise, reclaim, write_pattern};
use crate::cpus::Cpus;
use crate::fault::load;
use crate::memory::{self, BLOCK, PAGE, granules, read64};
use crate::realm::{Entry, FREE, Realm};

pub fn all_calls_at_once_on_overlapping_ranges_lose_no_granule(cpus: Cpus<4>) {
    let (twin, totals) = (Twin::new(), [const { AtomicU64::new(0) }; Twin::COMMANDS]);
    cpus.each(|cpu| {
        for step in (0..300).map(|index| Step::random(cpu as u64, index)) {
            let outcome = twin.run(step, cpu != 0);
            totals[step.command].fetch_add(outcome.done, SeqCst);
        }
    });
    let totals = totals.map(AtomicU64::into_inner);
    assert!(!totals.contains(&0), "a call never succeeded: {totals:?}");
    let [delegations, undelegations, copies, unknown, removed] = totals;
    let pool = || granules(twin.pool, Twin::SIZE);
    let taken: Vec<Pa> = pool().filter(|granule| load(granule.0).is_err()).collect();
    assert_eq!(taken.len() as u64, delegations - undelegations);
    let freed = twin.realm.destroy();
    let mapped = taken.iter().filter(|granule| freed.contains(granule));
    assert_eq!(mapped.count() as u64, copies + unknown - removed);
    reclaim(taken);
}

pub fn random_ranges_give_the_state_and_the_measurement_of_the_standard_calls() {
    let (mut longest, mut cut_short) = ([0; Twin::COMMANDS], [false; Twin::COMMANDS]);
    for seed in 0..10 {
        let mut twins = [Twin::new(), Twin::new()];
        for step in (0..60).map(|index| Step::random(seed, index)) {
            let outcome = twins[0].run(step, false);
            assert_eq!(twins[1].run(step, true), outcome, "{step:?}");
            longest[step.command] = outcome.done.max(longest[step.command]);
            cut_short[step.command] |= outcome.done != 0 && outcome.status != OK;
        }
        assert_eq!(twins[0].state(), twins[1].state());
    }
    assert!(longest.iter().all(|&done| done > 8) && !cut_short.contains(&false), "{longest:?}");
}

/// A call for `count` granules. The addresses are offsets into a [`Twin`]'s.
#[derive(Clone, Copy, Debug)]
struct Step {
    command: usize,
    granule: u64,
    page: u64,
    count: u64,
    flags: DataFlags,
}

impl Step {
    fn random(seed: u64, index: usize) -> Self {
        let dice = noise(seed, index).to_le_bytes().map(u64::from);
        let [granule, page] = [dice[1], dice[2]].map(|dice| dice % Twin::SIZE);
        // Half of the pages are at their granule's offset, so that long ranges form.
        let page = if dice[3] % 2 == 0 { granule } else { page };
        Self {
            command: dice[0] as usize % Twin::COMMANDS,
            granule: granule * PAGE,
            page: page * PAGE,
            count: 1 + dice[4] % (Twin::SIZE - granule.max(page)),
            flags: DataFlags::from_bits_retain(dice[5] % 2),
        }
    }
}

/// What came of a [`Step`]: how far it got, the last call's status and `top`, and what it freed.
#[derive(Debug, PartialEq)]
struct Outcome {
    done: u64,
    status: Status,
    top: Ipa,
    freed: Vec<u64>,
}

/// A realm and some granules, like those of any other twin. Both straddle a 2 MiB boundary.
struct Twin {
    realm: Realm,
    pool: Pa,
    source: Pa,
}

impl Twin {
    const COMMANDS: usize = 5;
    const SIZE: u64 = 64;
    const BASE: Ipa = Ipa(FREE.0 + BLOCK - 40 * PAGE);

    fn new() -> Self {
        let realm = Realm::new();
        realm.declare_ram(Self::BASE, 20);
        realm.add_tables(FREE + BLOCK, 3);
        let source = memory::pages(Self::SIZE);
        granules(source, Self::SIZE).for_each(|page| write_pattern(page.0, page.0 - source.0));
        Self { realm, pool: memory::pages(1024) + (BLOCK - 24 * PAGE), source }
    }

    /// Makes range calls or standard calls, until the step is done or a call fails.
    fn run(&self, step: Step, in_ranges: bool) -> Outcome {
        let mut outcome = Outcome { done: 0, status: OK, top: Ipa(0), freed: Vec::new() };
        while outcome.done < step.count && outcome.status == OK {
            let (rd, at, left) = (self.realm.rd, outcome.done * PAGE, step.count - outcome.done);
            let (data, ipa) = (self.pool + step.granule + at, Self::BASE + step.page + at);
            let (source, flags) = (self.source + step.page + at, step.flags);
            let one = |status| Reply { status, results: u64::from(status == OK) };
            let mut destroyed = |status, (data, top, done)| {
                outcome.freed.extend(granules(data, done).map(|granule| granule.0 - self.pool.0));
                outcome.top = top;
                Reply { status, results: done }
            };
            let reply = match (step.command, in_ranges) {
                (0, true) => Smc.granule_delegate_range(data, left),
                (0, false) => one(Smc.granule_delegate(data).status),
                (1, true) => Smc.granule_undelegate_range(data, left),
                (1, false) => one(Smc.granule_undelegate(data).status),
                (2, true) => Smc.data_create_range(rd, data, ipa, source, flags, left),
                (2, false) => one(Smc.data_create(rd, data, ipa, source, flags).status),
                (3, true) => Smc.data_create_unknown_range(rd, data, ipa, left),
                (3, false) => one(Smc.data_create_unknown(rd, data, ipa).status),
                (_, true) => {
                    let Reply { status, results } = Smc.data_destroy_range(rd, ipa, left);
                    destroyed(status, results)
                }
                (_, false) => {
                    let Reply { status, results: (data, top) } = Smc.data_destroy(rd, ipa);
                    destroyed(status, (data, top, one(status).results))
                }
            };
            assert_eq!(reply.results == 0, reply.status != OK);
            outcome.done += reply.results;
            outcome.status = reply.status;
        }
        outcome
    }

    /// The RIM, each page's entry and content, and each granule's state. Activates the realm.
    fn state(&mut self) -> impl PartialEq + core::fmt::Debug + use<> {
        let mut rec = self.realm.boot();
        let rim = rec.call(|| Smc.measurement_read(0).ok().unwrap());
        let pages = (0..Self::SIZE).map(|index| Self::BASE + index * PAGE).map(|ipa| {
            let Entry { state, desc, ripas, .. } = self.realm.entry(ipa);
            let readable = desc != 0 && ripas == Ripas::Ram as u64;
            let ends = move || [read64(ipa.0), read64(ipa.0 + PAGE - 8)];
            (state, desc.checked_sub(self.pool.0), ripas, readable.then(|| rec.call(ends)))
        });
        let granules = granules(self.pool, Self::SIZE)
            .map(|granule| (load(granule.0).is_ok(), Smc.granule_undelegate(granule).status == OK));
        (rim, pages.collect::<Vec<_>>(), granules.collect::<Vec<_>>())
    }
}
