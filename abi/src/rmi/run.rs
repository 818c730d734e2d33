//! The page through which the host and a running REC talk. Start from `new_zeroed()`.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::call::flags;
use crate::{Ipa, assert_layout};

/// The most list registers that a GICv3 can have.
pub const MAX_LIST_REGISTERS: usize = 16;

flags! {
    /// The host's answer to the last exit, and its wishes for this run.
    EnterFlags {
        /// The host has emulated the access that caused the last exit.
        EMULATED_MMIO = 0,
        /// The last exit's access to an unprotected address ends in an external abort.
        INJECT_SEA = 1,
        /// Exit on WFI.
        TRAP_WFI = 2,
        /// Exit on WFE.
        TRAP_WFE = 3,
        /// The host refuses the rest of the RIPAS change that the realm asked for.
        REJECT_RIPAS = 4,
    }
}

/// Why a REC exited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum ExitReason {
    /// A synchronous exception, which `esr` describes.
    Sync = 0,
    /// An interrupt for the host, or a change in the output of the realm's timers.
    Irq = 1,
    /// A fast interrupt for the host.
    Fiq = 2,
    /// A PSCI call, in `gprs`.
    Psci = 3,
    /// The realm wants the RIPAS of a range changed.
    RipasChange = 4,
    /// `RSI_HOST_CALL`.
    HostCall = 5,
    /// A system error.
    SError = 6,
}

/// The part of the virtual GIC that the host sets.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct GicEntry {
    /// `ICH_HCR_EL2`.
    pub hcr: u64,
    /// `ICH_LR<n>_EL2`.
    pub lrs: [u64; MAX_LIST_REGISTERS],
}

/// The part of the virtual GIC that the host sees.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct GicExit {
    /// `ICH_HCR_EL2`.
    pub hcr: u64,
    /// `ICH_LR<n>_EL2`.
    pub lrs: [u64; MAX_LIST_REGISTERS],
    /// `ICH_MISR_EL2`.
    pub misr: u64,
    /// `ICH_VMCR_EL2`.
    pub vmcr: u64,
}

/// One of a realm's timers.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Timer {
    /// Its control register.
    pub ctl: u64,
    /// Its compare value.
    pub cval: u64,
}

impl Timer {
    /// Whether it is enabled, unmasked and due.
    pub const fn is_asserted(self) -> bool {
        self.ctl & 0b111 == 0b101
    }
}

/// A realm's EL1 timers.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Timers {
    /// The physical timer.
    pub cntp: Timer,
    /// The virtual timer.
    pub cntv: Timer,
}

/// What the host passes in, without the unused second half of its 0x800 bytes.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct RecEnter {
    /// The answer to the last exit, and wishes for this run.
    pub flags: EnterFlags,
    _008: [u64; 0x3f],
    /// The results of a host call. The first is also the value of an emulated load.
    pub gprs: [u64; 31],
    _2f8: u64,
    /// Virtual interrupts.
    pub gic: GicEntry,
    _388: [u64; 0xf],
}

assert_layout!(RecEnter, 0x400, { gprs @ 0x200, gic @ 0x300 });

/// What the host gets back. A field that the exit does not call for is zero.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct RecExit {
    /// An [`ExitReason`].
    pub exit_reason: u64,
    _008: [u64; 0x1f],
    /// The part of the syndrome that the host needs.
    pub esr: u64,
    /// The offset of an emulatable access within its granule.
    pub far: u64,
    /// The faulting granule, as `HPFAR_EL2` encodes it.
    pub hpfar: u64,
    _118: [u64; 0x1d],
    /// The arguments of a host call or a PSCI call, or the value of an emulatable store.
    pub gprs: [u64; 31],
    _2f8: u64,
    /// Virtual interrupts.
    pub gic: GicExit,
    _398: [u64; 0xd],
    /// The timers, whose interrupts the host makes virtual.
    pub timers: Timers,
    _420: [u64; 0x1c],
    /// The start of a RIPAS change.
    pub ripas_base: Ipa,
    /// The end of a RIPAS change.
    pub ripas_top: Ipa,
    /// The [`Ripas`](super::Ripas) that the realm wants.
    pub ripas_value: u64,
    _518: [u64; 0x1d],
    /// A host call's immediate.
    pub imm: u64,
    _608: [u64; 0x1f],
    /// Whether the realm's PMU has overflowed.
    pub pmu_ovf_status: u64,
    _708: [u64; 0x1f],
}

assert_layout!(RecExit, 0x800, {
    esr @ 0x100, far @ 0x108, hpfar @ 0x110, gprs @ 0x200, gic @ 0x300, timers @ 0x400,
    ripas_base @ 0x500, ripas_top @ 0x508, ripas_value @ 0x510, imm @ 0x600, pmu_ovf_status @ 0x700,
});

/// The whole page.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct RecRun {
    /// What the host passes in.
    pub enter: RecEnter,
    _400: [u64; 0x80],
    /// What the host gets back.
    pub exit: RecExit,
}

assert_layout!(RecRun, 0x1000, { exit @ 0x800 });
