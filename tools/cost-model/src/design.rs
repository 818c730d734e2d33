//! Where the engine stands, and what it delays there.

/// The cycles that the engine takes in either direction. It is pipelined, so nothing queues for it.
const ENGINE: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Design {
    /// There is none.
    Plain,
    /// In the functional units, so that even the registers hold ciphertext.
    Units,
    /// The same, with a buffer for the cleartext of the registers that were used last.
    BufferedUnits,
    /// Between the registers and L1.
    Registers,
    /// Between L1 and L2.
    Caches,
}

impl Design {
    pub const ALL: [Self; 5] =
        [Self::Plain, Self::Units, Self::BufferedUnits, Self::Registers, Self::Caches];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Units => "units",
            Self::BufferedUnits => "buffered-units",
            Self::Registers => "registers",
            Self::Caches => "caches",
        }
    }

    /// Between a register and a functional unit.
    pub fn operand_delay(self) -> u64 {
        ENGINE * u64::from(matches!(self, Self::Units | Self::BufferedUnits))
    }

    /// How many registers the units keep in the clear. The paper gives no number.
    pub fn buffer_size(self) -> usize {
        if self == Self::BufferedUnits { 16 } else { 0 }
    }

    /// Between a register and L1.
    pub fn access_delay(self) -> u64 {
        ENGINE * u64::from(self == Self::Registers)
    }

    /// For a line that enters the data cache. One that leaves is encrypted while nothing waits.
    pub fn data_fill_delay(self) -> u64 {
        ENGINE * u64::from(self == Self::Caches)
    }

    /// For a line that enters the instruction cache. Code is encrypted under every design.
    pub fn code_fill_delay(self) -> u64 {
        ENGINE * u64::from(self != Self::Plain)
    }
}
