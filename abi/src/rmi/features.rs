//! Feature register 0.

/// What realms can have on this machine. SVE and the PMU are not offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    /// The widest IPA space, in bits.
    pub ipa_width: u8,
    /// How many breakpoints the CPU has.
    pub breakpoints: u8,
    /// How many watchpoints the CPU has.
    pub watchpoints: u8,
    /// How many GIC list registers the host may fill.
    pub list_registers: u8,
    /// A realm has fewer than 2 to this power RECs.
    pub max_recs_order: u8,
}

impl Features {
    /// The register's value.
    pub const fn encode(self) -> u64 {
        const LPA2: u64 = 1 << 8;
        const SHA_256: u64 = 1 << 32;
        const SHA_512: u64 = 1 << 33;
        self.ipa_width as u64
            | LPA2
            | (self.breakpoints as u64 - 1) << 14
            | (self.watchpoints as u64 - 1) << 20
            | SHA_256
            | SHA_512
            | (self.list_registers as u64 - 1) << 34
            | (self.max_recs_order as u64) << 38
    }
}
