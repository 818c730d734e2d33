//! Random orders. Few random words are instructions that reach the monitor, so most of these keep
//! the bits that select a class of instructions, and leave only the rest to chance.

use crate::check::sweep::Encoding;
use crate::memory::{BLOCK, PAGE};
use crate::puppet::{Order, Report};
use crate::random::{self, Dice};

// Fields of an SPSR.
const MODE: u64 = 0x1f;
const EL1_ON_EL0_STACK: u64 = 0b0100;
const EL1_ON_OWN_STACK: u64 = 0b0101;
const ILLEGAL: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Call,
    El1,
    El0,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Call, Self::El1, Self::El0];

    pub fn of(report: &Report) -> Self {
        match report.pstate & MODE {
            _ if report.function().is_some() => Self::Call,
            0 => Self::El0,
            _ => Self::El1,
        }
    }
}

/// A class of instructions: the bits that are set in all of them, and those that vary.
type Class = (u32, u32);

const CLASSES: &[Class] = &[
    (0, !0),
    (0xd500_0000, 0x003f_ffff), // Any system instruction.
    (0xd508_7000, 0x0000_0fff), // Cache maintenance and address translation of EL1,
    (0xd50b_7020, 0x0000_0f1f), // of EL0,
    (0xd508_7000, 0x0007_0fff), // and of any level.
    (0xd508_8000, 0x0000_17ff), // TLB maintenance of EL1,
    (0xd50c_8000, 0x0002_17ff), // and of EL2 and EL3.
    (0xd503_1000, 0x0000_003f), // WFET and WFIT.
    (0xd503_201f, 0x0000_03e0), // Hints: waits, barriers, pointer authentication.
    (0xd503_301f, 0x0000_0fe0), // Barriers.
    (0xd500_401f, 0x0003_0fe0), // Fields of PSTATE.
    (0xd538_0000, 0x0000_07ff), // ID registers.
    (0xd518_c800, 0x0020_07ff), // The GIC.
    (0xd400_0000, 0x003f_ffe3), // SVC, HVC, SMC and BRK.
    (0xd61f_0000, 0x01e0_0fff), // Branches to registers, and returns.
    (0x0800_0000, 0xf5ff_ffff), // Any load or store,
    (0x3900_0000, 0xc4c0_3fff), // a plain one,
    (0x3800_0400, 0xc4df_fbff), // one that changes its base,
    (0x2800_0000, 0x85ff_ffff), // of a pair,
    (0x3820_0000, 0xc0df_f3ff), // an atomic one,
    (0x0800_7c00, 0xc0ff_83ff), // an exclusive one,
    (0x1900_0400, 0x04df_f3ff), // or one that copies or sets memory.
    (0x0e00_0000, 0xf1ff_ffff), // FP and SIMD.
    (0x0400_0000, 0xe1ff_ffff), // SVE,
    (0x8400_0000, 0x61ff_ffff), // and its loads and stores.
];

/// What orders are made of.
pub struct Material<'a> {
    pub encodings: &'a [Encoding],
    /// Pages of every kind, both within the realm's reach and not.
    pub pages: &'a [u64],
}

impl Material<'_> {
    pub fn order(&self, dice: &Dice) -> Order {
        let mode = match dice.below(20) {
            0..4 => {
                let (page, base) = (dice.pick(self.pages), dice.pick(self.pages));
                let top = base.wrapping_add(dice.pick(&[PAGE, 2 * PAGE, BLOCK]));
                return Order::call(random::realm_call(dice, page, [base, top]));
            }
            4..15 => EL1_ON_OWN_STACK,
            15 => EL1_ON_EL0_STACK,
            _ => 0,
        };
        let (set, free) = dice.pick(CLASSES);
        let instruction = if dice.one_in(3) {
            self.register_access(dice)
        } else {
            set | dice.word() as u32 & free
        };
        let pstate = match dice.below(50) {
            // This may ask for EL2, EL3 or AArch32.
            0 => dice.word(),
            1..20 => dice.word() & !(MODE | ILLEGAL) | mode,
            _ => mode,
        };
        Order { pstate, ..Order::new(instruction, &[(); 29].map(|()| self.value(dice))) }
    }

    /// `MSR` or `MRS`, of a register that exists at some level.
    fn register_access(&self, dice: &Dice) -> u32 {
        let [op0, op1, crn, crm, op2] = loop {
            let fields = dice.pick(self.encodings).fields();
            // The many ID registers have a class of their own.
            if fields[..3] != [3, 0, 0] {
                break fields;
            }
        };
        let read = u32::from(dice.one_in(3)) << 21;
        let register = op0 << 19 | op1 << 16 | crn << 12 | crm << 8 | op2 << 5;
        0xd500_0000 | read | register | dice.below(32) as u32
    }

    fn value(&self, dice: &Dice) -> u64 {
        let page = dice.pick(self.pages);
        match dice.below(10) {
            0..4 => page + 16 * dice.below(64),
            4 => page.wrapping_add(PAGE - dice.below(32)),
            5 | 6 => dice.spoil(page),
            7 => dice.below(64),
            _ => dice.word(),
        }
    }
}
