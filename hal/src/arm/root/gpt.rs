//! The granule protection table, which says which world may touch each granule.

use core::arch::asm;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::{ptr, slice};

use redoubt_abi::Pa;
use redoubt_abi::el3::MAX_MOVE;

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

    /// Moves the normal world's granules from `base` up to the Realm world: `count` at most, and
    /// none beyond a multiple of [`MAX_MOVE`]. Returns how many.
    #[inline]
    pub fn claim(&self, base: Pa, count: u64) -> u64 {
        self.transfer(base, count, Owner::NonSecure, Owner::Realm)
    }

    /// Undoes [`claim`](Self::claim), within the same limits.
    #[inline]
    pub fn release(&self, base: Pa, count: u64) -> u64 {
        // The RMM's memory is whole blocks, so a range that starts outside it stays outside.
        if self.ram.rmm_memory().contains(&base.0) {
            return 0;
        }
        self.transfer(base, count, Owner::Realm, Owner::NonSecure)
    }

    #[inline]
    fn transfer(&self, base: Pa, count: u64, from: Owner, to: Owner) -> u64 {
        if !base.is_granule_aligned() || self.ram.granule_index(base).is_none() {
            return 0;
        }
        let limit = self.ram.range().end.min(base.align_down(MAX_MOVE).0 + MAX_MOVE);
        let count = count.min((limit - base.0) / GRANULE);

        // SAFETY: a barrier changes no state. This one ends the old owner's writes, such as a wipe.
        unsafe { asm!("dsb sy", options(nostack)) }
        let mut moved = 0;
        while moved < count {
            match self.transfer_in_word(base + moved * GRANULE, count - moved, from, to) {
                0 => break,
                more => moved += more,
            }
        }
        if moved != 0 {
            invalidate(base, base + (moved - 1) * GRANULE);
        }
        moved
    }

    /// Changes the entries from that of `first` on, while they are `from` and in the same word.
    #[inline]
    fn transfer_in_word(&self, first: Pa, most: u64, from: Owner, to: Owner) -> u64 {
        let shift = shift(first);
        let mut count = 0;
        let _ = self.word(first).fetch_update(Relaxed, Relaxed, |word| {
            // No owner is 0, so the zeros that the shift brings in end the run.
            count = most.min(u64::from((word >> shift ^ all(from)).trailing_zeros() / 4));
            let entries = u64::MAX.checked_shr(64 - 4 * count as u32)? << shift;
            Some(word & !entries | all(to) & entries)
        });
        count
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

/// Makes every CPU forget the entries from `first` to `last`, which share a block of [`MAX_MOVE`].
#[inline]
fn invalidate(first: Pa, last: Pa) {
    const { assert!(MAX_MOVE == 0x20_0000) };
    // The smallest aligned range that the instruction has, and its code.
    let (size, code) = match first.0 ^ last.0 {
        0 => (GRANULE, 0b0000),
        1..0x1_0000 => (0x1_0000, 0b0010),
        _ => (MAX_MOVE, 0b0011),
    };
    // SAFETY: forgetting an entry is always sound.
    unsafe {
        asm!(
            ".arch_extension rme",
            "dsb oshst",
            "tlbi rpalos, {}",
            "dsb osh",
            "isb",
            in(reg) (code << 44) | (first.align_down(size).0 / GRANULE),
            options(nostack),
        );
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
