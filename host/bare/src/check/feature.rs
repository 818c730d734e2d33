//! The fields of RMI's feature register 0 (B4.4.6).

use redoubt_abi::rmi::Client;

use crate::arch::Smc;

/// A field's lowest bit, and its width.
pub struct Field(u32, u32);

pub const S2SZ: Field = Field(0, 8);
pub const LPA2: Field = Field(8, 1);
pub const SVE_EN: Field = Field(9, 1);
pub const SVE_VL: Field = Field(10, 4);
pub const NUM_BPS: Field = Field(14, 6);
pub const NUM_WPS: Field = Field(20, 6);
pub const PMU_EN: Field = Field(26, 1);
pub const PMU_NUM_CTRS: Field = Field(27, 5);
pub const HASH_SHA_256: Field = Field(32, 1);
pub const HASH_SHA_512: Field = Field(33, 1);
pub const GICV3_NUM_LRS: Field = Field(34, 4);
pub const MAX_RECS_ORDER: Field = Field(38, 4);

impl Field {
    /// Asks the monitor.
    pub fn read(self) -> u64 {
        Smc.features(0).ok().unwrap() >> self.0 & ((1 << self.1) - 1)
    }
}
