//! The features that a realm is told of. What is not listed here reads as absent, so a feature of a
//! newer CPU stays hidden until the monitor knows how to protect its state.

use redoubt_abi::rmi::RealmFlags;
use redoubt_hal::vcpu::{Capabilities, Options};

/// The position of a 4-bit field, and the highest value that a realm sees there.
type Limit = (u32, u64);

const ANY: u64 = 0xf;

#[rustfmt::skip]
mod limits {
    use super::{ANY, Limit};

    /// EL0 to EL3 in AArch64 only, FP, AdvSIMD, GIC, DIT, CSV2 without context numbers, CSV3.
    pub const PFR0: &[Limit] = &[
        (0, 1), (4, 1), (8, 1), (12, 1), (16, ANY), (20, ANY), (24, 1), (48, 1), (56, 1), (60, 1),
    ];
    /// BTI, SSBS.
    pub const PFR1: &[Limit] = &[(0, 1), (4, 2)];
    /// DPB, JSCVT, FCMA, LRCPC, FRINTTS, SB, SPECRES, BF16, DGH, I8MM; pointer authentication.
    pub const ISAR1: &[Limit] = &[
        (0, 2), (12, 1), (16, 1), (20, 2), (32, 1), (36, 1), (40, 1), (44, 2), (48, 1), (52, 1),
        (4, 5), (8, 5), (24, 1), (28, 1),
    ];
    /// WFxT, RPRES, MOPS, BC; pointer authentication.
    pub const ISAR2: &[Limit] = &[(0, 2), (4, 1), (16, 1), (20, 1), (8, 1), (12, 5), (24, 1)];
    /// 48-bit addresses, ASID bits, 16 KiB granules without LPA2, ECV. Zero means 4 and 64 KiB.
    pub const MMFR0: &[Limit] = &[(0, 5), (4, 2), (20, 1), (60, 1)];
    /// HAFDBS, HPDS, PAN, ETS, AFP, TIDCP1, CMOW.
    pub const MMFR1: &[Limit] = &[(0, 2), (12, 2), (20, 3), (36, 2), (44, 1), (52, 1), (56, 1)];
    /// CnP, UAO, ST, AT, IDS, FWB, TTL, BBM, E0PD.
    pub const MMFR2: &[Limit] = &[
        (0, 1), (4, 1), (28, 1), (32, 1), (36, 1), (40, 1), (48, 1), (52, 2), (60, 1),
    ];

    pub const PFR0_SVE: &[Limit] = &[(32, 1)];
    /// SVE2, AES, BitPerm, BF16, SHA3, SM4, I8MM, F32MM, F64MM.
    pub const ZFR0_SVE: &[Limit] = &[
        (0, 1), (4, 2), (16, 1), (20, 2), (32, 1), (40, 1), (44, 1), (52, 1), (56, 1),
    ];
    /// PMUv3p5.
    pub const DFR0_PMU: &[Limit] = &[(8, 6)];
    /// As `MMFR0`, with 52-bit addresses for all granules.
    pub const MMFR0_LPA2: &[Limit] = &[(0, 6), (4, 2), (20, 2), (28, 1), (60, 1)];
    /// 52-bit virtual addresses.
    pub const MMFR2_LPA2: &[Limit] = &[(16, 1)];
}

/// The ID register with the encoding `S3_0_C0_C<crm>_<op2>`.
pub fn read(crm: u64, op2: u64, cpu: &Capabilities, options: &Options) -> u64 {
    let has = |feature| options.flags.contains(feature);
    let with = |feature, hardware, limits| if has(feature) { limit(hardware, limits) } else { 0 };
    match (crm, op2) {
        (4, 0) => {
            limit(cpu.pfr[0], limits::PFR0) | with(RealmFlags::SVE, cpu.pfr[0], limits::PFR0_SVE)
        }
        (4, 1) => limit(cpu.pfr[1], limits::PFR1),
        (4, 4) => with(RealmFlags::SVE, cpu.zfr0, limits::ZFR0_SVE),
        (5, 0) => debug(options) | with(RealmFlags::PMU, cpu.dfr0, limits::DFR0_PMU),
        // Plain instructions, which have no state of their own.
        (6, 0) => cpu.isar[0],
        (6, 1) => limit(cpu.isar[1], limits::ISAR1),
        (6, 2) => limit(cpu.isar[2], limits::ISAR2),
        (7, 0) if has(RealmFlags::LPA2) => limit(cpu.mmfr[0], limits::MMFR0_LPA2),
        (7, 0) => limit(cpu.mmfr[0], limits::MMFR0),
        (7, 1) => limit(cpu.mmfr[1], limits::MMFR1),
        (7, 2) => {
            limit(cpu.mmfr[2], limits::MMFR2)
                | with(RealmFlags::LPA2, cpu.mmfr[2], limits::MMFR2_LPA2)
        }
        _ => 0,
    }
}

fn limit(hardware: u64, limits: &[Limit]) -> u64 {
    limits.iter().map(|&(shift, most)| (hardware >> shift & 0xf).min(most) << shift).sum()
}

/// The fields of `ID_AA64DFR0_EL1` for self-hosted debug. One breakpoint can match a context.
fn debug(options: &Options) -> u64 {
    const ARMV8_DEBUG: u64 = 6;
    const NO_DOUBLE_LOCK: u64 = 0xf << 36;
    ARMV8_DEBUG
        | u64::from(options.breakpoints - 1) << 12
        | u64::from(options.watchpoints - 1) << 20
        | NO_DOUBLE_LOCK
}
