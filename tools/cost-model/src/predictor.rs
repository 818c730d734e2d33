//! Guesses where branches go. That is the same for every design.

const ENTRIES: usize = 1 << 14;

/// Counters of two bits by address and history (gshare), and each branch's last target.
pub struct Predictor {
    history: usize,
    counters: Vec<u8>,
    targets: Vec<u64>,
}

impl Predictor {
    pub fn new() -> Self {
        Self { history: 0, counters: vec![1; ENTRIES], targets: vec![0; ENTRIES] }
    }

    /// Learns that the branch at `address` went to `next`, and tells whether it had guessed that.
    pub fn foresaw(&mut self, address: u64, next: u64) -> bool {
        let (index, is_taken) = (address as usize / 4, next != address.wrapping_add(4));
        let counter = &mut self.counters[(index ^ self.history) % ENTRIES];
        let target = &mut self.targets[index % ENTRIES];
        let was_right = if *counter >= 2 { *target == next } else { !is_taken };

        *counter = if is_taken { (*counter + 1).min(3) } else { counter.saturating_sub(1) };
        if is_taken {
            *target = next;
        }
        self.history = (self.history << 1 | usize::from(is_taken)) % ENTRIES;
        was_right
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_learns_a_pattern_of_directions_but_not_targets_that_alternate() {
        let misses = |nexts: &[u64]| {
            let mut predictor = Predictor::new();
            let guesses = nexts.iter().cycle().map(|&next| predictor.foresaw(0x100, next));
            guesses.take(200).enumerate().filter(|&(at, right)| at >= 100 && !right).count()
        };
        assert_eq!([misses(&[0x80, 0x80, 0x104]), misses(&[0x80, 0x90])], [0, 100]);
    }
}
