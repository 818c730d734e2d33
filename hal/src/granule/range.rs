//! Locks on consecutive granules, which change state and address space together.

use core::sync::atomic::{AtomicU8, Ordering};

use redoubt_abi::Pa;
use redoubt_abi::ultra::MAX_RANGE;

use super::{GranuleError, acquire};
use crate::Cpu;

/// Up to [`MAX_RANGE`] locked granules, one after another and all in one state.
pub struct RangeLock<'a> {
    cpu: &'a Cpu,
    words: &'a [AtomicU8],
    base: Pa,
    /// The state in which they will be unlocked.
    state: u8,
}

impl Cpu {
    /// Locks the granule at `base` as [`lock`](Self::lock) does. Then locks those after it that
    /// are in `state` too, in order and up to `count` in all.
    #[inline]
    pub fn lock_range(
        &self,
        base: Pa,
        count: u64,
        state: u8,
    ) -> Result<RangeLock<'_>, GranuleError> {
        let words = self.words_from(base)?;
        acquire(&words[0], state)?;
        let wanted = words.iter().take(count.min(MAX_RANGE) as usize).skip(1);
        let more = wanted.take_while(|word| acquire(word, state).is_ok()).count();
        Ok(RangeLock { cpu: self, words: &words[..=more], base, state })
    }
}

impl RangeLock<'_> {
    /// The first granule's address.
    #[inline]
    pub fn base(&self) -> Pa {
        self.base
    }

    /// How many granules it has.
    #[inline]
    pub fn count(&self) -> u64 {
        self.words.len() as u64
    }

    /// Unlocks all but the first `count`, as they were.
    #[inline]
    pub fn truncate(&mut self, count: u64) {
        let (kept, rest) = self.words.split_at(count as usize);
        drop(Self { words: rest, ..*self });
        self.words = kept;
    }

    /// Fills the granules with zeros. They must be in the Realm physical address space.
    #[inline(always)]
    pub fn wipe(&mut self) {
        self.cpu.wipe_range(self);
    }

    /// Unlocks the granules in another state.
    #[inline]
    pub fn unlock_as(mut self, state: u8) {
        self.state = state;
    }
}

impl Drop for RangeLock<'_> {
    #[inline]
    fn drop(&mut self) {
        self.words.iter().for_each(|word| word.store(self.state, Ordering::Release));
    }
}
