//! The fields of `ESR_EL2`.

/// Exception classes. Those of the aborts are for one from a lower level.
pub mod class {
    pub const WAIT: u64 = 0x01;
    pub const SIMD: u64 = 0x07;
    pub const POINTER_AUTHENTICATION: u64 = 0x09;
    pub const SMC: u64 = 0x17;
    pub const SYSTEM_REGISTER: u64 = 0x18;
    pub const SVE: u64 = 0x19;
    pub const INSTRUCTION_ABORT: u64 = 0x20;
    pub const DATA_ABORT: u64 = 0x24;
}

/// Masks, under the Arm ARM's names.
pub mod field {
    pub const EC: u64 = 0x3f << 26;
    pub const IL: u64 = 1 << 25;

    // Aborts.
    pub const ISV: u64 = 1 << 24;
    pub const SAS: u64 = 0b11 << 22;
    pub const SSE: u64 = 1 << 21;
    pub const SRT: u64 = 0x1f << 16;
    pub const SF: u64 = 1 << 15;
    pub const SET: u64 = 0b11 << 11;
    pub const FNV: u64 = 1 << 10;
    pub const EA: u64 = 1 << 9;
    pub const WNR: u64 = 1 << 6;
    pub const FSC: u64 = 0x3f;

    // WFI and WFE.
    pub const RN: u64 = 0x1f << 5;
    pub const RV: u64 = 1 << 2;
    pub const TI: u64 = 0b11;

    // System registers.
    pub const OP0: u64 = 0b11 << 20;
    pub const OP2: u64 = 0b111 << 17;
    pub const OP1: u64 = 0b111 << 14;
    pub const CRN: u64 = 0xf << 10;
    pub const RT: u64 = 0x1f << 5;
    pub const CRM: u64 = 0xf << 1;
    pub const READ: u64 = 1;

    // System errors.
    pub const IDS: u64 = 1 << 24;
    pub const AET: u64 = 0b111 << 10;
}

/// Fault status codes. The first two have the level added.
pub mod fault {
    pub const ADDRESS_SIZE: u64 = 0x00;
    pub const TRANSLATION: u64 = 0x04;
    pub const PERMISSION: u64 = 0x0c;
    pub const EXTERNAL: u64 = 0x10;
    /// The memory-encryption engine gives this for a page that has been changed in DRAM.
    pub const PARITY: u64 = 0x18;
}

#[derive(Clone, Copy)]
pub struct Syndrome(pub u64);

impl Syndrome {
    pub const UNDEFINED: Self = Self(field::IL);

    /// An exception of `class` with these `details`.
    pub const fn new(class: u64, details: u64) -> Self {
        Self(class << field::EC.trailing_zeros() | field::IL | details)
    }

    pub const fn get(self, mask: u64) -> u64 {
        (self.0 & mask) >> mask.trailing_zeros()
    }

    /// These `fields`, and zeros for all others.
    #[inline(always)]
    pub fn only(self, fields: &[u64]) -> u64 {
        self.0 & fields.iter().fold(0, |mask, field| mask | field)
    }

    pub const fn has(self, bit: u64) -> bool {
        self.0 & bit != 0
    }

    pub const fn class(self) -> u64 {
        self.get(field::EC)
    }

    /// Whether a realm has used a page that was changed in DRAM.
    pub const fn is_of_corrupted_page(self) -> bool {
        matches!(self.class(), class::DATA_ABORT | class::INSTRUCTION_ABORT)
            && self.get(field::FSC) == fault::PARITY
    }

    pub const fn instruction_length(self) -> u64 {
        if self.has(field::IL) { 4 } else { 2 }
    }

    /// Which register holds the timeout of a WFIT or a WFET.
    pub fn timeout_register(self) -> Option<usize> {
        self.has(field::RV).then_some(self.get(field::RN) as usize)
    }

    /// How many bits of a register a load or a store does not move.
    pub const fn unused_bits(self) -> u32 {
        64 - (8 << self.get(field::SAS))
    }
}
