//! A realm whose own translation tables are random, and lie partly in memory that it may not have.
//!
//! Its code runs from the lower half of its address space. The maze is the upper half.

use redoubt_abi::rmi::{DataFlags, EnterFlags, ExitReason};
use redoubt_abi::{Ipa, Pa};

use crate::check::{holds_pattern, patterned_page};
use crate::fault::{Access, jump, load, store};
use crate::memory::{self, BLOCK, GIB, PAGE, Page, granules, page_with};
use crate::random::Dice;
use crate::realm::{FREE, READ_ONLY, READ_WRITE, Realm, UNPROTECTED};
use crate::{guest, platform};

/// A table of the largest translation granule has so many pages.
const PAGES: u64 = 16;
const TABLE: u64 = PAGES * PAGE;

const PRIVATE: Ipa = FREE;
const UNBACKED: Ipa = Ipa(FREE.0 + TABLE);
const LOWER_HALF: Ipa = Ipa(FREE.0 + BLOCK - PAGE);
const EMPTY: Ipa = Ipa(FREE.0 + BLOCK);
/// The host's memory to write and to read, another realm's, the monitor's, and nothing.
const fn shared(index: u64) -> Ipa {
    Ipa(UNPROTECTED.0 + index * TABLE)
}

fn place(dice: &Dice) -> u64 {
    match dice.below(20) {
        0..8 => PRIVATE.0,
        8 => UNBACKED.0 + dice.below(16) * TABLE,
        9 => EMPTY.0,
        10 => dice.spoil(shared(0).0) & 0x3_ffff_ffff_0000,
        _ => shared(dice.pick(&[0, 0, 1, 1, 2, 3, 4])).0,
    }
}

/// Mostly a valid table or page, with any attributes but the right to execute.
fn descriptor(dice: &Dice) -> u64 {
    const NEVER_EXECUTE: u64 = 1 << 53;
    let high_address = if dice.one_in(8) { 0b11 << 8 } else { 0 };
    let attributes = dice.word() & (0xfff8_0000_0000_0cfc | high_address);
    place(dice) | attributes | NEVER_EXECUTE | dice.pick(&[0, 1, 3, 3, 3, 3, 3, 3, 3, 3])
}

/// Makes one access through a maze of a random shape. Returns whether it completed.
fn wander(dice: &Dice) -> bool {
    /// In `TCR_EL1`: the lower half has 39 bits.
    const LOWER: u64 = 25;
    /// `TG1`, `IPS`, hardware updates, and the other controls of the upper half, but for its size.
    const FREE_BITS: u64 = 0x0900_05d7_ff40_0000;
    let accesses: [Access; _] = [
        load,
        jump,
        |address| store(address, 0).map(|()| 0),
        |address| attempt!("at s1e1r, x1", 0, address),
        |address| attempt!("at s1e0w, x1", 0, address),
        |address| attempt!("dc cvac, x1", 0, address),
    ];
    let size = if dice.one_in(16) { dice.below(64) } else { 12 + dice.below(37) };
    let wide = if dice.one_in(8) { 0 } else { 0b101 << 32 };
    msr!("tcr_el1", LOWER | size << 16 | dice.word() & FREE_BITS | wide);
    msr!("ttbr1_el1", place(dice));
    attempt!("tlbi vmalle1").unwrap();
    dice.pick(&accesses)((dice.word() | !(u64::MAX >> size.max(8))) & !7).is_ok()
}

fn turn_mmu_on() {
    msr!("mair_el1", 0x4400_04ff);
    msr!("tcr_el1", 25);
    msr!("ttbr0_el1", LOWER_HALF.0);
    msr!("sctlr_el1", mrs!("sctlr_el1") | 1);
}

fn tables(dice: &Dice) -> Pa {
    let start = memory::pages(PAGES);
    for page in granules(start, PAGES) {
        memory::write::<Page>(page.0, &core::array::from_fn(|_| descriptor(dice)));
    }
    start
}

fn holds_tables(start: Pa, dice: &Dice) -> bool {
    (start.0..start.0 + TABLE).step_by(8).all(|word| memory::read64(word) == descriptor(dice))
}

/// Makes `count` accesses, under a host that supplies private pages and refuses shared ones.
pub fn explore(seed: u64, count: u64) {
    const BLOCK_OF_RAM: u64 = 1 << 10 | 1;
    let dice = |stream| Dice::new(seed, stream);
    let [private, writable, readable] = [0, 1, 2].map(|stream| tables(&dice(stream)));
    let (mut realm, mut victim) = (Realm::new(), Realm::new());
    let monitor = Pa(platform::reserved()[0].start);
    let secret = victim.add_data(FREE, patterned_page(1), DataFlags::empty());
    for offset in (0..TABLE).step_by(PAGE as usize) {
        realm.add_data(PRIVATE + offset, private + offset, DataFlags::empty());
        realm.share(shared(0) + offset, writable + offset, READ_WRITE);
        realm.share(shared(1) + offset, readable + offset, READ_ONLY);
        realm.share(shared(2) + offset, secret, READ_WRITE);
        realm.share(shared(3) + offset, monitor + offset, READ_WRITE);
    }
    realm.declare_ram(UNBACKED, 16 * PAGES);
    realm.add_data(LOWER_HALF, page_with(&[0, GIB | BLOCK_OF_RAM]), DataFlags::empty());
    let mut rec = realm.boot();
    rec.call(turn_mmu_on);

    _ = rec.start(move || {
        let dice = Dice::new(seed, 3);
        (0..count).filter(|_| wander(&dice)).count() as u64
    });
    let (mut exit, mut exits) = (rec.enter(), [0; 2]);
    while exit.exit_reason == ExitReason::Sync as u64 {
        let ipa = Ipa(exit.hpfar << 8);
        exits[usize::from(ipa >= UNPROTECTED)] += 1;
        if ipa < UNPROTECTED {
            realm.back(ipa);
            exit = rec.enter();
        } else {
            exit = rec.with(EnterFlags::INJECT_SEA).enter();
        }
    }
    assert_eq!((exit.exit_reason, exit.imm), (ExitReason::HostCall as u64, guest::DONE.into()));
    let completed = exit.gprs[0];
    println!("{completed} of {count} completed; exits for private and shared pages: {exits:?}");
    assert!((1..count).contains(&completed) && !exits.contains(&0), "the run was shallow");

    assert!(!holds_tables(writable, &dice(1)), "nothing wrote even where it may");
    assert!(holds_tables(readable, &dice(2)));
    assert!(victim.boot().call(|| holds_pattern(FREE.0, 1)));
}
