//! An ELF core file, as Linux writes them for arm64: a thread for each CPU.
//!
//! The realm's RAM is in it once. Each segment names a part of that, under a virtual address.

use std::{fs::File, os::unix::fs::FileExt};

use anyhow::{Context, Result, ensure};
use elf::abi::{ELFCLASS64, ELFDATA2LSB, ELFMAGIC, EM_AARCH64, ET_CORE, EV_CURRENT};
use elf::abi::{NT_PRFPREG, NT_PRSTATUS, PF_R, PF_W, PF_X, PT_LOAD, PT_NOTE};
use redoubt_abi::GRANULE_SIZE;
use zerocopy::{FromZeros, Immutable, IntoBytes};

use crate::{
    cpu::Cpu,
    ram::Ram,
    tables::{self, Mapping},
};

/// ELF counts them in 16 bits, where the last value is special. One more holds the notes.
const MOST_SEGMENTS: usize = 0xfffd;
const RAM_OFFSET: u64 = GRANULE_SIZE as u64;

#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct FileHeader {
    magic: [u8; 4],
    class_data_version: [u8; 3],
    _abi: [u8; 9],
    kind: u16,
    machine: u16,
    version: u32,
    _entry: u64,
    segments_offset: u64,
    _sections_offset: u64,
    _flags: u32,
    size: u16,
    segment_size: u16,
    segments: u16,
    _sections: [u16; 3],
}

#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    address: u64,
    physical_address: u64,
    file_size: u64,
    size: u64,
    alignment: u64,
}

/// Linux's `elf_prstatus`.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct ThreadStatus {
    _signals: [u64; 4],
    id: u32,
    _relatives_and_times: [u32; 19],
    x: [u64; 31],
    sp_pc_pstate: [u64; 3],
    has_fp: u64,
}

/// Linux's `user_fpsimd_state`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct FpRegisters {
    vectors: [[u8; 16]; 32],
    fpsr_fpcr: [u32; 4],
}

/// A core file in the making: its header, the RAM, and then the segments' table and the notes.
pub(crate) struct CoreFile<'a> {
    file: &'a File,
    ram: &'a Ram,
}

impl<'a> CoreFile<'a> {
    /// RAM that no page is written to stays a hole in the file.
    pub fn begin(file: &'a File, ram: &'a Ram) -> Result<Self> {
        file.set_len(RAM_OFFSET + ram.size())?;
        Ok(Self { file, ram })
    }

    pub fn write_page(&self, ipa: u64, page: &[u8]) -> Result<()> {
        let offset = self.ram.offset_of(ipa).context("a page is not in its RAM")?;
        Ok(self.file.write_all_at(page, RAM_OFFSET + offset)?)
    }

    fn read_page(&self, ipa: u64) -> Result<Option<[u8; GRANULE_SIZE]>> {
        let Some(offset) = self.ram.offset_of(ipa) else { return Ok(None) };
        let mut page = [0; GRANULE_SIZE];
        self.file.read_exact_at(&mut page, RAM_OFFSET + offset)?;
        Ok(Some(page))
    }

    /// Adds the `cpus`, and the virtual addresses of `viewer`.
    pub fn finish(self, cpus: &[Cpu], viewer: &Cpu) -> Result<()> {
        let loads = self.loads(viewer)?;
        let notes: Vec<u8> = (1..).zip(cpus).flat_map(|(id, cpu)| notes(id, cpu)).collect();
        let (table, segments) = (RAM_OFFSET + self.ram.size(), 1 + loads.len());
        let note = Segment {
            kind: PT_NOTE,
            offset: table + (segments * size_of::<Segment>()) as u64,
            file_size: notes.len() as u64,
            alignment: 4,
            ..Segment::new_zeroed()
        };
        self.file.write_all_at(&[note.as_bytes(), loads.as_bytes(), &notes].concat(), table)?;
        Ok(self.file.write_all_at(file_header(table, segments).as_bytes(), 0)?)
    }

    fn loads(&self, cpu: &Cpu) -> Result<Vec<Segment>> {
        let mut loads = Vec::<Segment>::new();
        let mut add = |Mapping { start, ipa, size }| {
            for (part, offset) in self.ram.within(ipa..ipa + size) {
                let next = load(
                    start + (part.start - ipa),
                    part.start,
                    part.end - part.start,
                    RAM_OFFSET + offset,
                );
                match loads.last_mut() {
                    Some(last) if last.leads_to(&next) => {
                        last.size += next.size;
                        last.file_size = last.size;
                    }
                    _ => loads.push(next),
                }
                ensure!(loads.len() <= MOST_SEGMENTS, "it has over {MOST_SEGMENTS} mappings");
            }
            Ok(())
        };
        match cpu.has_mmu_on() {
            true => tables::walk(cpu, &mut |ipa| self.read_page(ipa), &mut add)?,
            false => add(Mapping { start: 0, ipa: 0, size: u64::MAX })?,
        }
        Ok(loads)
    }
}

impl Segment {
    fn leads_to(&self, next: &Self) -> bool {
        self.address.checked_add(self.size) == Some(next.address)
            && self.physical_address + self.size == next.physical_address
    }
}

fn load(address: u64, physical_address: u64, size: u64, offset: u64) -> Segment {
    let (flags, alignment) = (PF_R | PF_W | PF_X, GRANULE_SIZE as u64);
    Segment {
        kind: PT_LOAD,
        flags,
        offset,
        address,
        physical_address,
        file_size: size,
        size,
        alignment,
    }
}

fn file_header(segments_offset: u64, segments: usize) -> FileHeader {
    FileHeader {
        magic: ELFMAGIC,
        class_data_version: [ELFCLASS64, ELFDATA2LSB, EV_CURRENT],
        kind: ET_CORE,
        machine: EM_AARCH64,
        version: EV_CURRENT.into(),
        segments_offset,
        size: size_of::<FileHeader>() as u16,
        segment_size: size_of::<Segment>() as u16,
        segments: segments as u16,
        ..FileHeader::new_zeroed()
    }
}

fn notes(id: u32, cpu: &Cpu) -> Vec<u8> {
    let sp_pc_pstate = [cpu.sp(), cpu.pc, cpu.pstate];
    let status = ThreadStatus { id, x: cpu.x, sp_pc_pstate, has_fp: 1, ..FromZeros::new_zeroed() };
    let fp =
        FpRegisters { vectors: cpu.vectors, fpsr_fpcr: [cpu.fpsr as u32, cpu.fpcr as u32, 0, 0] };
    [note(NT_PRSTATUS, status.as_bytes()), note(NT_PRFPREG, fp.as_bytes())].concat()
}

fn note(kind: u64, content: &[u8]) -> Vec<u8> {
    let header = [b"CORE\0".len() as u32, content.len() as u32, kind as u32];
    [header.as_bytes(), b"CORE\0\0\0\0", content].concat()
}
