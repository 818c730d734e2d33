//! What the calls that succeeded add up to.
//!
//! A CPU enters a call after it has returned, so the books may be behind, and entries out of order.
//! They are sums, which come out right once all CPUs have stopped.

use alloc::vec::Vec;
use core::ops::Range;

use redoubt_abi::Pa;
use redoubt_abi::rmi::Client;
use spin::mutex::SpinMutex;

use super::tally::Tally;
use crate::arch::Smc;
use crate::check::{is_wiped, reclaim, write_pattern};
use crate::fault::load;
use crate::memory::{self, BLOCK, PAGE, granules};

/// The granules that every CPU takes from: one block for all uses, and one to be folded.
pub const ARENA: Pa = Pa(memory::POOL.end);
const GRANULES: u64 = 2 * BLOCK / PAGE;
/// The only ones that a spoiled call may name as the host's own, so that others write to them.
pub const EXPOSED: Range<u64> = ARENA.0 + PAGE..ARENA.0 + 17 * PAGE;

#[derive(Clone, Copy, Debug, Default)]
pub struct Balance {
    /// Delegations, less undelegations.
    pub delegated: i32,
    /// How often it became part of a realm, less how often it stopped being one.
    pub used: i32,
}

#[derive(Clone, Copy)]
pub struct RealmRecord {
    pub rd: Pa,
    pub width: u8,
    pub level: i64,
    pub roots: (Pa, u64),
    pub is_active: bool,
    /// How many RECs it has ever had.
    pub recs: u64,
    /// How many more episodes it gets.
    pub life: u64,
}

#[derive(Clone)]
pub struct RecRecord {
    pub granule: Pa,
    pub rd: Pa,
    pub mpidr: u64,
    pub aux: Vec<Pa>,
}

pub struct Books {
    balances: Vec<Balance>,
    pub realms: Vec<RealmRecord>,
    pub recs: Vec<RecRecord>,
    pub tally: Tally,
}

impl Books {
    /// Fills the arena with something to wipe, and delegates it.
    pub fn open() -> SpinMutex<Self> {
        for granule in granules(ARENA, GRANULES) {
            write_pattern(granule.0, 1);
            Smc.granule_delegate(granule).ok().unwrap();
        }
        let balances = alloc::vec![Balance { delegated: 1, used: 0 }; GRANULES as usize];
        SpinMutex::new(Self { balances, realms: Vec::new(), recs: Vec::new(), tally: Tally::new() })
    }

    /// Those of `count` granules from `start`.
    #[track_caller]
    pub fn balances(&mut self, start: Pa, count: u64) -> &mut [Balance] {
        let first = (start.0.wrapping_sub(ARENA.0) / PAGE) as usize;
        let found = self.balances.get_mut(first..first + count as usize);
        found.filter(|_| start.is_granule_aligned()).expect("a call succeeded on a stray address")
    }

    /// Notes that granules have joined a realm (1) or left it (-1).
    #[track_caller]
    pub fn change_use(&mut self, start: Pa, count: u64, change: i32) {
        self.balances(start, count).iter_mut().for_each(|balance| balance.used += change);
    }

    pub fn realm(&mut self, rd: Pa) -> Option<&mut RealmRecord> {
        self.realms.iter_mut().find(|realm| realm.rd == rd)
    }

    /// Checks that the monitor agrees with the books, and takes every granule back.
    pub fn close(&mut self) {
        for (granule, balance) in granules(ARENA, GRANULES).zip(&self.balances) {
            let is_delegated = load(granule.0).is_err();
            let agrees = (balance.delegated, balance.used) == (is_delegated.into(), 0);
            assert!(agrees, "{granule:?} has {balance:?}, and delegated is {is_delegated}");
            if !is_delegated {
                let may_be_written = EXPOSED.contains(&granule.0);
                assert!(may_be_written || is_wiped(granule.0), "{granule:?} was not wiped");
                Smc.granule_delegate(granule).ok().unwrap();
            }
            reclaim([granule]);
        }
    }
}
