//! The pages of RAM above the runtime.

use core::ops::Range;
use core::{ptr, slice};

use redoubt_program::PAGE;
use zerocopy::IntoBytes;

use super::{RAM, RAM_BASE};

unsafe extern "C" {
    static image_end: u8;
}

/// Owns those pages. A frame is the address of one in the realm.
pub struct Frames {
    /// All that can be handed out.
    all: Range<u64>,
    /// The first that never was. The host backs a page only when it is first used.
    fresh: u64,
    /// The last that came back, or 0. Each starts with the address of the one before.
    freed: u64,
}

impl Frames {
    /// # Safety
    ///
    /// The realm must have this much RAM, and there must be no other `Frames`.
    pub unsafe fn new(ram_size: u64) -> Self {
        let start = (&raw const image_end) as u64 - RAM;
        Self { all: start..RAM_BASE + ram_size, fresh: start, freed: 0 }
    }

    /// How many bytes they hold in all.
    pub fn capacity(&self) -> u64 {
        self.all.end - self.all.start
    }

    /// Gives the first `pages` away for good, before any frame is in use.
    pub fn set_aside(&mut self, pages: u64) -> Option<&'static mut [u8]> {
        assert!(self.fresh == self.all.start);
        let size = pages.checked_mul(PAGE).filter(|&size| size <= self.capacity())?;
        let start = ptr::with_exposed_provenance_mut((RAM + self.all.start) as usize);
        self.all.start += size;
        self.fresh = self.all.start;
        // SAFETY: this is RAM, and `words` no longer reaches it.
        Some(unsafe { slice::from_raw_parts_mut(start, size as usize) })
    }

    /// A frame of zeros.
    pub fn allocate(&mut self) -> Option<u64> {
        let frame = if self.freed != 0 { self.freed } else { self.fresh };
        if frame == self.freed {
            self.freed = self.words(frame)[0];
        } else if frame < self.all.end {
            self.fresh += PAGE;
        } else {
            return None;
        }
        self.words(frame).fill(0);
        Some(frame)
    }

    pub fn free(&mut self, frame: u64) {
        self.words(frame)[0] = self.freed;
        self.freed = frame;
    }

    pub fn words(&mut self, frame: u64) -> &mut [u64; 512] {
        assert!(self.all.contains(&frame) && frame.is_multiple_of(PAGE));
        // SAFETY: it is one of ours, and the borrow of `self` lets nothing else reach it.
        unsafe { &mut *ptr::with_exposed_provenance_mut((RAM + frame) as usize) }
    }

    pub fn bytes(&mut self, frame: u64) -> &mut [u8] {
        self.words(frame).as_mut_bytes()
    }
}
