//! From a static ELF file to pages at their addresses, as Linux would load it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use elf::{
    ElfBytes, abi,
    endian::AnyEndian,
    file::{Class, FileHeader},
    segment::ProgramHeader,
};
use redoubt_program::{
    PAGE,
    cargo::{ADDRESSES, Region, STACK, protection},
};

/// Where a position-independent program goes.
const BASE: u64 = 0x55_0000_0000;
const MOST_SEGMENTS: usize = 64;
const DAMAGED: &str = "it is damaged";

/// Pages by their addresses. One that is missing is zeros.
#[derive(Default)]
pub struct Pages(pub BTreeMap<u64, Box<[u8; PAGE as usize]>>);

impl Pages {
    pub fn write(&mut self, mut address: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let page = self.0.entry(address / PAGE * PAGE).or_insert_with(|| Box::new([0; _]));
            let room = &mut page[(address % PAGE) as usize..];
            let (now, later) = bytes.split_at(room.len().min(bytes.len()));
            room[..now.len()].copy_from_slice(now);
            (address, bytes) = (address + now.len() as u64, later);
        }
    }
}

/// A static aarch64 Linux program, as it would be in memory.
pub struct Executable {
    pub(super) entry: u64,
    pub(super) regions: Vec<Region>,
    pub(super) pages: Pages,
    /// The address and the number of its program headers, if it loads them.
    pub(super) headers: (u64, u64),
}

impl Executable {
    /// The error says what kind of file it is instead.
    pub fn parse(file: &[u8]) -> Result<Self> {
        ensure!(!file.starts_with(b"#!"), "it is a script: seal its interpreter, and --add it");
        ensure!(file.starts_with(&abi::ELFMAGIC), "it is not an ELF program");
        let elf = ElfBytes::<AnyEndian>::minimal_parse(file);
        let elf = elf.ok().context("it is damaged or cut off: its headers do not fit in it")?;
        check_architecture(&elf.ehdr)?;
        check_static(&elf)?;

        let base = if elf.ehdr.e_type == abi::ET_DYN { BASE } else { 0 };
        let all = elf.segments().into_iter().flatten();
        let loaded: Vec<_> = all.filter(|it| it.p_type == abi::PT_LOAD && it.p_memsz > 0).collect();
        ensure!(loaded.len() <= MOST_SEGMENTS, "it has over {MOST_SEGMENTS} segments");
        let content = loaded.iter().fold(0, |sum: u64, it| sum.saturating_add(it.p_filesz));
        let entry = base.wrapping_add(elf.ehdr.e_entry);
        let mut this =
            Self { entry, regions: Vec::new(), pages: Pages::default(), headers: (0, 0) };
        let mut free = ADDRESSES.start;
        for segment in &loaded {
            let start = base.saturating_add(segment.p_vaddr);
            let end = start.saturating_add(segment.p_memsz);
            let bytes = elf.segment_data(segment).ok();
            let bytes = bytes.context("it is damaged or cut off: a segment lies beyond its end")?;
            // Segments may share a page of the file, but not multiply it.
            ensure!(content <= file.len() as u64 + 2 * PAGE * loaded.len() as u64, DAMAGED);
            ensure!(segment.p_filesz <= segment.p_memsz, "{DAMAGED}: a segment has no room");
            ensure!(start >= free, "{DAMAGED}: its segments overlap, or start too low");
            ensure!(end <= STACK.start, "{DAMAGED}, or needs addresses above {:#x}", STACK.start);
            free = end;
            this.pages.write(start, bytes);
            this.add_region(start / PAGE * PAGE, end.next_multiple_of(PAGE), protection(segment));
            if let Some(offset) = elf.ehdr.e_phoff.checked_sub(segment.p_offset)
                && offset < segment.p_filesz
            {
                this.headers = (start + offset, elf.ehdr.e_phnum.into());
            }
        }
        let runs = |region: &Region| {
            region.protection & protection::EXECUTE != 0
                && (region.start..region.end).contains(&entry)
        };
        ensure!(this.regions.iter().any(runs), "{DAMAGED}: its entry point is not in its code");
        Ok(this)
    }

    /// The addresses that it has, sorted and apart.
    pub fn regions(&self) -> &[Region] {
        &self.regions
    }

