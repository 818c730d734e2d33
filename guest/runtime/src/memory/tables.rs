//! The program's translation tables, of three levels. They map only frames.

use core::arch::asm;
use core::ops::Range;

use redoubt_program::PAGE;
use redoubt_program::cargo::protection::{EXECUTE, WRITE};

use super::Frames;

const ACCESSED_AND_SHAREABLE: u64 = 0b111 << 8;
pub const BLOCK: u64 = 0b01 | ACCESSED_AND_SHAREABLE;
pub const DEVICE: u64 = 1 << 2;
pub const NOT_RUN_AT_EL1: u64 = 1 << 53;
/// With `AT_EL0` clear, this also keeps EL0 from running the page.
pub const NOT_FOR_EL0: u64 = 1 << 54;
const TABLE_OR_PAGE: u64 = 0b11;
const AT_EL0: u64 = 1 << 6;
const READ_ONLY: u64 = 1 << 7;
const FRAME: u64 = 0xff_ffff_f000;

/// How many bits of an address lie below its index in each of the two upper levels.
const UPPER_LEVELS: [u32; 2] = [30, 21];

pub struct Tables {
    pub frames: Frames,
    root: u64,
}

impl Tables {
    /// Empty tables, which take over the lower half at once.
    pub fn new(mut frames: Frames) -> Option<Self> {
        let root = frames.allocate()?;
        // SAFETY: the runtime has left the lower half for good.
        unsafe { asm!("dsb ish", "msr ttbr0_el1, {}", "isb", in(reg) root) };
        synchronize();
        Some(Self { frames, root })
    }

    /// The frame behind `address`. If there is none yet, it gets zeros with this `protection`.
    /// `None` if memory has run out.
    pub fn frame(&mut self, address: u64, protection: u64) -> Option<u64> {
        let mut table = self.root;
        for shift in UPPER_LEVELS {
            table = self.follow(table, address >> shift, TABLE_OR_PAGE)?;
        }
        self.follow(table, address / PAGE, attributes(protection))
    }

    fn follow(&mut self, table: u64, index: u64, attributes: u64) -> Option<u64> {
        let index = index as usize % 512;
        if self.frames.words(table)[index] == 0 {
            let frame = self.frames.allocate()?;
            barrier();
            self.frames.words(table)[index] = frame | attributes;
            barrier();
        }
        Some(self.frames.words(table)[index] & FRAME)
    }

    /// Gives the frames in `range` another `protection`.
    pub fn protect(&mut self, range: Range<u64>, protection: u64) {
        self.replace(range, |_, frame| frame | attributes(protection));
    }

    /// Frees the frames in `range`. Their tables stay.
    pub fn discard(&mut self, range: Range<u64>) {
        self.replace(range, |frames, frame| {
            frames.free(frame);
            0
        });
    }

    fn replace(&mut self, range: Range<u64>, entry_for: impl Fn(&mut Frames, u64) -> u64) {
        let mut address = range.start;
        'pages: while address < range.end {
            let mut table = self.root;
            for shift in UPPER_LEVELS {
                table = self.frames.words(table)[(address >> shift) as usize % 512] & FRAME;
                if table == 0 {
                    address = (address + 1).next_multiple_of(1 << shift);
                    continue 'pages;
                }
            }
            let index = (address / PAGE) as usize % 512;
            if let frame @ 1.. = self.frames.words(table)[index] & FRAME {
                self.frames.words(table)[index] = entry_for(&mut self.frames, frame);
            }
            address += PAGE;
        }
        synchronize();
    }
}

fn attributes(protection: u64) -> u64 {
    let unless = |allowed: bool, bit: u64| if allowed { 0 } else { bit };
    let access = unless(protection == 0, AT_EL0)
        | unless(protection & WRITE != 0, READ_ONLY)
        | unless(protection & EXECUTE != 0, NOT_FOR_EL0);
    TABLE_OR_PAGE | ACCESSED_AND_SHAREABLE | NOT_RUN_AT_EL1 | access
}

/// Orders the runtime's writes before the MMU's reads.
fn barrier() {
    // SAFETY: a barrier changes no state.
    unsafe { asm!("dsb ishst") };
}

/// Makes the CPU forget old translations and old instructions.
pub fn synchronize() {
    // SAFETY: it fetches them again.
    unsafe { asm!("dsb ish", "tlbi vmalle1", "ic iallu", "dsb ish", "isb") };
}
