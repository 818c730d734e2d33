//! What an instruction waits for, and what waits for it.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Operand};

/// X0 to X30, SP, V0 to V31, and the flags.
pub const REGISTERS: usize = 65;
const VECTORS: u16 = 32;
const FLAGS: u8 = 64;

const STORES: &[&str] = &["st"];
const LOADS: &[&str] = &["ld", "cas", "swp"];
const CONDITIONAL: &[&str] = &["b.", "cbz", "cbnz", "tbz", "tbnz"];
const LOADS_TWO: &[&str] = &["ldp", "ldnp", "ldxp", "ldaxp"];
const SETS_FLAGS: &[&str] =
    &["adds", "subs", "ands", "bics", "adcs", "sbcs", "ccm", "fcmp", "fccmp"];
const READS_FLAGS: &[&str] = &["b.", "adc", "sbc"];
/// Their first operand is no result.
const WRITES_NONE: &[&str] =
    &["st", "cbz", "cbnz", "tbz", "tbnz", "br", "blr", "ret", "ccm", "fcmp", "fccmp", "msr", "sys"];
/// Their result depends on what its register held.
const UPDATES: &[&str] =
    &["movk", "bfm", "ins", "mla", "mls", "fmla", "fmls", "bsl", "bit", "bif", "aes", "sha"];
