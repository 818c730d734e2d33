//! The parts of a virtual CPU that go onto the physical one only when the realm uses them.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The longest SVE vector, in bytes.
pub(crate) const MAX_VECTOR: usize = 256;

/// A part of the CPU that stays the host's until a realm's first use of it traps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// The floating-point and SIMD registers, with SVE's if the realm has that.
    Simd,
    /// The keys of pointer authentication.
    Keys,
    /// The performance monitors.
    Pmu,
}

/// The state of every [`Unit`], and of self-hosted debug.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Units {
    pub simd: Simd,
    pub keys: Keys,
    /// Not zero once it has used its keys. From then on it is likely to need them in every run.
    pub uses_keys: u32,
    /// Likewise. Also, QEMU translates code twice if it runs both with and without the SIMD trap.
    pub uses_simd: u32,
    pub pmu: Pmu,
    pub debug: Debug,
}

/// The floating-point, SIMD and SVE registers, but for the [`Vectors`].
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Simd {
    /// Without SVE: V0 to V31.
    pub v: [[u64; 2]; 32],
    /// With SVE.
    pub predicates: Predicates,
    pub status: SimdStatus,
    pub zcr_el1: u64,
}

/// P0 to P15 and FFR, packed at the vector length.
pub(crate) type Predicates = [u8; 17 * MAX_VECTOR / 8];

/// FPSR and FPCR.
pub(crate) type SimdStatus = [u64; 2];

/// Half of SVE's 32 vector registers, packed at the vector length. It fills a granule.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(16))]
pub struct Vectors([u8; 16 * MAX_VECTOR]);

register_bank! {
    /// The keys of pointer authentication.
    pub(crate) struct Keys {
        apiakeylo_el1, apiakeyhi_el1, apibkeylo_el1, apibkeyhi_el1, apdakeylo_el1, apdakeyhi_el1,
        apdbkeylo_el1, apdbkeyhi_el1, apgakeylo_el1, apgakeyhi_el1,
    }
}

register_bank! {
    /// The registers of the PMU that take any value by a plain write.
    pub(crate) struct PmuSettings { pmcr_el0, pmselr_el0, pmccfiltr_el0, pmccntr_el0, pmuserenr_el0 }
}

register_bank! {
    /// The event counter that `PMSELR_EL0` selects.
    pub(crate) struct EventCounter { pmxevtyper_el0, pmxevcntr_el0 }
}

/// The performance monitors. The three sets have a bit for each counter.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Pmu {
    pub settings: PmuSettings,
    pub counting: u64,
    pub interrupting: u64,
    pub overflowed: u64,
    pub events: [EventCounter; 31],
}

impl Pmu {
    #[inline]
    const fn is_enabled(&self) -> bool {
        self.settings.pmcr_el0 & 1 != 0
    }

    /// Whether a run cannot wait for a trap: it counts, interrupts, or is open to EL0. QEMU lets
    /// some of the accesses that `PMUSERENR_EL0` allows pass the trap to EL2.
    #[cfg(target_os = "none")]
    #[inline]
    pub const fn is_needed_at_once(&self) -> bool {
        self.is_enabled() && self.counting != 0
            || self.has_overflowed()
            || self.settings.pmuserenr_el0 != 0
    }

    /// Whether it asserts its interrupt.
    #[inline]
    pub const fn has_overflowed(&self) -> bool {
        self.is_enabled() && self.overflowed & self.interrupting != 0
    }
}

/// A breakpoint or a watchpoint.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Comparator {
    /// `DBGBVR<n>_EL1` or `DBGWVR<n>_EL1`.
    pub value: u64,
    /// `DBGBCR<n>_EL1` or `DBGWCR<n>_EL1`.
    pub control: u64,
}

/// The debug registers. Every access to them traps, so this is always the true copy.
#[derive(Clone, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Debug {
    /// `MDSCR_EL1`.
    pub mdscr: u64,
    /// 1 while the OS lock holds debug exceptions back.
    pub os_lock: u64,
    /// The last that the realm has can also match a context. Those beyond it are zero.
    pub breakpoints: [Comparator; 16],
    /// Those beyond the last that the realm has are zero.
    pub watchpoints: [Comparator; 16],
}

impl Debug {
    /// `MDSCR_EL1.SS`: single steps are on.
    pub const STEP: u64 = 1 << 0;
    /// `MDSCR_EL1.MDE`: breakpoints and watchpoints are on.
    pub const MONITOR: u64 = 1 << 15;
}
