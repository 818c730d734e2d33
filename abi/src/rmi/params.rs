//! What the host writes to create a realm or a REC. Start from `new_zeroed()`.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::call::flags;
use crate::{Pa, assert_layout};

/// The most auxiliary granules that any RMM may want for a REC.
pub const MAX_REC_AUX: usize = 16;

flags! {
    /// A realm's optional CPU features.
    RealmFlags {
        /// 52-bit addresses.
        LPA2 = 0,
        /// The Scalable Vector Extension.
        SVE = 1,
        /// The performance monitors.
        PMU = 2,
    }
}

/// The parameters of a realm.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct RealmParams {
    /// Optional CPU features.
    pub flags: RealmFlags,
    /// The width of the IPA space, in bits.
    pub s2sz: u8,
    _09: [u8; 7],
    /// The SVE vector length, in units of 128 bits, minus one.
    pub sve_vl: u8,
    _11: [u8; 7],
    /// Breakpoints, minus one.
    pub num_bps: u8,
    _19: [u8; 7],
    /// Watchpoints, minus one.
    pub num_wps: u8,
    _21: [u8; 7],
    /// PMU counters.
    pub pmu_num_ctrs: u8,
    _29: [u8; 7],
    /// A [`HashAlgorithm`](crate::measurement::HashAlgorithm).
    pub hash_algo: u8,
    _31: [u8; 0x3cf],
    /// The personalization value: attested, but not part of the RIM.
    pub rpv: [u8; 64],
    _440: [u8; 0x3c0],
    /// The tag of the realm's TLB entries, which no other realm may have.
    pub vmid: u16,
    _802: [u8; 6],
    /// The first of the root tables.
    pub rtt_base: Pa,
    /// The level of the root tables.
    pub rtt_level_start: i64,
    /// How many root tables there are.
    pub rtt_num_start: u32,
    _81c: [u8; 0x7e4],
}

assert_layout!(RealmParams, 0x1000, {
    s2sz @ 0x8, sve_vl @ 0x10, num_bps @ 0x18, num_wps @ 0x20, pmu_num_ctrs @ 0x28,
    hash_algo @ 0x30, rpv @ 0x400, vmid @ 0x800, rtt_base @ 0x808, rtt_level_start @ 0x810,
    rtt_num_start @ 0x818,
});

flags! {
    /// How a REC starts.
    RecFlags {
        /// It is on. Otherwise it waits for the realm's `PSCI_CPU_ON`.
        RUNNABLE = 0,
    }
}

/// The parameters of a REC.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct RecParams {
    /// How it starts.
    pub flags: RecFlags,
    _008: [u64; 0x1f],
    /// Its affinity: 4 bits at level 0, then a byte for each of levels 1 to 3.
    pub mpidr: u64,
    _108: [u64; 0x1f],
    /// Its first instruction.
    pub pc: u64,
    _208: [u64; 0x1f],
    /// X0 to X7.
    pub gprs: [u64; 8],
    _340: [u64; 0x98],
    /// How many of `aux` count.
    pub num_aux: u64,
    /// Delegated granules for the RMM to keep the REC's registers in.
    pub aux: [Pa; MAX_REC_AUX],
    _888: [u64; 0xef],
}

assert_layout!(RecParams, 0x1000, {
    mpidr @ 0x100, pc @ 0x200, gprs @ 0x300, num_aux @ 0x800, aux @ 0x808,
});
