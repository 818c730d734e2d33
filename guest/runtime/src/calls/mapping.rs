//! Calls that change the address space.

use core::ops::Range;

use redoubt_program::PAGE;
use redoubt_program::cargo::protection::{EXECUTE, READ, WRITE};
use redoubt_program::cargo::{ADDRESSES, STACK};

use super::{Answer, Errno};
use crate::process::Process;

/// Where `mmap` chooses. The gap catches a stack that overflows.
const ROOM: Range<u64> = ADDRESSES.start..STACK.start - (1 << 20);

const SHARED: u64 = 0x1;
const FIXED: u64 = 0x10;
const ANONYMOUS: u64 = 0x20;
const NO_RESERVE: u64 = 0x4000;
const FIXED_NO_REPLACE: u64 = 0x10_0000;

/// The pages of `size` bytes from `start`.
fn pages(start: u64, size: u64) -> Result<Range<u64>, Errno> {
    Errno::INVAL.when(!start.is_multiple_of(PAGE))?;
    let end = size.checked_next_multiple_of(PAGE).and_then(|size| start.checked_add(size));
    Ok(start..end.filter(|&end| end <= ADDRESSES.end).ok_or(Errno::NOMEM)?)
}

fn protection(bits: u64) -> Result<u64, Errno> {
    let bits = u64::from(bits as u32);
    Errno::INVAL.when(bits & !(READ | WRITE | EXECUTE) != 0).map(|()| bits)
}

impl Process {
    /// As in Linux, a failure returns the old end.
    pub(super) fn brk(&mut self, end: u64) -> u64 {
        if self.resize_heap(end).is_ok() {
            self.heap.end = end;
        }
        self.heap.end
    }

    fn resize_heap(&mut self, end: u64) -> Result<(), Errno> {
        Errno::NOMEM.when(end.wrapping_sub(self.heap.start) > self.space.capacity())?;
        let (old, new) = (pages(0, self.heap.end)?.end, pages(0, end)?.end);
        if new <= old {
            return Ok(self.space.map(new..old, None)?);
        }
        Errno::NOMEM.when(!self.space.regions.is_free(old..new))?;
        Ok(self.space.map(old..new, Some(READ | WRITE))?)
    }

    pub(super) fn mmap(
        &mut self,
        address: u64,
        size: u64,
        bits: u64,
        flags: u64,
        file: u64,
        offset: u64,
    ) -> Answer {
        let protection = protection(bits)?;
        Errno::INVAL.when(size == 0 || !offset.is_multiple_of(PAGE))?;
        let size = pages(0, size)?.end;
        let is_written = protection & WRITE != 0;
        // As Linux does, refuse only what could never fit.
        Errno::NOMEM.when(is_written && flags & NO_RESERVE == 0 && size > self.space.capacity())?;
        let mut content: &[u8] = &[];
        if flags & ANONYMOUS == 0 {
            self.descriptors.get(file)?;
            Errno::ACCES.when(is_written && flags & SHARED != 0)?;
            content = self.content(file, offset, size).or(Err(Errno::NODEV))?;
        }

        let range = match flags & (FIXED | FIXED_NO_REPLACE) {
            0 => self.space.regions.find_room(size, ROOM).ok_or(Errno::NOMEM)?,
            _ => pages(address, size)?,
        };
        let is_taken = !self.space.regions.is_free(range.clone());
        Errno::EXIST.when(is_taken && flags & FIXED_NO_REPLACE != 0)?;
        self.space.map(range.clone(), Some(protection)).or(Err(Errno::NOMEM))?;
        if self.space.fill(range.start, content).is_err() {
            return self.munmap(range.start, size).and(Err(Errno::NOMEM));
        }
        self.space.synchronize();
        Ok(range.start)
    }

    pub(super) fn munmap(&mut self, address: u64, size: u64) -> Answer {
        let range = pages(address, size).ok().filter(|_| size != 0).ok_or(Errno::INVAL)?;
        let start = range.start.max(ADDRESSES.start);
        self.space.map(start..range.end, None).or(Err(Errno::NOMEM)).map(|()| 0)
    }

    pub(super) fn mprotect(&mut self, address: u64, size: u64, bits: u64) -> Answer {
        self.space.protect(pages(address, size)?, protection(bits)?).or(Err(Errno::NOMEM))?;
        Ok(0)
    }

    /// Only `MADV_DONTNEED` has an effect that a program can see.
    pub(super) fn madvise(&mut self, address: u64, size: u64, advice: u64) -> Answer {
        const DONT_NEED: u32 = 4;
        let range = pages(address, size)?;
        if advice as u32 == DONT_NEED {
            self.space.discard(range).or(Err(Errno::NOMEM))?;
        }
        Ok(0)
    }
}
