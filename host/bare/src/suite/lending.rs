//! Giving a realm 256 MiB and taking it back, both ways. `cargo xtask bench` reads what this prints.

use redoubt_abi::rmi::Client;
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::{Ipa, Pa};

use crate::arch::Smc;
use crate::check::assert_out_of_reach;
use crate::memory::{self, BLOCK, PAGE, POOL, granules, read64, write64};
use crate::realm::{FREE, Realm};
use crate::{guest, platform};

const SIZE: u64 = 256 << 20;
const PAGES_IN_BLOCK: u64 = BLOCK / PAGE;
/// The granules that the realm gets. The pool is too small for them.
const LOAN: Pa = Pa(POOL.end);
/// The board has this much, and the device tree does not show it to the normal world.
const SECURE_RAM: u64 = 16 << 20;

/// How to move the granules of one level 3 table, from `data` and `ipa` on.
struct Way {
    give: fn(rd: Pa, data: Pa, ipa: Ipa),
    take: fn(rd: Pa, data: Pa, ipa: Ipa),
}

const BY_GRANULE: Way = Way {
    give: |rd, data, ipa| {
        for offset in (0..BLOCK).step_by(PAGE as usize) {
            Smc.granule_delegate(data + offset).ok().unwrap();
            Smc.data_create_unknown(rd, data + offset, ipa + offset).ok().unwrap();
        }
    },
    take: |rd, data, ipa| {
        for offset in (0..BLOCK).step_by(PAGE as usize) {
            Smc.data_destroy(rd, ipa + offset).ok().unwrap();
            Smc.granule_undelegate(data + offset).ok().unwrap();
        }
    },
};

const BY_RANGE: Way = Way {
    give: |rd, data, ipa| {
        repeat(|at, count| Smc.granule_delegate_range(data + at, count).ok().unwrap());
        repeat(|at, count| {
            Smc.data_create_unknown_range(rd, data + at, ipa + at, count).ok().unwrap()
        });
    },
    take: |rd, data, ipa| {
        repeat(|at, count| Smc.data_destroy_range(rd, ipa + at, count).ok().unwrap().2);
        repeat(|at, count| Smc.granule_undelegate_range(data + at, count).ok().unwrap());
    },
};

/// Makes a range call, with an offset and a count, until it has done a whole table's granules.
fn repeat(call: impl Fn(u64, u64) -> u64) {
    let mut done = 0;
    while done < PAGES_IN_BLOCK {
        done += call(done * PAGE, PAGES_IN_BLOCK - done);
    }
}

/// The last word of each page, from `start` on.
fn words(start: u64) -> impl Iterator<Item = u64> {
    (start + PAGE - 8..start + SIZE).step_by(PAGE as usize)
}

fn mark(start: u64) {
    words(start).for_each(|word| write64(word, word));
}

fn has_no_marks(start: u64) -> bool {
    words(start).all(|word| read64(word) == 0)
}

/// Does `work` for each level 3 table and its offset in the realm, and prints how long that took.
fn timed(what: &str, tables: Pa, work: impl Fn(Pa, u64)) {
    let start = mrs!("cntpct_el0");
    granules(tables, SIZE / BLOCK).zip(0..).for_each(|(table, index)| work(table, index * BLOCK));
    let ticks = mrs!("cntpct_el0") - start;
    println!("microseconds to {what}: {}", ticks * 1_000_000 / mrs!("cntfrq_el0"));
}

fn lend(way: &Way) {
    let mut realm = Realm::new();
    let (rd, top, tables) = (realm.rd, FREE + SIZE, memory::pages(SIZE / BLOCK));
    realm.add_tables(FREE, 2);
    assert_eq!(Smc.rtt_init_ripas(rd, FREE, top).ok(), Ok(top));
    let mut rec = realm.boot();
    // This also has the computer back the pages, which is no cost of the monitor's.
    mark(LOAN.0);

    timed("give", tables, |table, at| {
        Smc.granule_delegate(table).ok().unwrap();
        Smc.rtt_create(rd, table, FREE + at, 3).ok().unwrap();
        (way.give)(rd, LOAN + at, FREE + at);
    });
    [LOAN, LOAN + (SIZE - PAGE)].into_iter().for_each(assert_out_of_reach);
    assert!(rec.call(|| has_no_marks(FREE.0)), "the realm found the host's marks");
    rec.call(|| mark(FREE.0));
    assert!(!rec.call(|| has_no_marks(FREE.0)));

    timed("take back", tables, |table, at| {
        (way.take)(rd, LOAN + at, FREE + at);
        Smc.rtt_destroy(rd, FREE + at, 3).ok().unwrap();
        Smc.granule_undelegate(table).ok().unwrap();
    });
    assert!(has_no_marks(LOAN.0), "the host found the realm's marks");

    Smc.rec_destroy(rec.granule).ok().unwrap();
    let others = realm.destroy().len() - guest::program().count() + 1 + rec.aux.len();
    report_memory(SIZE / BLOCK + others as u64);
}

fn report_memory(own_granules: u64) {
    let ram = platform::ram();
    let reserved: u64 = platform::reserved().iter().map(|range| range.end - range.start).sum();
    println!("bytes of the realm: {SIZE}");
    println!("bytes of its tables and descriptors: {}", own_granules * PAGE);
    println!("bytes of the machine: {}", ram.end - ram.start);
    println!("bytes that the monitor always keeps: {}", reserved + SECURE_RAM);
}

pub mod slow {
    pub fn a_realm_gets_and_returns_256_mib_in_ranges() {
        super::lend(&super::BY_RANGE);
    }

    pub fn a_realm_gets_and_returns_256_mib_granule_by_granule() {
        super::lend(&super::BY_GRANULE);
    }
}
