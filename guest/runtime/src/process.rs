//! The program's one thread, and what happens at each of its exceptions.

use redoubt_program::cargo::Cargo;
use redoubt_program::cargo::protection::{EXECUTE, READ, WRITE};
use redoubt_program::results::Ending;
use redoubt_program::tree::Tree;

use crate::calls::signals::{self, SIGBUS, SIGILL, SIGKILL, SIGSEGV, SIGTRAP};
use crate::calls::{self, Stop, descriptors::Descriptors, time::Clocks};
use crate::cpu::{Context, Trap};
use crate::memory::{Fault, Space};
use crate::results::Results;

/// Classes of exceptions.
mod class {
    pub const WFI: u64 = 0x01;
    pub const SVC: u64 = 0x15;
    pub const INSTRUCTION_ABORT: u64 = 0x20;
    pub const PC_ALIGNMENT: u64 = 0x22;
    pub const DATA_ABORT: u64 = 0x24;
    pub const SP_ALIGNMENT: u64 = 0x26;
    pub const BRK: u64 = 0x3c;
}

pub struct Process {
    context: Context,
    pub space: Space,
    /// From where `brk` started to where it is.
    pub heap: core::ops::Range<u64>,
    pub tree: Tree<'static>,
    pub descriptors: Descriptors,
    pub signals: signals::Settings,
    pub clocks: Clocks,
    pub results: Results,
}

impl Process {
    pub fn new(
        &Cargo { manifest, tree, .. }: &Cargo<'static>,
        space: Space,
        results: Results,
    ) -> Self {
        Self {
            context: Context::new(manifest.entry, manifest.stack),
            space,
            heap: manifest.heap..manifest.heap,
            tree,
            descriptors: Descriptors::standard(),
            signals: signals::Settings::new(),
            clocks: Clocks::new(manifest.date),
            results,
        }
    }

    /// Runs it to its end.
    pub fn run(&mut self) -> Ending {
        loop {
            let trap = self.context.run();
            match self.serve(trap) {
                Ok(()) => {}
                Err(Stop::Exit(status)) => {
                    return Ending { status: status.into(), signal: 0, pc: 0 };
                }
                Err(Stop::Signal(signal)) => {
                    let signal = signal.into();
                    return Ending { status: 128 + signal, signal, pc: self.context.pc };
                }
            }
        }
    }

    fn serve(&mut self, trap: Trap) -> Result<(), Stop> {
        const IS_WRITE: u64 = 1 << 6;
        const IS_CACHE_MAINTENANCE: u64 = 1 << 8;
        match trap.syndrome >> 26 & 0x3f {
            class::SVC => {
                let [a, b, c, d, e, f, _, _, number, ..] = self.context.x;
                self.context.x[0] = calls::serve(self, number, [a, b, c, d, e, f])?;
            }
            class::WFI => self.context.pc += 4,
            class::INSTRUCTION_ABORT => self.supply(&trap, EXECUTE)?,
            class::DATA_ABORT => {
                let writes = trap.syndrome & (IS_WRITE | IS_CACHE_MAINTENANCE) == IS_WRITE;
                self.supply(&trap, if writes { WRITE } else { READ })?;
            }
            class::PC_ALIGNMENT | class::SP_ALIGNMENT => return Err(Stop::Signal(SIGBUS)),
            class::BRK => return Err(Stop::Signal(SIGTRAP)),
            _ => return Err(Stop::Signal(SIGILL)),
        }
        Ok(())
    }

    /// Gives the program the page of an abort, if that only lacked a frame.
    fn supply(&mut self, trap: &Trap, wanted: u64) -> Result<(), Stop> {
        Err(Stop::Signal(match trap.syndrome & 0x3f {
            // A translation fault, at any level.
            0x04..=0x07 => match self.space.page(trap.address, wanted) {
                Ok(_) => return Ok(()),
                Err(Fault::Denied) => SIGSEGV,
                Err(Fault::Exhausted) => SIGKILL,
            },
            0x00..=0x0f => SIGSEGV,
            _ => SIGBUS,
        }))
    }
}
