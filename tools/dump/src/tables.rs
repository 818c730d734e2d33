//! The virtual addresses that a realm's own translation tables give its memory.

use anyhow::{Result, ensure};
use redoubt_abi::GRANULE_SIZE;

use crate::cpu::Cpu;

/// Tables that point at each other map the same pages without end.
const MOST_ENTRIES: u64 = 1 << 26;
const PAGE: u64 = GRANULE_SIZE as u64;
const ADDRESS: u64 = (1 << 48) - 1;

/// Virtual addresses from `start` on, which lead to the realm's from `ipa` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mapping {
    pub start: u64,
    pub ipa: u64,
    pub size: u64,
}

/// Gives the page at an address, or `None` if it is not the realm's private RAM.
pub(crate) type ReadPage<'a> = &'a mut dyn FnMut(u64) -> Result<Option<[u8; GRANULE_SIZE]>>;

/// Tells `found` what each half of `cpu`'s address space maps, in ascending order.
pub(crate) fn walk(
    cpu: &Cpu,
    read: ReadPage,
    found: &mut dyn FnMut(Mapping) -> Result<()>,
) -> Result<()> {
    let mut walk = Walk { read, found, granule_bits: 0, entries_left: MOST_ENTRIES };
    for (half, ttbr) in cpu.ttbr.into_iter().enumerate() {
        let controls = cpu.tcr >> (16 * half);
        let is_disabled = controls & 1 << 7 != 0;
        // The two halves encode the size of their granule differently.
        walk.granule_bits = [[12, 16, 14, 12], [12, 14, 12, 16]][half][controls as usize >> 14 & 3];
        let bits = (64 - (controls & 0x3f) as u32).clamp(walk.granule_bits + 1, 52);
        let start = if half == 0 { 0 } else { u64::MAX << bits };
        if !is_disabled {
            walk.table(ttbr & ADDRESS & !0xf, start, bits)?;
        }
    }
    Ok(())
}

struct Walk<'a, 'b> {
    read: ReadPage<'a>,
    found: &'b mut dyn FnMut(Mapping) -> Result<()>,
    granule_bits: u32,
    entries_left: u64,
}

impl Walk<'_, '_> {
    /// Visits the table at `ipa`, which maps `1 << bits` bytes from `start` on.
    fn table(&mut self, ipa: u64, start: u64, bits: u32) -> Result<()> {
        let stride = self.granule_bits - 3;
        let entry_bits = bits - 1 - (bits - 1 - self.granule_bits) % stride;
        let count = 1 << (bits - entry_bits);
        ensure!(self.entries_left >= count, "its page tables have over {MOST_ENTRIES} entries");
        self.entries_left -= count;

        let mut page = None;
        for index in 0..count {
            let place = ipa + 8 * index;
            if index == 0 || place.is_multiple_of(PAGE) {
                page = (self.read)(place & !(PAGE - 1))?;
            }
            let Some(page) = &page else { continue };
            let entry = u64::from_le_bytes(page.as_chunks().0[(place % PAGE / 8) as usize]);
            self.entry(entry, start + (index << entry_bits), entry_bits)?;
        }
        Ok(())
    }

    fn entry(&mut self, entry: u64, start: u64, bits: u32) -> Result<()> {
        let address = |alignment: u32| (entry & ADDRESS) >> alignment << alignment;
        match (entry & 0b11, bits == self.granule_bits) {
            (0b11, false) => self.table(address(self.granule_bits), start, bits),
            (0b11, true) | (0b01, false) => {
                (self.found)(Mapping { start, ipa: address(bits), size: 1 << bits })
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    const TABLE: u64 = 0b11;
    const BLOCK: u64 = 0b01;
    const LOWER_DISABLED: u64 = 1 << 7;
    const UPPER_DISABLED: u64 = 1 << 23;

    /// Walks from 0x1_0000, through a memory whose words are `word` of their addresses.
    fn mappings(tcr: u64, word: impl Fn(u64) -> u64) -> Result<Vec<(u64, u64, u64)>> {
        let mut cpu = Cpu::new_zeroed();
        (cpu.tcr, cpu.ttbr) = (tcr, [0xab << 48 | 0x1_0001; 2]);
        let mut read = |ipa: u64| {
            let words: [u64; 512] = std::array::from_fn(|index| word(ipa + 8 * index as u64));
            Ok(Some(zerocopy::transmute!(words)))
        };
        let mut all = Vec::new();
        let mut found = |Mapping { start, ipa, size }| {
            all.push((start, ipa, size));
            ensure!(all.len() < 1000, "enough");
            Ok(())
        };
        walk(&cpu, &mut read, &mut found).map(|()| all)
    }

    #[test]
    fn pages_and_blocks_of_the_upper_half_are_found() {
        let word = |address| match address {
            0x1_0ff8 => 0x2_0000 | TABLE,
            0x2_0008 => 0x3_0000 | TABLE,
            0x3_0000 => 1 << 54 | 0x8020_0700 | BLOCK,
            0x3_0008 => 0x4_0000 | TABLE,
            0x4_0010 => 0x8000_5000 | TABLE,
            0x4_0018 => 0x8000_6000 | BLOCK,
            _ => 0,
        };
        assert_eq!(
            mappings(2 << 30 | 16 << 16 | LOWER_DISABLED, word).unwrap(),
            [
                (0xffff_ff80_4000_0000, 0x8020_0000, 2 << 20),
                (0xffff_ff80_4020_2000, 0x8000_5000, 4096)
            ]
        );
    }

    #[test]
    fn a_table_of_large_granules_spans_several_pages() {
        let word = |address| match address {
            0x1_0008 => 0x2_0000 | TABLE,
            0x2_8000 => 0x8001_0000 | TABLE,
            _ => 0,
        };
        assert_eq!(
            mappings(UPPER_DISABLED | 1 << 14 | 28, word).unwrap(),
            [(0x3000_0000, 0x8001_0000, 64 << 10)]
        );
    }

    #[test]
    fn no_setting_makes_the_walk_panic_or_go_on_forever() {
        for tcr in (0..64).flat_map(|size| (0..4).map(move |granule| granule << 14 | size)) {
            let result = mappings(tcr << 16 | LOWER_DISABLED, |_| u64::MAX);
            assert!(result.is_err() || tcr & 0x3f > 38, "{tcr:#x}");
        }
    }
}
