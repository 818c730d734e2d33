//! Root's best attempt on a guest's secret: reading all the machine's RAM by physical address.

mod mapping;
mod needle;

use std::fmt;
use std::fs::{self, File};
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use self::mapping::{Mapping, PAGE_SIZE};
use self::needle::Needle;

/// How much is searched before the pages behind are let go.
const STEP: usize = 16 << 20;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    matches: usize,
    pages_read: usize,
    pages_refused: usize,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "matches: {}", self.matches)?;
        writeln!(f, "pages read: {}", self.pages_read)?;
        write!(f, "pages refused: {}", self.pages_refused)
    }
}

/// Searches all System RAM for the bytes that `hex` spells.
pub fn search_ram(hex: &str) -> Result<Report> {
    let needle = Needle::from_hex(hex)?;
    let ranges = system_ram(&fs::read_to_string("/proc/iomem").context("cannot read /proc/iomem")?);
    ensure!(!ranges.is_empty(), "/proc/iomem shows no System RAM");
    search(&File::open("/dev/mem").context("cannot open /dev/mem")?, &ranges, &needle)
}

fn search(memory: &File, ranges: &[Range<usize>], needle: &Needle) -> Result<Report> {
    let mut report = Report::default();
    for range in ranges {
        let mapping =
            Mapping::new(memory, range).with_context(|| format!("cannot map {range:#x?}"))?;
        for start in (0..range.len()).step_by(STEP) {
            report.matches += needle.count(&mapping, start..range.len().min(start + STEP));
            // The next step looks back into this one, but no further.
            if let Some(previous) = start.checked_sub(STEP) {
                mapping.forget(previous..start)?;
            }
        }
        report.pages_refused += mapping.refused_pages();
        report.pages_read += range.len() / PAGE_SIZE - mapping.refused_pages();
    }
    Ok(report)
}

/// The whole pages of each range that `/proc/iomem` calls System RAM.
fn system_ram(iomem: &str) -> Vec<Range<usize>> {
    let parse = |line: &str| {
        let (first, last) = line.strip_suffix(" : System RAM")?.split_once('-')?;
        let start = usize::from_str_radix(first, 16).ok()?.checked_next_multiple_of(PAGE_SIZE)?;
        let end = usize::from_str_radix(last, 16).ok()?.checked_add(1)? / PAGE_SIZE * PAGE_SIZE;
        (start < end).then_some(start..end)
    };
    iomem.lines().filter_map(parse).collect()
}

#[cfg(test)]
mod tests;