/// The cycles of those that take more than one.
const SLOW: &[(&[&str], u64)] = &[
    (&["udiv", "sdiv", "fdiv", "fsqrt"], 12),
    (&["madd", "msub", "smaddl", "umaddl", "smulh", "umulh", "f"], 4),
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Class {
    #[default]
    Compute,
    Load,
    Store,
    /// A branch whose direction or target has to be guessed.
    Guess,
}

#[derive(Debug, Default, PartialEq)]
pub struct Instruction {
    pub class: Class,
    /// In cycles, beside the memory's and the engine's.
    pub latency: u64,
    /// Of a store, the registers that it writes to memory.
    pub sources: Vec<u8>,
    pub results: Vec<u8>,
    /// The registers that make the address of a load or a store.
    pub address: Vec<u8>,
    /// The one of those that it advances.
    pub advanced: Option<u8>,
}

impl Instruction {
    /// `None` if the decoder does not know it.
    pub fn decode(word: [u8; 4]) -> Option<Self> {
        let decoded = InstDecoder::default().decode(&mut U8Reader::new(&word)).ok()?;
        // This is the name of the encoding, so that `cmp` is `subs` with no result.
        let name = decoded.opcode.to_string();
        let is = |kinds: &[&str]| kinds.iter().any(|kind| name.starts_with(kind));
        let class = match () {
            () if is(STORES) => Class::Store,
            () if is(LOADS) => Class::Load,
            () if is(CONDITIONAL) || name == "br" || name == "blr" => Class::Guess,
            () => Class::Compute,
        };
        let latency = SLOW.iter().find(|(kinds, _)| is(kinds)).map_or(1, |&(_, cycles)| cycles);
        let mut this = Self { class, latency, ..Self::default() };

        let results = if is(WRITES_NONE) { 0 } else { 1 + usize::from(is(LOADS_TWO)) };
        for (position, &operand) in decoded.operands.iter().enumerate() {
            this.add_address(operand);
            if position < results {
                this.results.extend(registers(operand));
            }
            if position >= results || is(UPDATES) {
                this.sources.extend(registers(operand));
            }
        }
        this.sources.extend(is(READS_FLAGS).then_some(FLAGS));
        this.results.extend(is(SETS_FLAGS).then_some(FLAGS));
        this.results.extend((name == "bl" || name == "blr").then_some(30));
        Some(this)
    }

    fn add_address(&mut self, operand: Operand) {
        let (base, index, advances) = match operand {
            Operand::RegRegOffset(base, index, ..) => (base, Some(index), false),
            Operand::RegPreIndex(base, _, advances) => (base, None, advances),
            Operand::RegPostIndex(base, step) => (base, None, step != 0),
            Operand::RegPostIndexReg(base, step) => (base, Some(step), true),
            _ => return,
        };
        self.address.push(base as u8);
        self.address.extend(index.filter(|&index| index != 31).map(|index| index as u8));
        self.advanced = advances.then_some(base as u8);
    }
}

/// The registers that `operand` names, unless it is an address. The zero register is none.
fn registers(operand: Operand) -> Vec<u8> {
    let vectors = |first, count| (0..count).map(|at| VECTORS + (first + at) % 32).collect();
    let numbers: Vec<u16> = match operand {
        Operand::Register(_, 31) | Operand::RegShift(.., 31) => vec![],
        Operand::Register(_, number)
        | Operand::RegisterOrSP(_, number)
        | Operand::RegShift(.., number) => vec![number],
        Operand::RegisterPair(_, first) => vec![first, first + 1],
        Operand::SIMDRegister(_, number)
        | Operand::SIMDRegisterElements(_, number, _)
        | Operand::SIMDRegisterElementsLane(_, number, ..)
        | Operand::SIMDRegisterElementsMultipleLane(_, number, ..) => vectors(number, 1),
        Operand::SIMDRegisterGroup(_, first, _, count)
        | Operand::SIMDRegisterGroupLane(first, _, count, _) => vectors(first, count.into()),
        Operand::ConditionCode(_) => vec![FLAGS.into()],
        _ => vec![],
    };
    numbers.into_iter().map(|number| number as u8).collect()
}

#[cfg(test)]
mod tests {
    use super::Class::*;
    use super::*;

    #[test]
    fn each_register_gets_its_role() {
        type Roles = [&'static [u8]; 3];
        let cases: &[(&str, u32, Class, Roles)] = &[
            ("add x0, x1, x2", 0x8b02_0020, Compute, [&[1, 2], &[0], &[]]),
            ("mov x0, x1", 0xaa01_03e0, Compute, [&[1], &[0], &[]]),
            ("cmp x1, #1", 0xf100_043f, Compute, [&[1], &[FLAGS], &[]]),
            ("sub sp, sp, #16", 0xd100_43ff, Compute, [&[31], &[31], &[]]),
            ("csel x0, x1, x2, eq", 0x9a82_0020, Compute, [&[1, 2, FLAGS], &[0], &[]]),
            ("movk x3, #1", 0xf280_0023, Compute, [&[3], &[3], &[]]),
            ("fmov x0, d1", 0x9e66_0020, Compute, [&[33], &[0], &[]]),
            ("bl .", 0x9400_0000, Compute, [&[], &[30], &[]]),
            ("ret", 0xd65f_03c0, Compute, [&[30], &[], &[]]),
            ("b.ne .", 0x5400_0001, Guess, [&[FLAGS], &[], &[]]),
            ("cbz x5, .", 0xb400_0005, Guess, [&[5], &[], &[]]),
            ("blr x2", 0xd63f_0040, Guess, [&[2], &[30], &[]]),
            ("ldr x0, [x1, x2]", 0xf862_6820, Load, [&[], &[0], &[1, 2]]),
            ("ldp x29, x30, [sp], #16", 0xa8c1_7bfd, Load, [&[], &[29, 30], &[31]]),
            ("ld1 {v0.16b, v1.16b}, [x1]", 0x4c40_a020, Load, [&[], &[32, 33], &[1]]),
            ("str x0, [x1, #8]", 0xf900_0420, Store, [&[0], &[], &[1]]),
        ];
        for &(text, word, class, roles) in cases {
            let it = Instruction::decode(word.to_le_bytes()).unwrap();
            let found = [&it.sources[..], &it.results, &it.address];
            assert_eq!((it.class, found), (class, roles), "{text}");
            assert_eq!(it.advanced, text.contains("], #").then_some(31), "{text}");
        }
    }

    #[test]
    fn no_word_panics_or_names_a_register_that_does_not_exist() {
        for word in (0..=u32::MAX).step_by(40_009) {
            let Some(it) = Instruction::decode(word.to_le_bytes()) else { continue };
            let mut all = it.sources.iter().chain(&it.results).chain(&it.address);
            assert!(all.all(|&register| usize::from(register) < REGISTERS), "{word:#x}");
        }
    }
}
