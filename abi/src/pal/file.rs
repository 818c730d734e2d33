//! A PAL's file: a flat image, which runs where it is loaded and starts with a header.

use core::fmt;

use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::ControlBlock;
use crate::{GRANULE_SIZE, assert_layout};

/// What a PAL is measured as, and what its data is sealed to.
pub type Identity = [u8; 32];

/// The identity of the PAL in `file`: its SHA-256.
pub fn identity(file: &[u8]) -> Identity {
    Sha256::digest(file).into()
}

/// The start of the file. It decides all that a PAL starts with, but for what the host shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// [`Self::MAGIC`].
    pub magic: [u8; 8],
    /// [`Self::FORMAT`].
    pub format: u32,
    /// The size of the file in bytes, with the header.
    pub size: u32,
    /// The offset of the first instruction in the file.
    pub entry: u32,
    /// How many pages of zeros follow the file's last page.
    pub work_pages: u32,
    /// How many pages of zeros lie below the file.
    pub stack_pages: u32,
    /// Zero.
    pub reserved: u32,
}

assert_layout!(Header, 32, { format @ 8, size @ 12, entry @ 16, work_pages @ 20, stack_pages @ 24 });

impl Header {
    /// How it starts.
    pub const MAGIC: [u8; 8] = *b"RDBTPAL\0";
    /// The version of the file's layout.
    pub const FORMAT: u32 = 1;
    /// The size of the largest file, in bytes.
    pub const MAX_SIZE: u32 = 512 << 10;
    /// The most work pages.
    pub const MAX_WORK_PAGES: u32 = 128;
    /// The most stack pages.
    pub const MAX_STACK_PAGES: u32 = 128;

    /// The header of `file`, if that is well formed and whole.
    pub fn of_file(file: &[u8]) -> Result<Self, Malformed> {
        let (header, _) = Self::read_from_prefix(file).map_err(|_| Malformed::Magic)?;
        header.check()?;
        if file.len() == header.size as usize { Ok(header) } else { Err(Malformed::Length) }
    }

    /// Checks each field.
    pub fn check(&self) -> Result<(), Malformed> {
        let require = |holds, otherwise| if holds { Ok(()) } else { Err(otherwise) };
        let last = self.size.saturating_sub(4);
        let is_inside = (size_of::<Self>() as u32..=last).contains(&self.entry);
        require(self.magic == Self::MAGIC, Malformed::Magic)?;
        require(self.format == Self::FORMAT && self.reserved == 0, Malformed::Format)?;
        require(self.size <= Self::MAX_SIZE, Malformed::Size)?;
        require(is_inside && self.entry.is_multiple_of(4), Malformed::Entry)?;
        require(self.work_pages <= Self::MAX_WORK_PAGES, Malformed::WorkPages)?;
        require(self.stack_pages <= Self::MAX_STACK_PAGES, Malformed::StackPages)
    }

    /// How many pages the file fills.
    pub fn file_pages(&self) -> u64 {
        u64::from(self.size).div_ceil(GRANULE_SIZE as u64)
    }

    /// How many pages the host has to give the PAL in all.
    pub fn pages(&self) -> u64 {
        let zeros = u64::from(self.work_pages) + u64::from(self.stack_pages);
        ControlBlock::OWN_PAGES + self.file_pages() + zeros
    }
}

/// What is wrong with a PAL's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    /// It does not start with a header.
    Magic,
    /// Its format is unknown.
    Format,
    /// It is too large.
    Size,
    /// It is not as long as its header says.
    Length,
    /// Its entry is no instruction of the file.
    Entry,
    /// It asks for too many work pages.
    WorkPages,
    /// It asks for too many stack pages.
    StackPages,
}

impl Malformed {
    /// The name of the failure condition.
    pub const fn condition(self) -> &'static str {
        match self {
            Self::Magic => "file_magic",
            Self::Format => "file_format",
            Self::Size => "file_size",
            Self::Length => "file_length",
            Self::Entry => "file_entry",
            Self::WorkPages => "file_work_pages",
            Self::StackPages => "file_stack_pages",
        }
    }
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Magic => write!(f, "it does not start with a PAL's header"),
            Self::Format => write!(f, "its format is unknown"),
            Self::Size => write!(f, "it is larger than {} KiB", Header::MAX_SIZE >> 10),
            Self::Length => write!(f, "it is not as long as its header says"),
            Self::Entry => write!(f, "its entry is not an instruction of the file"),
            Self::WorkPages => write!(f, "it asks for over {} work pages", Header::MAX_WORK_PAGES),
            Self::StackPages => {
                write!(f, "it asks for over {} stack pages", Header::MAX_STACK_PAGES)
            }
        }
    }
}

impl core::error::Error for Malformed {}
