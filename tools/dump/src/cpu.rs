//! A virtual CPU's registers, as the records of version 1 of a stream hold them.

use zerocopy::FromBytes;

/// The start of a REC's first record.
#[derive(Clone, FromBytes)]
#[repr(C)]
pub(crate) struct Cpu {
    pub x: [u64; 31],
    pub pc: u64,
    pub pstate: u64,
    _timers: [u64; 4],
    sp_el0: u64,
    sp_el1: u64,
    _exception: [u64; 7],
    sctlr: u64,
    _controls: [u64; 4],
    pub tcr: u64,
    pub ttbr: [u64; 2],
    _attributes_and_ids: [u64; 7],
    _gic: [u64; 3],
    pub vectors: [[u8; 16]; 32],
    _predicates: [u8; 544],
    pub fpsr: u64,
    pub fpcr: u64,
}

impl Cpu {
    /// The stack pointer that is in use.
    pub fn sp(&self) -> u64 {
        if self.pstate & 1 == 0 { self.sp_el0 } else { self.sp_el1 }
    }

    pub fn has_mmu_on(&self) -> bool {
        self.sctlr & 1 != 0
    }

    /// With SVE, V0 to V31 are the low ends of vectors of `length` bytes, 16 to each further record.
    pub fn take_vectors(&mut self, half: usize, record: &[u8], length: usize) {
        let vectors = self.vectors.iter_mut().skip(16 * half).take(16);
        vectors.zip(record.chunks_exact(length)).for_each(|(v, z)| v.copy_from_slice(&z[..16]));
    }
}
