//! One thread's instructions, on the cores of all designs.

use std::fmt;

use crate::cache::{Access, Caches, Level};
use crate::decode::{Class, Instruction};
use crate::design::Design;
use crate::pipeline::{Pipeline, Step};
use crate::predictor::Predictor;

/// An instruction at its address.
pub struct Code {
    address: u64,
    instruction: Instruction,
    is_known: bool,
}

impl Code {
    /// One that the decoder does not know takes a cycle, and waits for nothing.
    pub fn new(address: u64, word: [u8; 4]) -> Self {
        let decoded = Instruction::decode(word);
        let is_known = decoded.is_some();
        let instruction = decoded.unwrap_or(Instruction { latency: 1, ..Default::default() });
        Self { address, instruction, is_known }
    }
}

pub struct Study<'a> {
    caches: Caches,
    predictor: Predictor,
    pipelines: [Pipeline; Design::ALL.len()],
    /// It is timed when the next one begins, as only that shows where it went.
    running: Option<&'a Code>,
    accesses: Vec<Access>,
    instructions: u64,
    unknown: u64,
    data_misses: u64,
}

impl<'a> Study<'a> {
    pub fn new() -> Self {
        Self {
            caches: Caches::new(),
            predictor: Predictor::new(),
            pipelines: Design::ALL.map(Pipeline::new),
            running: None,
            accesses: Vec::new(),
            instructions: 0,
            unknown: 0,
            data_misses: 0,
        }
    }

    pub fn begin(&mut self, next: &'a Code) {
        let Some(Code { address, instruction, is_known }) = self.running.replace(next) else {
            return;
        };
        let step = Step {
            instruction,
            fetched_from: self.caches.fetch_instruction(*address),
            accesses: &self.accesses,
            was_foreseen: instruction.class != Class::Guess
                || self.predictor.foresaw(*address, next.address),
        };
        self.pipelines.iter_mut().for_each(|pipeline| pipeline.run(&step));
        self.accesses.clear();
        self.instructions += 1;
        self.unknown += u64::from(!is_known);
    }

    /// Notes a load or a store of the instruction that began last.
    pub fn access(&mut self, address: u64) {
        let access = self.caches.fetch_data(address);
        self.data_misses += u64::from(access.level != Level::L1);
        self.accesses.push(access);
    }
}

impl fmt::Display for Study<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "instructions: {}", self.instructions)?;
        writeln!(out, "unknown to the decoder: {}", self.unknown)?;
        writeln!(out, "misses of the data cache: {}", self.data_misses)?;
        Design::ALL.iter().zip(&self.pipelines).try_for_each(|(design, pipeline)| {
            writeln!(out, "cycles of {}: {}", design.name(), pipeline.cycles())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADD_X0_TO_ITSELF: u32 = 0x8b00_0000;
    const LOAD_X0_FROM_X0: u32 = 0xf940_0000;

    /// The cycles of each design for one more round of the `words`, once nothing is cold. Each load
    /// and store goes to the address that `place` gives for its round.
    fn cycles(words: &[u32], place: impl Fn(u64) -> u64) -> [u64; 5] {
        const ROUNDS: u64 = 8192;
        let code = (0..).step_by(4).zip(words).map(|(at, word)| Code::new(at, word.to_le_bytes()));
        let code: Vec<Code> = code.collect();
        let mut study = Study::new();
        let [warm, end] = [0, ROUNDS].map(|first| {
            for (round, it) in
                (first..first + ROUNDS).flat_map(|at| code.iter().map(move |it| (at, it)))
            {
                study.begin(it);
                if matches!(it.instruction.class, Class::Load | Class::Store) {
                    study.access(place(round));
                }
            }
            study.pipelines.each_ref().map(Pipeline::cycles)
        });
        std::array::from_fn(|design| (end[design] - warm[design] + ROUNDS / 2) / ROUNDS)
    }

    #[test]
    fn a_chain_of_sums_pays_only_in_units_without_a_buffer() {
        assert_eq!(cycles(&[ADD_X0_TO_ITSELF], |_| 0), [1, 41, 1, 1, 1]);
    }

    #[test]
    fn sums_that_wait_for_nothing_hide_the_engine() {
        let add_x1_to_x2 = |result: u32| 0x8b02_0020 | result;
        assert_eq!(cycles(&[3, 4, 5, 6, 7, 8, 9, 10].map(add_x1_to_x2), |_| 0), [2; 5]);
    }

    #[test]
    fn a_chain_of_loads_pays_at_the_registers_and_between_the_caches_only_if_it_misses() {
        const BASE: u64 = 1 << 24;
        assert_eq!(cycles(&[LOAD_X0_FROM_X0], |_| BASE), [4, 4, 4, 24, 4]);
        let in_l2 = |round| BASE + round % 1024 * 128;
        assert_eq!(cycles(&[LOAD_X0_FROM_X0], in_l2), [14, 14, 14, 34, 34]);
    }

    #[test]
    fn a_counter_in_memory_crosses_the_engine_both_ways() {
        let (load, store) = (0xf940_0020, 0xf900_0020);
        assert_eq!(cycles(&[load, ADD_X0_TO_ITSELF, store], |_| 1 << 24), [6, 46, 46, 46, 6]);
    }

    #[test]
    fn the_report_counts_what_has_ended() {
        let code = [ADD_X0_TO_ITSELF, u32::MAX, 0].map(|word| Code::new(0, word.to_le_bytes()));
        let mut study = Study::new();
        code.iter().for_each(|it| study.begin(it));
        let report = study.to_string();
        assert!(report.starts_with("instructions: 2\nunknown to the decoder: 1\n"), "{report}");
        assert!(report.contains("cycles of plain: 202\n"), "{report}");
    }
}
