//! Feature register 0.

/// What realms can have on this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    /// The widest IPA space, in bits.
    pub ipa_width: u8,
    /// If they can have SVE: the longest vector in units of 128 bits, minus one.
    pub sve_length: Option<u8>,
    /// If they can have a PMU: the most event counters.
    pub pmu_counters: Option<u8>,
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
        let sve = if let Some(length) = self.sve_length { 1 | (length as u64) << 1 } else { 0 };
        let pmu = if let Some(count) = self.pmu_counters { 1 | (count as u64) << 1 } else { 0 };
        self.ipa_width as u64
            | LPA2
            | sve << 9
            | (self.breakpoints as u64 - 1) << 14
            | (self.watchpoints as u64 - 1) << 20
            | pmu << 26
            | SHA_256
            | SHA_512
            | (self.list_registers as u64 - 1) << 34
            | (self.max_recs_order as u64) << 38
    }
}
