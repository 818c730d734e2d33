//! Realms with and without each optional feature, since the monitor switches each in its own way.

use redoubt_abi::rmi::RealmFlags;

use super::feature;
use crate::realm::{self, Realm};

/// The optional features of a realm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavour {
    /// None, and the fewest breakpoints and watchpoints.
    Plain,
    /// SVE with vectors of 256 bits, and a PMU with one counter. The rest of both is not its own.
    Modest,
    /// All that the monitor offers of SVE, the PMU, breakpoints and watchpoints.
    Full,
}

impl Flavour {
    /// Each of them.
    pub const ALL: [Self; 3] = [Self::Plain, Self::Modest, Self::Full];

    /// A new realm with nothing in it.
    pub fn realm(self) -> Realm {
        let mut params = realm::params();
        if self != Self::Plain {
            params.flags = RealmFlags::SVE | RealmFlags::PMU;
            (params.sve_vl, params.pmu_num_ctrs) = (1, 1);
        }
        if self == Self::Full {
            params.sve_vl = feature::SVE_VL.read() as u8;
            params.pmu_num_ctrs = feature::PMU_NUM_CTRS.read() as u8;
            params.num_bps = feature::NUM_BPS.read() as u8;
            params.num_wps = feature::NUM_WPS.read() as u8;
        }
        Realm::create(params)
    }
}

/// At EL1, stops the traps of its own on FP and SVE.
pub fn open_vectors() {
    msr!("cpacr_el1", 0b11 << 20 | 0b11 << 16);
}
