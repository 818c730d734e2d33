//! The physical attacker: the program that runs the test, which holds the machine's DRAM file.

use redoubt_abi::Pa;
use redoubt_abi::rmi::Ripas;
use redoubt_abi::ultra::host::Client as _;

use crate::arch::Smc;
use crate::console;
use crate::memory::{self, BLOCK, PAGE, write64};
use crate::realm::{Entry, FREE, Realm};
use crate::rec::Rec;

/// How many pages the engine's cache holds.
pub const CACHE_PAGES: u64 = 4096;

fn ask(order: &str, granule: Pa) -> u64 {
    println!("DRAM {order} {}", granule.0);
    console::read_line().parse().unwrap()
}

/// The first word that the DRAM holds for `granule`.
pub fn peek(granule: Pa) -> u64 {
    ask("peek", granule)
}

/// Flips the granule's last bit.
pub fn flip(granule: Pa) {
    ask("flip", granule);
}

/// Makes a copy of the granule.
pub fn record(granule: Pa) {
    ask("record", granule);
}

/// Writes the last copy over the granule.
pub fn replay(granule: Pa) {
    ask("replay", granule);
}

/// Gives a new realm `pages` of zeros from [`FREE`] on, in whole blocks.
pub fn give_memory(realm: &Realm, pages: u64) {
    for ipa in (0..pages * PAGE).step_by(BLOCK as usize).map(|offset| FREE + offset) {
        let data = memory::pages(512);
        realm.declare_ram(ipa, 512);
        assert_eq!(Smc.granule_delegate_range(data, 512).ok(), Ok(512));
        assert_eq!(Smc.data_create_unknown_range(realm.rd, data, ipa, 512).ok(), Ok(512));
        assert_eq!(realm.entry(ipa), Entry::assigned(3, data, Ripas::Ram));
    }
}

/// A realm that is larger than the cache.
pub struct Sweeper(Rec);

impl Sweeper {
    const PAGES: u64 = CACHE_PAGES + 1024;

    pub fn new() -> Self {
        let mut realm = Realm::new();
        give_memory(&realm, Self::PAGES);
        Self(realm.boot())
    }

    /// Pushes all other data out of the cache, and into the DRAM.
    #[track_caller]
    pub fn sweep(&mut self) {
        self.0.call(|| (0..Self::PAGES).for_each(|index| write64(FREE.0 + index * PAGE, index)));
    }
}
