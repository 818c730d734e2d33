//! Locks on consecutive granules, which change state and address space together.

use core::sync::atomic::Ordering;

use redoubt_abi::Pa;
use redoubt_abi::measurement::{HashAlgorithm, Hasher};
use redoubt_abi::ultra::MAX_RANGE;
use zerocopy::IntoBytes;

use super::{AtomicU8, GranuleError, Lock, acquire};
use crate::Cpu;
use crate::engine::Key;
use crate::layout::GRANULE;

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

impl<'a> RangeLock<'a> {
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
        self.wipe_for(Key::MONITOR);
    }

    /// The same, and on a machine with an engine they have `key` from now on.
    #[inline(always)]
    pub fn wipe_for(&mut self, key: Key) {
        match self.cpu.engine() {
            Some(engine) => engine.clear(self.base, self.count(), key),
            None => self.cpu.wipe_range(self),
        }
    }

    /// On a machine with an engine, the granules have `key` from now on. They keep their content.
    #[inline]
    pub fn select_key(&mut self, key: Key) {
        if let Some(engine) = self.cpu.engine() {
            engine.select(self.base, self.count(), key);
        }
    }

    /// Takes a realm's key from the granules, which lose their content if they had one.
    #[inline]
    pub fn drop_key(&mut self) {
        if let Some(engine) = self.cpu.engine() {
            engine.clear(self.base, self.count(), Key::MONITOR);
        }
    }

    /// Hands over the lock of the first granule.
    ///
    /// # Panics
    ///
    /// If there is none.
    pub fn take_first(&mut self) -> Lock<'a> {
        let (word, rest) = self.words.split_first().expect("a granule is left");
        let first = Lock { cpu: self.cpu, word, pa: self.base };
        (self.words, self.base) = (rest, self.base + GRANULE);
        first
    }

    /// Writes `head` over the granules' start, wipes all but their first `size` bytes, and returns
    /// the SHA-256 of those. They must be in the Realm physical address space, and in no realm's use.
    pub fn measure(&mut self, head: &[u8], size: usize) -> [u8; 32] {
        let hasher = self.cpu.hasher(HashAlgorithm::Sha256);
        let work = |bytes: &mut [u8]| {
            bytes[..head.len()].copy_from_slice(head);
            bytes[size..].fill(0);
            hasher.hash(&bytes[..size], &[])
        };
        // SAFETY: `work` uses no other range.
        let padded = unsafe { self.cpu.with_content(self, work) };
        *padded.as_bytes().first_chunk().expect("a measurement has room for any digest")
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
