//! The timing of one out-of-order core. Each time here is a cycle's number.
//!
//! Instructions enter and leave in order, a few in a cycle, and only so many are in flight. Between
//! those two points, one waits for nothing but its operands.

use crate::cache::{Access, Caches, Level};
use crate::decode::{Class, Instruction, REGISTERS};
use crate::design::Design;

/// The paper's core has four pipes.
const WIDTH: u64 = 4;
/// How many instructions are in flight at most.
const WINDOW: usize = 512;
/// From finding that a guess was wrong to the first right instruction.
const REFILL: u64 = 12;
/// How many words' last stores are remembered, for the loads that depend on them.
const STORES: usize = 4096;

const fn latency(level: Level) -> u64 {
    match level {
        Level::L1 => 4,
        Level::L2 => 14,
        Level::Memory => 200,
    }
}

/// An instruction that has run.
pub struct Step<'a> {
    pub instruction: &'a Instruction,
    pub fetched_from: Level,
    pub accesses: &'a [Access],
    pub was_foreseen: bool,
}

pub struct Pipeline {
    design: Design,
    count: usize,
    /// In quarters of a cycle, as is `left`.
    entered: u64,
    /// When each of the last instructions left.
    left: [u64; WINDOW],
    /// When each register has its value.
    registers: [u64; REGISTERS],
    /// The registers whose cleartext the units have, and since when. The last was used last.
    buffer: Vec<(u8, u64)>,
    /// When each line of the data cache has arrived.
    lines: [u64; Caches::DATA_SLOTS],
    /// Words, and when the last store has put them into the cache.
    stores: Vec<(u64, u64)>,
}

impl Pipeline {
    pub fn new(design: Design) -> Self {
        let (buffer, stores) = (Vec::new(), vec![(0, 0); STORES]);
        let (left, registers, lines) = ([0; _], [0; _], [0; _]);
        Self { design, count: 0, entered: 0, left, registers, buffer, lines, stores }
    }

    /// How long all steps have taken.
    pub fn cycles(&self) -> u64 {
        self.last_left().div_ceil(WIDTH)
    }

    fn last_left(&self) -> u64 {
        self.left[self.count.wrapping_sub(1) % WINDOW]
    }

    pub fn run(&mut self, step: &Step) {
        let stall = match step.fetched_from {
            Level::L1 => 0,
            level => latency(level) + self.design.code_fill_delay(),
        };
        self.entered = (self.entered + 1 + stall * WIDTH).max(self.left[self.count % WINDOW]);
        let start = self.entered / WIDTH;
        let done = match step.instruction.class {
            Class::Load => self.load(step, start),
            Class::Store => self.store(step, start),
            Class::Compute | Class::Guess => self.compute(step, start),
        };
        self.left[self.count % WINDOW] = (self.last_left() + 1).max(done * WIDTH);
        self.count += 1;
    }

    fn compute(&mut self, step: &Step, start: u64) -> u64 {
        let Instruction { sources, results, latency, .. } = step.instruction;
        let ready = sources.iter().fold(start, |ready, &it| ready.max(self.decrypt(it, start)));
        let computed = ready + latency;
        if !step.was_foreseen {
            self.entered = (computed + REFILL) * WIDTH;
        }
        let written = computed + self.design.operand_delay();
        for &result in results {
            self.registers[usize::from(result)] = written;
            self.keep_clear(result, computed);
        }
        if results.is_empty() { computed } else { written }
    }

    /// When a functional unit that asks at `start` has the cleartext of `register`.
    fn decrypt(&mut self, register: u8, start: u64) -> u64 {
        let decrypted = self.registers[usize::from(register)].max(start);
        let clear = self.buffered(register).unwrap_or(decrypted + self.design.operand_delay());
        self.keep_clear(register, clear);
        clear
    }

    fn buffered(&self, register: u8) -> Option<u64> {
        self.buffer.iter().rfind(|entry| entry.0 == register).map(|entry| entry.1)
    }

    fn keep_clear(&mut self, register: u8, since: u64) {
        if self.design.buffer_size() > 0 {
            self.buffer.retain(|entry| entry.0 != register);
            if self.buffer.len() == self.design.buffer_size() {
                self.buffer.remove(0);
            }
            self.buffer.push((register, since));
        }
    }

    /// As in the paper's study, the units' engine delays no load and no store.
    fn address(&mut self, instruction: &Instruction, start: u64) -> u64 {
        let ready = |&it: &u8| self.buffered(it).unwrap_or(self.registers[usize::from(it)]);
        let known = instruction.address.iter().map(ready).fold(start, u64::max);
        if let Some(base) = instruction.advanced {
            self.registers[usize::from(base)] = known + 1;
            self.keep_clear(base, known + 1);
        }
        known
    }

    /// When the line of `access` is in L1, if it is asked for at `asked`.
    fn line(&mut self, access: &Access, asked: u64) -> u64 {
        if access.level != Level::L1 {
            let fill = latency(access.level) - latency(Level::L1) + self.design.data_fill_delay();
            self.lines[access.slot] = asked + fill;
        }
        self.lines[access.slot].max(asked)
    }

    fn load(&mut self, step: &Step, start: u64) -> u64 {
        let asked = self.address(step.instruction, start);
        let present = step.accesses.iter().fold(asked, |present, access| {
            let (line, word) = (self.line(access, asked), access.address / 8);
            match self.stores[word as usize % STORES] {
                (stored, time) if stored == word && time > start => present.max(time),
                _ => present.max(line),
            }
        });
        let done = present + latency(Level::L1) + self.design.access_delay();
        for &result in &step.instruction.results {
            self.registers[usize::from(result)] = done;
            self.buffer.retain(|entry| entry.0 != result);
        }
        done
    }

    /// It leaves once it has its operands, and a buffer does the rest.
    fn store(&mut self, step: &Step, start: u64) -> u64 {
        let asked = self.address(step.instruction, start);
        let values = step.instruction.sources.iter().map(|&it| self.registers[usize::from(it)]);
        let done = values.fold(asked, u64::max) + 1;
        for access in step.accesses {
            self.line(access, asked);
            let word = access.address / 8;
            self.stores[word as usize % STORES] = (word, done + self.design.access_delay());
        }
        done
    }
}
