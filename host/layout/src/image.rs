//! The arm64 `Image` format, from Linux's `Documentation/arch/arm64/booting.rst`.
//!
//! The header's `image_size` counts the bss, so it does not tell how long the file should be.
//! Truncation shows instead in what the file points at: its PE sections, and its first calls.

use crate::MIB;
use crate::bytes::{has_at, u16_at, u32_at, u64_at};
use crate::kernel::{KernelError, require_size};

pub const HEADER_SIZE: u64 = 64;

/// `text_offset` counts from a base with this alignment.
pub const BASE_ALIGNMENT: u64 = 2 * MIB;

const NOP: u32 = 0xd503_201f;
const BRANCH: u32 = 0b00_0101;
const BRANCH_WITH_LINK: u32 = 0b10_0101;

pub fn has_magic(file: &[u8]) -> bool {
    has_at(file, 56, b"ARM\x64")
}

/// Whether the first instruction is Linux's: a `NOP`, or one that spells "MZ" for EFI.
pub fn starts_like_one(file: &[u8]) -> bool {
    file.starts_with(b"MZ") || u32_at(file, 0) == Some(NOP)
}

/// Where an `Image` wants to be.
pub struct Header {
    /// The distance from an aligned base to its first byte.
    pub text_offset: u64,
    /// The memory that it uses from its first byte on.
    pub footprint: u64,
}

impl Header {
    pub fn parse(image: &[u8]) -> Result<Self, KernelError> {
        require_size(image, HEADER_SIZE)?;
        let field = |offset| u64_at(image, offset).unwrap_or_default();
        let (text_offset, image_size, flags) = (field(8), field(16), field(24));
        if flags & 1 != 0 {
            return Err(KernelError::WrongArchitecture("big-endian"));
        }
        if text_offset >= BASE_ALIGNMENT || !text_offset.is_multiple_of(crate::map::GRANULE_SIZE) {
            return Err(KernelError::Corrupt(format!("its load offset is {text_offset:#x}")));
        }
        if image_size == 0 || image_size > u64::from(u32::MAX) {
            return Err(KernelError::Corrupt(format!("its size in memory is {image_size:#x}")));
        }
        require_size(image, end_of_sections(image).max(end_of_boot_code(image)))?;
        // A signature may follow the image, and make the file the longer of the two.
        Ok(Self { text_offset, footprint: image_size.max(image.len() as u64) })
    }
}

/// The header that makes a kernel an EFI application too.
pub struct PeHeader<'a> {
    file: &'a [u8],
    offset: usize,
}

impl<'a> PeHeader<'a> {
    pub fn find(file: &'a [u8]) -> Option<Self> {
        let offset = u32_at(file, 60)? as usize;
        (file.starts_with(b"MZ") && has_at(file, offset, b"PE\0\0"))
            .then_some(Self { file, offset })
    }

    pub fn foreign_architecture(&self) -> Option<&'static str> {
        match u16_at(self.file, self.offset + 4)? {
            0xaa64 => None,
            0x014c | 0x8664 => Some("an x86 EFI program"),
            0x5032 | 0x5064 => Some("a RISC-V EFI program"),
            _ => Some("an EFI program for another processor"),
        }
    }

    fn end_of_sections(&self) -> Option<u64> {
        const COFF_HEADER_SIZE: usize = 24;
        const SECTION_HEADER_SIZE: usize = 40;
        let count = usize::from(u16_at(self.file, self.offset + 6)?);
        let optional_header_size = usize::from(u16_at(self.file, self.offset + 20)?);
        let table = self.offset + COFF_HEADER_SIZE + optional_header_size;
        let ends = (0..count).map_while(|index| {
            let section = table + index * SECTION_HEADER_SIZE;
            let (size, start) =
                (u32_at(self.file, section + 16)?, u32_at(self.file, section + 20)?);
            Some(u64::from(start) + u64::from(size))
        });
        ends.max()
    }
}

/// With an EFI stub, this is the exact size of the file.
fn end_of_sections(image: &[u8]) -> u64 {
    PeHeader::find(image).and_then(|pe| pe.end_of_sections()).unwrap_or_default()
}

/// The header branches to the entry point, which Linux places after its text and read-only data.
/// That code begins with calls, into the init text beyond it. Only a cut in the data goes unseen.
fn end_of_boot_code(image: &[u8]) -> u64 {
    const INSTRUCTIONS_FOLLOWED: usize = 16;
    let Some(entry) = [0, 4].into_iter().find_map(|at| branch_target(image, at, BRANCH)) else {
        return 0;
    };
    let furthest = (entry..)
        .step_by(4)
        .take(INSTRUCTIONS_FOLLOWED)
        .take_while(|&at| !ends_straight_code(image, at))
        .filter_map(|at| branch_target(image, at, BRANCH_WITH_LINK))
        .fold(entry, usize::max);
    furthest as u64 + 4
}

/// What follows `B`, `BR` or `RET` may be data.
fn ends_straight_code(image: &[u8], at: usize) -> bool {
    const BRANCH_TO_REGISTER: u32 = 0b110_1011;
    u32_at(image, at).is_none_or(|word| word >> 26 == BRANCH || word >> 25 == BRANCH_TO_REGISTER)
}

fn branch_target(image: &[u8], at: usize, opcode: u32) -> Option<usize> {
    let word = u32_at(image, at).filter(|word| word >> 26 == opcode)?;
    // The low 26 bits are a signed count of instructions.
    at.checked_add_signed(((word << 6).cast_signed() >> 4) as isize)
}
