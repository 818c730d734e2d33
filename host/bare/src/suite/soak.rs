//! Random calls from four CPUs at once, on the same realms, RECs and granules.
//!
//! Each CPU plays episodes of what a hypervisor does, and gets in the others' way. Before one call
//! in three it makes the same call with an argument spoiled. A seed fixes each CPU's dice, but not
//! how the CPUs interleave.

mod books;
mod episodes;
mod player;
mod running;
mod tally;

use redoubt_abi::rmi::Client;

use self::books::Books;
use self::player::Player;
use crate::arch::Smc;
use crate::cpus::Cpus;
use crate::memory::{delegated, page_with};
use crate::{random, realm};

fn soak(cpus: &Cpus<4>, calls: u64) {
    let (seed, books) = (random::seed(), Books::open());
    cpus.each(|cpu| {
        let player = Player::new(&books, seed, cpu);
        while !books.lock().tally.is_enough(calls) {
            player.play();
        }
    });
    let tally = books.lock().tally.clone();
    println!("{tally}");

    Player::careful(&books).destroy_everything();
    books.lock().close();
    for vmid in episodes::VMIDS {
        let mut params = realm::params();
        params.vmid = vmid;
        assert!(Smc.realm_create(delegated(1), page_with(&params)).ok().is_ok(), "VMID {vmid}");
    }
    let neglected = tally.neglected(calls);
    assert!(neglected.is_none(), "the run was too shallow for {neglected:#x?}");
}

pub fn after_random_calls_every_granule_returns_wiped(cpus: Cpus<4>) {
    soak(&cpus, 10_000);
}

pub mod slow {
    use super::*;

    pub fn after_a_million_random_calls_every_granule_returns_wiped(cpus: Cpus<4>) {
        soak(&cpus, 1_000_000);
    }
}
