//! Realms that execute random instructions and calls, with random values in every register.
//!
//! A rogue is a puppet of a random shape and with random features. It lives until it has had its
//! share of orders, has turned itself off, or has wrecked itself. Then the witness looks for harm.

mod maze;
mod orders;
mod rogue;
mod witness;

use redoubt_abi::Pa;

use self::orders::Kind;
use self::rogue::{Rogue, Tally};
use self::witness::Witness;
use crate::check::registers::{set_simd, simd};
use crate::fault::Fault;
use crate::memory::{self, write64};
use crate::random::{self, Dice};
use crate::realm::{FREE, READ_WRITE, Realm};

const ORDERS_PER_LIFE: u64 = 150;

/// Lets one rogue live, and returns what it has harmed. `arm` may help it.
fn live(
    witness: &mut Witness,
    dice: &Dice,
    tally: &mut Tally,
    arm: impl Fn(&Rogue),
) -> witness::Harm {
    memory::borrowing(|| {
        let mut rogue = Rogue::new(dice, witness);
        arm(&rogue);
        let harm = witness.watch(dice, |witness| rogue.run(dice, witness, tally, ORDERS_PER_LIFE));
        rogue.destroy();
        harm
    })
}

fn rampage(orders: u64) {
    let (seed, mut witness, mut tally) = (random::seed(), Witness::new(), Tally::default());
    let mut lives = 0;
    while tally.orders() < orders {
        let harm = live(&mut witness, &Dice::new(seed, lives), &mut tally, |_| {});
        assert!(harm.is_empty(), "rogue {lives} has changed {harm:?}");
        lives += 1;
    }
    println!("{tally}{lives} rogues");
    for kind in Kind::ALL {
        let [completed, trapped] = tally.of(kind);
        let is_deep = completed >= orders / 500 && (trapped >= orders / 500 || kind == Kind::Call);
        assert!(is_deep, "too few orders of the kind {kind:?} have completed, or have trapped");
    }
}

pub fn random_instructions_and_calls_harm_nobody_else() {
    rampage(2000);
}

pub fn random_translation_tables_harm_nobody_else() {
    maze::explore(random::seed(), 20_000);
}

/// The realm's ID registers deny it, and QEMU aborts on some of its unpredictable instructions.
pub fn a_realm_cannot_enter_aarch32() {
    const ILLEGAL_STATE: u64 = 0x0e;
    const USER_MODE: u64 = 0x3d0;
    // The word is `mrrc p15, 0, pc, r0, c14`.
    let enter = || {
        attempt!(
            "msr spsr_el1, x0; adr x2, 3f; msr elr_el1, x2; eret; 3: .word 0xec50ff0e",
            USER_MODE,
            0
        )
    };
    assert_eq!(Realm::running().1.call(enter).map_err(Fault::class), Err(ILLEGAL_STATE));
}

fn change_a_vector() {
    let mut state = simd();
    state[0] ^= 1;
    set_simd(&state);
}

pub fn the_witness_notices_each_kind_of_harm() {
    type Deed = fn(&mut Witness);
    let (dice, mut witness) = (Dice::new(1, 0), Witness::new());
    let harms: [(&str, Deed); _] = [
        (witness::HOST_SYSTEM_REGISTERS, |_| msr!("tpidr_el1", !mrs!("tpidr_el1"))),
        (witness::HOST_VECTORS, |_| change_a_vector()),
        (witness::BYSTANDER_REGISTERS, |w| w.in_bystander(|| msr!("tpidr_el0", 1))),
        (witness::BYSTANDER_REGISTERS, |w| w.in_bystander(change_a_vector)),
        (witness::BYSTANDER_MEMORY, |w| w.in_bystander(|| write64(FREE.0 + 8, 1))),
    ];
    for (victim, harm) in harms {
        assert_eq!(witness.watch(&dice, harm), [victim]);
    }

    // Random orders do find memory that a careless host has left within reach.
    let canary: Pa = witness.canary;
    let arm = |rogue: &Rogue| rogue.share_in_place(canary, READ_WRITE);
    let mut lives =
        (0..200).map(|life| live(&mut witness, &Dice::new(1, life), &mut Tally::default(), arm));
    assert_eq!(lives.find(|harm| !harm.is_empty()).unwrap_or_default(), [witness::HOST_MEMORY]);
}

pub mod slow {
    use super::*;

    pub fn a_long_rampage_harms_nobody_else() {
        rampage(30_000);
    }
}
