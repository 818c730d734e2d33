//! The performance monitors.

use redoubt_abi::rmi::{ExitReason, RealmFlags};
use redoubt_abi::rsi;

use crate::arch::{smc, ticks_after, wait_until};
use crate::check::assert_exit;
use crate::cpus::Cpus;
use crate::fault::{Fault, class};
use crate::gic;
use crate::realm::{Realm, params};
use crate::rec::Rec;

const OVERFLOW_INTERRUPT: u32 = 23;
const CYCLES: u64 = 1 << 31;
const FIRST: u64 = 1;
/// The event that a write to `PMSWINC_EL0` is.
const INCREMENT: u64 = 0;
/// In a filter: also count at EL2.
const AT_EL2: u64 = 1 << 27;

fn rec_with(counters: u8) -> Rec {
    let mut params = params();
    (params.flags, params.pmu_num_ctrs) = (RealmFlags::PMU, counters);
    Realm::create(params).boot()
}

/// Has the first counter count [`increment`]s from `start`, and turns the PMU on.
fn count_increments(start: u64) {
    msr!("pmevtyper0_el0", INCREMENT | AT_EL2);
    msr!("pmevcntr0_el0", start);
    msr!("pmcntenset_el0", FIRST);
    msr!("pmcr_el0", 1);
}

fn increment() -> u64 {
    msr!("pmswinc_el0", FIRST);
    mrs!("pmevcntr0_el0")
}

/// All that is not a running count.
fn settings() -> [u64; 9] {
    [
        mrs!("pmcr_el0") & 0xff,
        mrs!("pmcntenset_el0"),
        mrs!("pmintenset_el1"),
        mrs!("pmovsset_el0"),
        mrs!("pmselr_el0"),
        mrs!("pmccfiltr_el0"),
        mrs!("pmccntr_el0"),
        mrs!("pmevtyper1_el0"),
        mrs!("pmevcntr1_el0"),
    ]
}

/// Gives each of the [`settings`] a value that depends on `seed`, which is from 1 to 3.
fn choose_settings(seed: u64) {
    msr!("pmcr_el0", seed << 3);
    msr!("pmcntenset_el0", seed);
    msr!("pmintenset_el1", seed);
    msr!("pmovsset_el0", seed);
    msr!("pmselr_el0", seed);
    msr!("pmccfiltr_el0", seed << 30);
    msr!("pmccntr_el0", seed << 40);
    msr!("pmevtyper1_el0", seed << 30);
    msr!("pmevcntr1_el0", seed << 20);
}

pub fn a_realm_has_as_many_counters_as_its_host_chose() {
    let all = mrs!("pmcr_el0") >> 11 & 0x1f;
    for counters in [0, 1, all] {
        let mut rec = rec_with(counters as u8);
        assert_eq!(rec.call(|| mrs!("pmcr_el0") >> 11 & 0x1f), counters);
    }
}

pub fn a_realm_cannot_reach_the_counters_that_it_was_not_given() {
    const ALL: u64 = 0xffff_ffff;
    let second: [fn() -> Result<u64, Fault>; _] = [
        || attempt!("mrs x0, pmevcntr1_el0"),
        || attempt!("msr pmevcntr1_el0, x0"),
        || attempt!("mrs x0, pmevtyper1_el0"),
        || attempt!("msr pmevtyper1_el0, x0"),
        || attempt!("msr pmselr_el0, x1\n isb\n mrs x0, pmxevcntr_el0", 0, 1),
        || attempt!("msr pmselr_el0, x1\n isb\n msr pmxevtyper_el0, x0", 0, 1),
    ];
    let set_all = || {
        msr!("pmcntenset_el0", ALL);
        msr!("pmovsset_el0", ALL);
        msr!("pmintenset_el1", ALL);
        [mrs!("pmcntenset_el0"), mrs!("pmovsset_el0"), mrs!("pmintenset_el1")]
    };
    for (counters, outcome) in [(1, Err(class::UNKNOWN)), (2, Ok(0))] {
        let mut rec = rec_with(counters);
        for access in second {
            assert_eq!(rec.call(access).map_err(Fault::class), outcome);
        }
        assert_eq!(rec.call(set_all), [CYCLES | ((1 << counters) - 1); 3]);
    }
}

