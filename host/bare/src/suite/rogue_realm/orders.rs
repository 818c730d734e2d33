//! Random orders. Few random words are instructions that reach the monitor, so most of these keep
//! the bits that select a class of instructions, and leave only the rest to chance.

use crate::check::sweep::Encoding;
use crate::memory::{BLOCK, PAGE};
use crate::puppet::{self, Order, Report};
use crate::random::{self, Dice};

// Fields of an SPSR.
const MODE: u64 = 0x1f;
const EL1_ON_EL0_STACK: u64 = 0b0100;
const EL1_ON_OWN_STACK: u64 = 0b0101;
const AARCH32: u64 = 0b1_0000;
const THUMB: u64 = 1 << 5;
const ILLEGAL: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Call,
    El1,
    El0,
    A32,
    T32,
}

impl Kind {
    pub const ALL: [Self; 5] = [Self::Call, Self::El1, Self::El0, Self::A32, Self::T32];

    pub fn of(report: &Report) -> Self {
        match (report.pstate & MODE, report.pstate & THUMB) {
            _ if report.function().is_some() => Self::Call,
            (0, _) => Self::El0,
            (AARCH32, 0) => Self::A32,
            (AARCH32, _) => Self::T32,
            _ => Self::El1,
        }
    }
}

/// A class of instructions: the bits that are set in all of them, and those that vary.
type Class = (u32, u32);

const A64: &[Class] = &[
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

const A32: &[Class] = &[
    (0, !0),
    (0xe000_0000, 0x0fff_ffff), // Any that is always executed.
    (0xe400_0000, 0x01ff_f0fc), // Loads and stores,
    (0xe800_0000, 0x01ff_7fff), // also of several registers.
    (0xe320_f000, 0x0000_0007), // Hints.
    (0xee00_0e10, 0x00ff_f1ef), // Any system register,
    (0xec40_0e00, 0x001f_f1ff), // also of 64 bits,
    (0xee09_0f1c, 0x0010_70e3), // those of the PMU,
    (0xee0c_0f10, 0x0013_70e3), // of threads and timers,
    (0xee00_0e10, 0x0011_7007), // and of debug.
    (0xec00_0a00, 0x03ff_f1ff), // FP.
];

/// The first halfword is the upper one. Those of A32 that start with 0xec to 0xee are the same.
const T32: &[Class] = &[
    (0, !0),
    (0x6000_6000, 0x1fff_1fff), // Loads and stores of 16 bits,
    (0xf800_0000, 0x00ff_ffff), // and of 32.
    (0xbf00_6000, 0x00ff_1fff), // IT or a hint, and then one.
];

/// What orders are made of.
pub struct Material<'a> {
    pub encodings: &'a [Encoding],
    /// Pages of every kind, both within the realm's reach and not.
    pub pages: &'a [u64],
}

impl Material<'_> {
    pub fn order(&self, dice: &Dice) -> Order {
        let one_of = |classes| {
            let (set, free): Class = dice.pick(classes);
            set | dice.word() as u32 & free
        };
        let a64 = || if dice.one_in(3) { self.register_access(dice) } else { one_of(A64) };
        let (code, mode) = match dice.below(20) {
            0..4 => {
                let (page, base) = (dice.pick(self.pages), dice.pick(self.pages));
                let top = base.wrapping_add(dice.pick(&[PAGE, 2 * PAGE, BLOCK]));
                return Order::call(random::realm_call(dice, page, [base, top]));
            }
            4..12 => ([a64(), puppet::SVC], EL1_ON_OWN_STACK),
            12 => ([a64(), puppet::SVC], EL1_ON_EL0_STACK),
            13..16 => ([a64(), puppet::SVC], 0),
            16..18 => ([one_of(A32), 0xef00_0000], AARCH32),
            _ => {
                let word = one_of(if dice.one_in(2) { T32 } else { &A32[5..] });
                ([word.rotate_left(16), 0xdf00_df00], AARCH32 | THUMB)
            }
        };
        let pstate = match dice.below(50) {
            // This may ask for EL2 or EL3.
            0 => dice.word(),
            1..20 => dice.word() & !(MODE | THUMB | ILLEGAL) | mode,
            _ => mode,
        };
        Order { x: core::array::from_fn(|_| self.value(dice)), code, pstate }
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
