//! The program's address space. A page gets its frame when it is first used.

use core::ops::Range;

use redoubt_program::PAGE;
use redoubt_program::cargo::ADDRESSES;
use redoubt_program::cargo::protection::{READ, WRITE};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Frames;
use super::regions::Regions;
use super::tables::{self, Tables};

/// The MMU ignores the top byte of the program's pointers.
const UNTAGGED: u64 = u64::MAX >> 8;

/// Why the program cannot have an address.
#[derive(Clone, Copy)]
pub enum Fault {
    /// It is not the program's, or not for this use.
    Denied,
    /// There is no frame or no region left.
    Exhausted,
}

pub struct Space {
    tables: Tables,
    pub regions: Regions,
}

impl Space {
    pub fn new(frames: Frames) -> Option<Self> {
        Some(Self { tables: Tables::new(frames)?, regions: Regions::default() })
    }

    /// How many bytes its pages can hold at once.
    pub fn capacity(&self) -> u64 {
        self.tables.frames.capacity()
    }

    /// Replaces `range` with zeros that have this `protection`, or with nothing.
    pub fn map(&mut self, range: Range<u64>, protection: Option<u64>) -> Result<(), Fault> {
        self.set(range.clone(), protection)?;
        self.tables.discard(range);
        Ok(())
    }

    /// Changes the `protection` of a range that is all mapped.
    pub fn protect(&mut self, range: Range<u64>, protection: u64) -> Result<(), Fault> {
        self.require_mapped(range.clone())?;
        self.set(range.clone(), Some(protection))?;
        self.tables.protect(range, protection);
        Ok(())
    }

    /// Makes a range that is all mapped read as zeros.
    pub fn discard(&mut self, range: Range<u64>) -> Result<(), Fault> {
        self.require_mapped(range.clone())?;
        self.tables.discard(range);
        Ok(())
    }

    fn require_mapped(&self, range: Range<u64>) -> Result<(), Fault> {
        self.regions.covers(range).then_some(()).ok_or(Fault::Denied)
    }

    fn set(&mut self, range: Range<u64>, protection: Option<u64>) -> Result<(), Fault> {
        let is_inside = ADDRESSES.start <= range.start && range.end <= ADDRESSES.end;
        if !is_inside || range.start > range.end || !(range.start | range.end).is_multiple_of(PAGE)
        {
            return Err(Fault::Denied);
        }
        self.regions.set(range, protection).then_some(()).ok_or(Fault::Exhausted)
    }

    /// The bytes from `address` to the end of its page, if the program may use them as `wanted`.
    pub fn page(&mut self, address: u64, wanted: u64) -> Result<&mut [u8], Fault> {
        let address = address & UNTAGGED;
        let protection = self.regions.protection_at(address).ok_or(Fault::Denied)?;
        // The MMU has no pages that can be written or run but not read.
        let allowed = if protection == 0 { 0 } else { protection | READ };
        if allowed & wanted != wanted {
            return Err(Fault::Denied);
        }
        let frame = self.tables.frame(address, protection).ok_or(Fault::Exhausted)?;
        Ok(&mut self.tables.frames.bytes(frame)[(address % PAGE) as usize..])
    }

    /// Gives `visit` a buffer of the program's, page by page.
    pub fn visit(
        &mut self,
        (mut address, mut size): (u64, u64),
        wanted: u64,
        mut visit: impl FnMut(&mut [u8]),
    ) -> Result<(), Fault> {
        while size > 0 {
            let page = self.page(address, wanted)?;
            let length = size.min(page.len() as u64);
            visit(&mut page[..length as usize]);
            (address, size) = (address.wrapping_add(length), size - length);
        }
        Ok(())
    }

    pub fn read<T: FromBytes + IntoBytes>(&mut self, address: u64) -> Result<T, Fault> {
        let mut value = T::new_zeroed();
        let mut rest = value.as_mut_bytes();
        self.visit((address, size_of::<T>() as u64), READ, |part| {
            rest.split_off_mut(..part.len()).expect("the parts add up").copy_from_slice(part);
        })?;
        Ok(value)
    }

    pub fn write<T>(&mut self, address: u64, value: &T) -> Result<(), Fault>
    where
        T: IntoBytes + Immutable + ?Sized,
    {
        self.copy(address, value.as_bytes(), WRITE)
    }

    /// Gives mapped pages their first content, whatever their protection.
    pub fn fill(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.copy(address, bytes, 0)
    }

    /// Comes between filling pages and running them.
    pub fn synchronize(&self) {
        tables::synchronize();
    }

    fn copy(&mut self, address: u64, mut bytes: &[u8], wanted: u64) -> Result<(), Fault> {
        self.visit((address, bytes.len() as u64), wanted, |part| {
            part.copy_from_slice(bytes.split_off(..part.len()).expect("the parts add up"));
        })
    }
}
