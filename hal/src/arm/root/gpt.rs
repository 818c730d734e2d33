//! The granule protection table, which says which world may touch each granule.

use core::arch::asm;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::{ptr, slice};

use redoubt_abi::Pa;

use super::BootRam;
use crate::layout::{self, FLASH, GRANULE, MAX_RAM, POWER_GPIO, RAM_BASE};
use crate::layout::{ROOT_OF_TRUST, ROOT_RAM, Ram, UART};

/// A granule's entry: 4 bits that name the physical address space through which it is reached.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    NonSecure = 0b1001,
    Root = 0b1010,
    Realm = 0b1011,
    Anyone = 0b1111,
}

/// What one level 0 descriptor covers.
const REGION: u64 = 1 << 30;
/// What one word of a level 1 table covers.
const WORD_SPAN: u64 = 16 * GRANULE;
const LEVEL_1_SIZE: u64 = REGION / WORD_SPAN * 8;

/// The table covers 40 bits, which is all that `virt` uses.
const REGIONS: usize = 1 << 10;
const LEVEL_0: u64 = layout::GPT.start;
/// The level 1 tables follow one another, for every region up to the end of RAM.
const LEVEL_1: u64 = LEVEL_0 + LEVEL_1_SIZE;

const _: () = assert!(LEVEL_1 + (RAM_BASE + MAX_RAM) / REGION * LEVEL_1_SIZE <= layout::GPT.end);

/// The table.
pub struct Gpt {
    ram: Ram,
    words: &'static [AtomicU64],
}

impl Gpt {
    /// Gives the normal world all of RAM but the RMM's part.
    ///
    /// A reset clears neither RAM nor this table. So whatever the old table gives to the Realm
    /// world is wiped first: otherwise the host could read a realm by resetting the machine.
    pub fn build(ram: Ram, boot_ram: &mut BootRam) -> Self {
        assert!(ram.size <= MAX_RAM, "more than {} GiB of RAM", MAX_RAM >> 30);
        let regions = ram.range().end.div_ceil(REGION);
        let gpt = Self { ram, words: table(LEVEL_1, (regions * REGION / WORD_SPAN) as usize) };

        for base in ram.range().step_by(WORD_SPAN as usize) {
            let word = gpt.word(Pa(base)).load(Relaxed);
            if word != 0 && word != all(Owner::NonSecure) {
                granules(base..base + WORD_SPAN)
                    .filter(|&granule| word >> shift(granule) & 0xf == Owner::Realm as u64)
                    .for_each(|granule| boot_ram.wipe(granule));
            }
        }

        gpt.assign(0..RAM_BASE, Owner::Anyone);
        for range in [FLASH, UART, POWER_GPIO, ROOT_OF_TRUST, ROOT_RAM] {
            gpt.assign(range, Owner::Root);
        }
        gpt.assign(RAM_BASE..regions * REGION, Owner::NonSecure);
        gpt.assign(ram.rmm_memory(), Owner::Realm);

        const BLOCK: u64 = 0b0001;
        const TABLE: u64 = 0b0011;
        for (region, descriptor) in (0..).zip(table(LEVEL_0, REGIONS)) {
            let value = if region < regions {
                (LEVEL_1 + region * LEVEL_1_SIZE) | TABLE
            } else {
                (Owner::NonSecure as u64) << 4 | BLOCK
            };
            descriptor.store(value, Relaxed);
        }
        gpt
    }

    /// Makes this CPU check every access against the table.
    pub fn enforce(&self) {
        /// Checks on, 4 KiB granules, cached and shareable walks, 40 bits.
        const GPCCR: u64 = 1 << 16 | 0b11 << 12 | 1 << 10 | 1 << 8 | 0b010;
        // SAFETY: the table is complete, and lets EL3 reach all that it has mapped.
        unsafe {
            asm!("dsb sy", options(nostack));
            write_sysreg!(gptbr_el3, LEVEL_0 / GRANULE);
            write_sysreg!(gpccr_el3, GPCCR);
            asm!(".arch_extension rme", "isb", "tlbi paall", "dsb sy", "isb", options(nostack));
        }
    }

    /// Moves a granule of the normal world's RAM to the Realm world. False if it is none.
    #[inline]
    pub fn claim(&self, granule: Pa) -> bool {
        self.transfer(granule, Owner::NonSecure, Owner::Realm)
    }

    /// Moves a claimed granule back to the normal world. False if it is none.
    #[inline]
    pub fn release(&self, granule: Pa) -> bool {
        !self.ram.rmm_memory().contains(&granule.0)
            && self.transfer(granule, Owner::Realm, Owner::NonSecure)
    }

    #[inline]
    fn transfer(&self, granule: Pa, from: Owner, to: Owner) -> bool {
        if !granule.is_granule_aligned() || self.ram.granule_index(granule).is_none() {
            return false;
        }
        let shift = shift(granule);
        let change = |word: u64| {
            (word >> shift & 0xf == from as u64).then(|| word ^ (from as u64 ^ to as u64) << shift)
        };
        // SAFETY: a barrier changes no state. This one ends the old owner's writes, such as a wipe.
        unsafe { asm!("dsb sy", options(nostack)) }
        if self.word(granule).fetch_update(Relaxed, Relaxed, change).is_err() {
            return false;
        }
        // SAFETY: this only makes every CPU forget the old entry.
        unsafe {
            asm!(
                ".arch_extension rme",
                "dsb oshst",
                "tlbi rpalos, {}",
                "dsb osh",
                "isb",
                in(reg) granule.0 / GRANULE,
                options(nostack),
            );
        }
        true
    }

    #[inline]
    fn word(&self, granule: Pa) -> &AtomicU64 {
        &self.words[(granule.0 / WORD_SPAN) as usize]
    }

    /// Gives `range`, widened to whole words, to `owner`.
    fn assign(&self, range: Range<u64>, owner: Owner) {
        let words = (range.start / WORD_SPAN) as usize..range.end.div_ceil(WORD_SPAN) as usize;
        self.words[words].iter().for_each(|word| word.store(all(owner), Relaxed));
    }
}

fn table(address: u64, words: usize) -> &'static [AtomicU64] {
    // SAFETY: `layout::GPT` is mapped, holds every table, and is only ever used through atomics.
    unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address as usize), words) }
}

fn granules(range: Range<u64>) -> impl Iterator<Item = Pa> {
    range.step_by(GRANULE as usize).map(Pa)
}

const fn shift(granule: Pa) -> u64 {
    granule.0 / GRANULE % 16 * 4
}

const fn all(owner: Owner) -> u64 {
    owner as u64 * 0x1111_1111_1111_1111
}
