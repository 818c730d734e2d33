//! All that a dump says, but for the content of its pages.
//!
//! Anyone can encrypt to an owner, so none of it is taken to be a monitor's word.

use anyhow::{Context, Result, ensure};
use redoubt_abi::GRANULE_SIZE;
use redoubt_abi::movable::transfer::{Held, Label, Shape};
use redoubt_abi::rmi::RealmFlags;
use zerocopy::FromBytes;

use crate::{cpu::Cpu, ram::Ram};

const MOST_CPUS: usize = 1024;
const MOST_RAM: u64 = 256 << 30;
const ADDRESSES: u64 = 1 << 52;

/// The monitor's map, with entries that need not be valid.
#[derive(FromBytes)]
#[repr(C)]
struct Map {
    level: i64,
    count: u64,
    entries: [u8; 512],
}

#[derive(Default)]
pub(crate) struct Survey {
    pub cpus: Vec<Cpu>,
    pub ram: Ram,
    /// The RAM that the stream has pages for. The rest is zeros.
    pub used: Ram,
    mapped: u64,
}

impl Survey {
    /// Takes the next record of a realm of this `shape`.
    pub fn take(&mut self, shape: &Shape, label: Label, record: &[u8]) -> Result<()> {
        match label {
            Label::Header | Label::Page(_) => Ok(()),
            Label::Rec(part) => self.take_rec(shape, part, record),
            Label::Map(base) => self.take_map(base, record),
            Label::Closing => {
                ensure!(!self.cpus.is_empty(), "it has no CPU");
                Ok(())
            }
        }
    }

    fn take_rec(&mut self, shape: &Shape, part: u64, record: &[u8]) -> Result<()> {
        let parts = if shape.flags.contains(RealmFlags::SVE) { 3 } else { 1 };
        if let Some(half) = ((part % parts) as usize).checked_sub(1) {
            let cpu = self.cpus.last_mut().context("its CPUs are out of order")?;
            cpu.take_vectors(half, record, 16 * (usize::from(shape.sve_vl) + 1));
            return Ok(());
        }
        ensure!(self.cpus.len() < MOST_CPUS, "it has over {MOST_CPUS} CPUs");
        self.cpus.push(prefix(record)?);
        Ok(())
    }

    fn take_map(&mut self, base: u64, record: &[u8]) -> Result<()> {
        let Map { level, count, entries } = prefix(record)?;
        let is_next = base == self.mapped && base < ADDRESSES;
        let entries =
            entries.get(..count as usize).filter(|_| is_next && (-1..=3).contains(&level));
        for &held in entries.context("its map of memory is malformed")? {
            let span = self.mapped..self.mapped + ((GRANULE_SIZE as u64) << (9 * (3 - level)));
            self.mapped = span.end;
            if held == Held::Page as u8 {
                self.used.push(span.clone());
            }
            if held == Held::Page as u8 || held == Held::Zeros as u8 {
                self.ram.push(span);
            }
        }
        ensure!(self.ram.size() <= MOST_RAM, "it has over {} GiB of RAM", MOST_RAM >> 30);
        Ok(())
    }
}

fn prefix<T: FromBytes>(record: &[u8]) -> Result<T> {
    Ok(T::read_from_prefix(record).ok().context("a record is too short")?.0)
}

#[cfg(test)]
mod tests {
    use zerocopy::{FromZeros, IntoBytes};

    use super::*;

    fn take_map(survey: &mut Survey, base: u64, level: i64, count: u64, held: Held) -> Result<()> {
        let record = [level.as_bytes(), count.as_bytes(), &[held as u8; 4080]].concat();
        survey.take(&Shape::new_zeroed(), Label::Map(base), &record)
    }

    #[test]
    fn only_used_and_unused_ram_count() {
        let mut survey = Survey::default();
        take_map(&mut survey, 0, 1, 2, Held::Empty).unwrap();
        take_map(&mut survey, 2 << 30, 3, 512, Held::Page).unwrap();
        take_map(&mut survey, 0x8020_0000, 2, 3, Held::Zeros).unwrap();
        take_map(&mut survey, 0x8080_0000, 3, 1, Held::Destroyed).unwrap();
        assert_eq!((survey.ram.size(), survey.used.size()), (8 << 20, 2 << 20));
    }

    #[test]
    fn a_forged_map_is_refused() {
        for (base, level, count) in
            [(4096, 3, 1), (0, 4, 1), (0, i64::MIN, 1), (0, 3, 513), (0, -1, 512)]
        {
            assert!(take_map(&mut Survey::default(), base, level, count, Held::Zeros).is_err());
        }
    }
}
