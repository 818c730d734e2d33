//! Which addresses the program has, and what it may do there.

use core::ops::Range;

use arrayvec::ArrayVec;
use redoubt_program::cargo::Region;

const MOST_REGIONS: usize = 1024;

/// Sorted and apart. Neighbours that touch differ in their protection.
#[derive(Default)]
pub struct Regions(ArrayVec<Region, MOST_REGIONS>);

impl Regions {
    pub fn protection_at(&self, address: u64) -> Option<u64> {
        self.overlapping(address..address.saturating_add(1)).first().map(|it| it.protection)
    }

    pub fn is_free(&self, range: Range<u64>) -> bool {
        self.overlapping(range).is_empty()
    }

    pub fn covers(&self, range: Range<u64>) -> bool {
        let follow = |reached, region: &Region| (region.start <= reached).then_some(region.end);
        let reached = self.overlapping(range.clone()).iter().try_fold(range.start, follow);
        reached.is_some_and(|reached| reached >= range.end)
    }

    /// The highest free range of this `size` that lies `within` these addresses.
    pub fn find_room(&self, size: u64, within: Range<u64>) -> Option<Range<u64>> {
        let mut end = within.end;
        for region in self.overlapping(within.clone()).iter().rev() {
            if end.saturating_sub(region.end) >= size {
                break;
            }
            end = region.start;
        }
        end.checked_sub(size).filter(|&start| start >= within.start).map(|start| start..end)
    }

    /// Gives `range` this `protection`, or with none takes it away. False if there are too many
    /// regions, and then nothing has changed.
    #[must_use]
    pub fn set(&mut self, Range { start, end }: Range<u64>, protection: Option<u64>) -> bool {
        // The neighbours that touch are replaced too, as they may merge with it.
        let old = self.indices(start.saturating_sub(1)..end + 1);
        let [first, last] = [<[_]>::first, <[_]>::last].map(|pick| pick(&self.0[old.clone()]));
        let pieces = [
            first.map(|&it| Region { end: it.end.min(start), ..it }),
            protection.map(|protection| Region { start, end, protection }),
            last.map(|&it| Region { start: it.start.max(end), ..it }),
        ];
        let mut new = ArrayVec::<Region, 3>::new();
        for piece in pieces.into_iter().flatten().filter(|piece| piece.start < piece.end) {
            match new.last_mut() {
                Some(before)
                    if (before.end, before.protection) == (piece.start, piece.protection) =>
                {
                    before.end = piece.end;
                }
                _ => new.push(piece),
            }
        }
        if self.0.len() - old.len() + new.len() > MOST_REGIONS {
            return false;
        }
        self.0.drain(old.clone());
        new.into_iter().rev().for_each(|region| self.0.insert(old.start, region));
        true
    }

    fn overlapping(&self, range: Range<u64>) -> &[Region] {
        &self.0[self.indices(range)]
    }

    fn indices(&self, range: Range<u64>) -> Range<usize> {
        let first = self.0.partition_point(|region| region.end <= range.start);
        first..first + self.0[first..].partition_point(|region| region.start < range.end)
    }
}