    /// A page that two segments share allows what either does.
    fn add_region(&mut self, mut start: u64, end: u64, protection: u64) {
        if let Some(last) = self.regions.last_mut().filter(|last| last.end > start) {
            let shared = Region { start, end: last.end, protection: last.protection | protection };
            (last.end, start) = (shared.start, shared.end);
            self.regions.push(shared);
        }
        self.regions.push(Region { start, end, protection });
        self.regions.retain(|region| region.start < region.end);
    }
}

fn check_architecture(header: &FileHeader<AnyEndian>) -> Result<()> {
    let other = match (header.e_machine, header.class, header.endianness) {
        (abi::EM_AARCH64, Class::ELF64, AnyEndian::Little) => return Ok(()),
        (abi::EM_AARCH64, Class::ELF64, _) => "big-endian Arm",
        (abi::EM_AARCH64 | abi::EM_ARM, ..) => "32-bit Arm",
        (abi::EM_X86_64, ..) => "x86-64",
        (abi::EM_386, ..) => "x86",
        (abi::EM_RISCV, ..) => "RISC-V",
        _ => "another processor",
    };
    bail!("it has the wrong architecture: it is for {other}, and not for aarch64")
}

fn check_static(elf: &ElfBytes<AnyEndian>) -> Result<()> {
    let is_program = [abi::ET_EXEC, abi::ET_DYN].contains(&elf.ehdr.e_type);
    ensure!(is_program, "it is an object file or a core file, and not a program");
    let has_loader = elf.segments().into_iter().flatten().any(|it| it.p_type == abi::PT_INTERP);
    let dynamic = elf.dynamic().ok().context("it is damaged or cut off")?;
    let has_libraries = dynamic.into_iter().flatten().any(|it| it.d_tag == abi::DT_NEEDED);
    ensure!(
        !has_loader && !has_libraries,
        "it is dynamically linked: link it with -static, or in Rust with -C target-feature=+crt-static"
    );
    ensure!(elf.ehdr.e_entry != 0, "it is a shared library, and not a program");
    Ok(())
}

fn protection(segment: &ProgramHeader) -> u64 {
    [
        (abi::PF_R, protection::READ),
        (abi::PF_W, protection::WRITE),
        (abi::PF_X, protection::EXECUTE),
    ]
    .into_iter()
    .filter(|(flag, _)| segment.p_flags & flag != 0)
    .map(|(_, bit)| bit)
    .sum()
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    /// Code, and then data that shares a page with it and ends in a page of zeros.
    fn sample() -> Vec<u8> {
        let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\xb7\0\x01\0\0\0".to_vec();
        file.extend([0x40_0100_u64, 64, 0, 56 << 48 | 64 << 32, 2].as_bytes());
        file.extend([5_u64 << 32 | 1, 0, 0x40_0000, 0, 0x1100, 0x1100, 0].as_bytes());
        file.extend([6_u64 << 32 | 1, 0x1100, 0x40_1100, 0, 0x10, 0x1000, 0].as_bytes());
        file.resize(0x1110, 7);
        file
    }

    #[test]
    fn a_page_that_two_segments_share_has_the_bytes_and_the_rights_of_both() {
        let program = Executable::parse(&sample()).unwrap();
        let regions = program.regions.iter().map(|it| (it.start, it.end, it.protection));
        let expected =
            [(0x40_0000, 0x40_1000, 5), (0x40_1000, 0x40_2000, 7), (0x40_2000, 0x40_3000, 3)];
        assert_eq!(Vec::from_iter(regions), expected);
        assert_eq!(program.pages.0[&0x40_1000][0x10f..0x111], [7, 0]);
        assert_eq!((program.pages.0.len(), program.headers), (2, (0x40_0040, 2)));
    }

    #[test]
    fn no_cut_passes_and_no_changed_header_panics_or_leaves_the_programs_addresses() {
        let whole = sample();
        assert!((0..whole.len()).all(|size| Executable::parse(&whole[..size]).is_err()));
        for (offset, value) in (0..176).flat_map(|at| [0, 1, 0x7f, 0xff].map(|value| (at, value))) {
            let mut file = whole.clone();
            file[offset] = value;
            for region in Executable::parse(&file).map_or(Vec::new(), |it| it.regions) {
                assert!(ADDRESSES.start <= region.start && region.end <= STACK.start, "{offset}");
            }
        }
    }
}
