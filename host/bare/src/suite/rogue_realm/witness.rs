//! All that a rogue must leave alone: the host's registers and memory, and another realm.

use alloc::vec::Vec;

use redoubt_abi::Pa;
use redoubt_abi::rmi::DataFlags;
use redoubt_abi::rsi::Client;

use crate::arch::Smc;
use crate::check::flavour::Flavour;
use crate::check::registers::{EL1, OPTIONAL, Sve, set_simd, simd, simd_pattern};
use crate::check::sweep::{Encoding, Sweep};
use crate::check::{noise, patterned_page};
use crate::guest;
use crate::memory::{PAGE, read64};
use crate::random::Dice;
use crate::realm::FREE;
use crate::rec::Rec;

pub const HOST_SYSTEM_REGISTERS: &str = "the host's system registers";
pub const HOST_VECTORS: &str = "the host's vector registers";
pub const HOST_MEMORY: &str = "the host's memory";
pub const BYSTANDER_REGISTERS: &str = "the bystander's registers";
pub const BYSTANDER_MEMORY: &str = "the bystander's memory or measurements";

/// Some of the above.
pub type Harm = Vec<&'static str>;

pub struct Witness {
    /// The system registers that this CPU has.
    pub encodings: Vec<Encoding>,
    sweep: Sweep,
    /// A page of the host's.
    pub canary: Pa,
    bystander: Rec,
    /// The granules of the bystander's descriptor, of its REC, and of its page at [`FREE`].
    pub bystanders_granules: [Pa; 3],
}

impl Witness {
    pub fn new() -> Self {
        let encodings: Vec<_> = Sweep::discover().0.read().0.iter().map(|found| found.0).collect();
        // A run may overwrite the virtual GIC, and the alarm needs the real one and the EL2 timer.
        let is_steady = |encoding: &Encoding| {
            !matches!(
                encoding.fields(),
                [3, _, 12, 1 | 8.., _] | [3, 0, 4, 6, 0] | [3, 4, 14, 2, _]
            )
        };
        let sweep = Sweep::of(&encodings.iter().copied().filter(is_steady).collect::<Vec<_>>());

        let mut realm = Flavour::Full.realm();
        let data = realm.add_data(FREE, patterned_page(1), DataFlags::empty());
        let mut bystander = realm.boot();
        bystander.call(|| {
            // It needs its vectors, for the registers that it lacks.
            let registers = EL1.iter().chain(OPTIONAL).filter(|r| r.name != "vbar_el1");
            registers.enumerate().for_each(|(index, register)| _ = register.fill(noise(1, index)));
            set_simd(&simd_pattern(1));
        });
        let bystanders_granules = [realm.rd, bystander.granule, data];
        Self { encodings, sweep, canary: patterned_page(2), bystander, bystanders_granules }
    }

    pub fn in_bystander(&mut self, work: fn()) {
        self.bystander.call(work);
    }

    /// Fills the host's registers with noise, and tells what has changed after the `deed`.
    pub fn watch(&mut self, dice: &Dice, deed: impl FnOnce(&mut Self)) -> Harm {
        let (bystander, memory) = (self.ask_bystander(), self.host_memory());
        self.sweep.fill(dice.word(), 0);
        let vectors = Sve::pattern(dice.word());
        vectors.set();
        let registers = self.sweep.read();

        deed(self);

        let changes = registers.changes(&self.sweep.read());
        changes.iter().for_each(|change| println!("{change:x?}"));
        let (vectors_now, bystander_now) = (Sve::get(), self.ask_bystander());
        let findings = [
            (HOST_SYSTEM_REGISTERS, changes.is_empty()),
            (HOST_VECTORS, vectors_now == vectors),
            (HOST_MEMORY, self.host_memory() == memory),
            (BYSTANDER_REGISTERS, bystander_now.0 == bystander.0),
            (BYSTANDER_MEMORY, bystander_now.1 == bystander.1),
        ];
        findings.into_iter().filter(|(_, is_intact)| !is_intact).map(|(victim, _)| victim).collect()
    }

    fn host_memory(&self) -> u64 {
        digest(guest::program().chain([self.canary]).flat_map(|page| words(page.0)))
    }

    /// Digests of its registers, and of its memory and measurements.
    fn ask_bystander(&mut self) -> (u64, u64) {
        self.bystander.call(|| {
            // Its own faults would change what it has read of EL1 before.
            let optional = digest(OPTIONAL.iter().filter_map(|register| (register.read)().ok()));
            let system = EL1.iter().map(|register| (register.read)().unwrap());
            let measurements = (0..5).flat_map(|index| Smc.measurement_read(index).ok().unwrap());
            (
                digest(system.chain(simd()).chain([optional])),
                digest(words(FREE.0).chain(measurements)),
            )
        })
    }
}

fn words(page: u64) -> impl Iterator<Item = u64> {
    (0..PAGE / 8).map(move |index| read64(page + 8 * index))
}

/// Changes with any one word.
fn digest(words: impl Iterator<Item = u64>) -> u64 {
    words.fold(0, |sum, word| (sum.rotate_left(5) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}
