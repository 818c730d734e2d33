//! Which of a realm's addresses hold RAM, and where that lies when it is packed together.

use std::ops::Range;

/// Ascending runs of RAM that do not touch.
#[derive(Default)]
pub(crate) struct Ram(Vec<Run>);

struct Run {
    addresses: Range<u64>,
    /// How much RAM comes before it.
    offset: u64,
}

impl Ram {
    /// Adds addresses above all so far.
    pub fn push(&mut self, addresses: Range<u64>) {
        let offset = self.size();
        match self.0.last_mut() {
            Some(last) if last.addresses.end == addresses.start => {
                last.addresses.end = addresses.end;
            }
            _ => self.0.push(Run { addresses, offset }),
        }
    }

    pub fn size(&self) -> u64 {
        self.0.last().map_or(0, |run| run.offset + (run.addresses.end - run.addresses.start))
    }

    /// The offset of the byte at `ipa`, if that is RAM.
    pub fn offset_of(&self, ipa: u64) -> Option<u64> {
        self.within(ipa..ipa.checked_add(1)?).next().map(|(_, offset)| offset)
    }

    /// The parts of `wanted` that are RAM, each with its offset.
    pub fn within(&self, wanted: Range<u64>) -> impl Iterator<Item = (Range<u64>, u64)> {
        let first = self.0.partition_point(|run| run.addresses.end <= wanted.start);
        let runs = self.0[first..].iter().take_while(move |run| run.addresses.start < wanted.end);
        runs.map(move |Run { addresses, offset }| {
            let part = addresses.start.max(wanted.start)..addresses.end.min(wanted.end);
            let offset = offset + (part.start - addresses.start);
            (part, offset)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_cut_at_the_holes() {
        let mut ram = Ram::default();
        [10..20, 20..30, 40..50, 60..70].into_iter().for_each(|run| ram.push(run));
        assert_eq!(ram.size(), 40);
        assert_eq!(ram.within(15..45).collect::<Vec<_>>(), [(15..30, 5), (40..45, 20)]);
        assert_eq!(ram.within(30..40).count(), 0);
    }
}
