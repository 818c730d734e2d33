//! Which level of the memory has an address. That is the same for every design.

const LINE: u64 = 128;

/// Where an access finds its line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    L1,
    L2,
    Memory,
}

/// An access, and the place of its line in L1 afterwards.
#[derive(Clone, Copy)]
pub struct Access {
    pub address: u64,
    pub level: Level,
    pub slot: usize,
}

/// Set-associative. The line that was used longest ago goes first.
struct Cache {
    ways: usize,
    /// Each slot's line, and when it was used.
    slots: Vec<(u64, u64)>,
    clock: u64,
}

impl Cache {
    fn new(bytes: u64, ways: usize) -> Self {
        Self { ways, slots: vec![(u64::MAX, 0); (bytes / LINE) as usize], clock: 0 }
    }

    /// The line's slot, and whether it was there already.
    fn fetch(&mut self, address: u64) -> (usize, bool) {
        let line = address / LINE;
        let first = line as usize % (self.slots.len() / self.ways) * self.ways;
        let set = first..first + self.ways;
        let found = set.clone().find(|&slot| self.slots[slot].0 == line);
        let slot = found.or_else(|| set.min_by_key(|&slot| self.slots[slot].1)).unwrap_or(first);
        self.clock += 1;
        self.slots[slot] = (line, self.clock);
        (slot, found.is_some())
    }
}

/// The sizes are the paper's.
pub struct Caches {
    instructions: Cache,
    data: Cache,
    l2: Cache,
}

impl Caches {
    /// How many lines the data cache has.
    pub const DATA_SLOTS: usize = (32 << 10) / LINE as usize;

    pub fn new() -> Self {
        Self {
            instructions: Cache::new(48 << 10, 6),
            data: Cache::new(Self::DATA_SLOTS as u64 * LINE, 8),
            l2: Cache::new(1 << 20, 8),
        }
    }

    pub fn fetch_instruction(&mut self, address: u64) -> Level {
        access(&mut self.instructions, &mut self.l2, address).level
    }

    /// A store fetches its line as a load does.
    pub fn fetch_data(&mut self, address: u64) -> Access {
        access(&mut self.data, &mut self.l2, address)
    }
}

fn access(l1: &mut Cache, l2: &mut Cache, address: u64) -> Access {
    let (slot, is_hit) = l1.fetch(address);
    let level = match () {
        () if is_hit => Level::L1,
        () if l2.fetch(address).1 => Level::L2,
        () => Level::Memory,
    };
    Access { address, level, slot }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_pass_comes_from_the_smallest_level_that_holds_it() {
        for (bytes, level) in
            [(32 << 10, Level::L1), (1 << 20, Level::L2), (2 << 20, Level::Memory)]
        {
            let mut caches = Caches::new();
            let mut pass = |level| {
                (0..bytes).step_by(LINE as usize).all(|at| caches.fetch_data(at).level == level)
            };
            assert!(pass(Level::Memory) && pass(level), "{bytes}");
        }
    }

    #[test]
    fn code_and_data_share_only_l2() {
        let mut caches = Caches::new();
        assert_eq!([0, 4].map(|at| caches.fetch_instruction(at)), [Level::Memory, Level::L1]);
        assert_eq!(caches.fetch_data(8).level, Level::L2);
    }
}