pub fn a_counter_follows_the_filter_for_realms() {
    const NOT_EL1: u64 = 1 << 31;
    const REALM_EL1_DIFFERS: u64 = 1 << 22;
    const NON_SECURE_EL1_DIFFERS: u64 = 1 << 29;
    let filters =
        [0, NOT_EL1, REALM_EL1_DIFFERS, NOT_EL1 | REALM_EL1_DIFFERS, NON_SECURE_EL1_DIFFERS];
    let count_with = |filter| {
        count_increments(0);
        msr!("pmevtyper0_el0", INCREMENT | filter);
        increment()
    };
    assert_eq!(rec_with(1).call(move || filters.map(count_with)), [1, 0, 0, 1, 1]);
}

pub fn the_registers_survive_on_all_sides_and_do_not_mix() {
    choose_settings(3);
    let hosts = settings();
    let mut recs = [1, 2].map(|seed| {
        let mut rec = rec_with(2);
        assert_eq!(rec.call(settings), [0; _], "a new REC's registers are not zero");
        let chosen = rec.call(move || (choose_settings(seed), settings()).1);
        assert!(chosen.iter().zip(hosts).all(|(&own, hosts)| own != 0 && own != hosts));
        (rec, chosen)
    });
    for (rec, chosen) in &mut recs {
        rec.call(|| ());
        assert_eq!(rec.call(settings), *chosen);
        assert_eq!(settings(), hosts);
    }
}

pub fn each_side_counts_its_own_events(cpus: Cpus<2>) {
    let mut rec = rec_with(1);
    count_increments(100);
    rec.call(|| count_increments(200));
    for round in 1..3 {
        assert_eq!((increment(), rec.call(increment)), (100 + round, 200 + round));
    }
    cpus.both(|| (), || assert_eq!(rec.call(increment), 203));
    assert_eq!((increment(), rec.call(increment)), (103, 204));
}

pub fn cycles_are_counted_in_a_run_that_leaves_the_registers_alone() {
    let mut rec = rec_with(0);
    rec.call(|| {
        msr!("pmcntenset_el0", CYCLES);
        msr!("pmcr_el0", 1);
    });
    let spin = || {
        let end = ticks_after(20);
        wait_until(|| mrs!("cntpct_el0") >= end);
    };
    let before = rec.call(|| mrs!("pmccntr_el0"));
    rec.call(spin);
    // On QEMU a cycle is a nanosecond.
    assert!(rec.call(|| mrs!("pmccntr_el0")) - before > 10_000_000);
}

pub fn a_realm_cannot_count_in_the_monitor() {
    const ALL_BUT_EL2: u64 = 0b11 << 30;
    let count_a_call = |filter| {
        move || {
            msr!("pmccfiltr_el0", filter);
            msr!("pmccntr_el0", 0);
            msr!("pmcntenset_el0", CYCLES);
            msr!("pmcr_el0", 1);
            smc(rsi::MEASUREMENT_EXTEND, [1, 64]);
            msr!("pmcr_el0", 0);
            mrs!("pmccntr_el0")
        }
    };
    let mut rec = rec_with(0);
    assert_eq!(rec.call(count_a_call(ALL_BUT_EL2 | AT_EL2)), 0);
    assert_ne!(rec.call(count_a_call(0)), 0);
}

pub fn an_overflow_ends_the_run_and_shows_in_every_exit_until_it_is_cleared() {
    gic::enable(OVERFLOW_INTERRUPT);
    let mut rec = rec_with(1);
    rec.call(|| {
        gic::open_cpu_interface();
        count_increments(u32::MAX.into());
        msr!("pmintenset_el1", FIRST);
    });
    let (job, exit) = rec.until_exit(|| {
        increment();
        wait_until(|| mrs!("isr_el1") != 0);
    });
    assert_exit(&exit, ExitReason::Irq, |exit| exit.pmu_ovf_status = 1);
    assert_eq!(mrs!("pmovsset_el0"), 0, "the overflow stayed in the host's PMU");
    assert_exit(&rec.enter(), ExitReason::Irq, |exit| exit.pmu_ovf_status = 1);

    // The host masks the physical interrupt, and makes a virtual one pending.
    msr!("icc_pmr_el1", 0);
    rec.next.gic.lrs[0] = 1 << 62 | 1 << 60 | u64::from(OVERFLOW_INTERRUPT);
    rec.finish(job);
    _ = rec.start(|| ());
    assert_eq!(rec.enter().pmu_ovf_status, 1);
    _ = rec.start(|| msr!("pmovsclr_el0", FIRST));
    assert_eq!(rec.enter().pmu_ovf_status, 0);
}
