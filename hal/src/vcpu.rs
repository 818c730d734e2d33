//! The state of a realm's virtual CPU, and what it takes to run one.

pub(crate) mod units;

use redoubt_abi::Pa;
use redoubt_abi::call::Registers;
use redoubt_abi::rmi::{GicEntry, RealmFlags, Timers};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use self::units::Units;
pub use self::units::{Comparator, Debug, Unit, Vectors};
use crate::translation::Translation;

/// PSTATE with debug exceptions, system errors and interrupts masked.
pub(crate) const PSTATE_MASKED: u64 = 0b1111 << 6;

/// The registers that every exception saves.
#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Context {
    /// X0 to X30.
    pub x: [u64; 31],
    /// The next instruction.
    pub pc: u64,
    pub(crate) pstate: u64,
}

impl Context {
    /// About to run `pc` at exception `level`, on that level's stack, with everything masked.
    pub(crate) fn new(level: u64, pc: u64, arguments: &[u64]) -> Self {
        let mut x = [0; 31];
        x[..arguments.len()].copy_from_slice(arguments);
        Self { x, pc, pstate: PSTATE_MASKED | level << 2 | 1 }
    }

    /// The registers of an SMC.
    #[inline]
    pub fn call(&mut self) -> &mut Registers {
        self.x.first_chunk_mut().expect("a call uses fewer than 31 registers")
    }

    /// Goes on after an instruction of `length` bytes that trapped and has been emulated.
    #[inline]
    pub fn skip_instruction(&mut self, length: u64) {
        const BRANCH_TYPE: u64 = 0b11 << 10;
        const SOFTWARE_STEP: u64 = 1 << 21;
        self.pc = self.pc.wrapping_add(length);
        self.pstate &= !(BRANCH_TYPE | SOFTWARE_STEP);
    }

    /// Whether it runs at EL0 or EL1, in AArch64.
    pub fn is_below_el2(&self) -> bool {
        matches!(self.pstate & 0b11111, 0b00000 | 0b00100 | 0b00101)
    }

    /// Whether it runs at EL0.
    pub fn is_at_el0(&self) -> bool {
        self.pstate & 0b1100 == 0
    }
}

register_bank! {
    /// Every EL0 and EL1 register that a realm can reach without a trap, or that changes how it
    /// runs. The timers, the GIC and the [`Units`] are kept apart.
    pub(crate) struct El1Registers {
        sp_el0, sp_el1, elr_el1, spsr_el1, esr_el1, far_el1, afsr0_el1, afsr1_el1, vbar_el1,
        sctlr_el1, cpacr_el1, csselr_el1, cntkctl_el1, vdisr_el2,
        tcr_el1, ttbr0_el1, ttbr1_el1, mair_el1, amair_el1, par_el1, contextidr_el1,
        tpidr_el0, tpidrro_el0, tpidr_el1,
    }
}

register_bank! {
    /// The part of the virtual GIC that the host cannot set. Five priority bits need no more.
    pub(crate) struct PrivateGic { ich_vmcr_el2, ich_ap0r0_el2, ich_ap1r0_el2 }
}

/// A virtual CPU's registers, while it does not run.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Vcpu {
    /// The general registers.
    pub context: Context,
    /// The timers, as the host last saw them.
    pub timers: Timers,
    pub(crate) el1: El1Registers,
    pub(crate) gic: PrivateGic,
    pub(crate) units: Units,
    /// One more than the index of the CPU that last ran it, or 0.
    pub(crate) last_cpu: u64,
}

impl Vcpu {
    /// A CPU just out of reset, with `arguments` in X0 and up.
    pub fn new(pc: u64, arguments: &[u64]) -> Self {
        /// The MMU and the caches are off. The bits that are set were RES1 in Armv8.0.
        const SCTLR_AT_RESET: u64 = 0x30d0_0800;
        let mut vcpu = Self::new_zeroed();
        vcpu.context = Context::new(1, pc, arguments);
        vcpu.el1.sctlr_el1 = SCTLR_AT_RESET;
        vcpu.units.debug.os_lock = 1;
        vcpu
    }

    /// The same, with its stack pointer at `top`.
    #[must_use]
    pub fn with_stack(mut self, top: u64) -> Self {
        self.el1.sp_el1 = top;
        self
    }

    /// A copy that no physical CPU has run.
    pub fn detached(&self) -> Self {
        Self {
            last_cpu: 0,
            ..Self::read_from_bytes(self.as_bytes()).expect("the sizes are the same")
        }
    }

    /// Whether its PMU asserts its interrupt.
    #[inline]
    pub const fn pmu_has_overflowed(&self) -> bool {
        self.units.pmu.has_overflowed()
    }
}

/// What a realm's CPUs have, of all that the host can choose.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Options {
    /// LPA2, SVE and the PMU.
    pub flags: RealmFlags,
    /// With SVE: the length of a vector in units of 128 bits, minus one.
    pub sve_length: u8,
    /// With the PMU: how many event counters.
    pub pmu_counters: u8,
    /// How many breakpoints.
    pub breakpoints: u8,
    /// How many watchpoints.
    pub watchpoints: u8,
    /// Zero.
    pub _padding: [u8; 4],
}

/// Everything about a run that is not the virtual CPU's own state.
pub struct RunSetup<'a> {
    /// The REC, which tells one virtual CPU from another.
    pub rec: Pa,
    /// What the virtual CPU reads as its affinity.
    pub mpidr: u64,
    /// Its memory.
    pub translation: Translation,
    /// Its features, checked already.
    pub options: &'a Options,
    /// Its interrupts, checked already.
    pub gic: &'a GicEntry,
    /// How far its counters are behind the machine's.
    pub counter_offset: u64,
    /// Whether WFI traps.
    pub trap_wfi: bool,
    /// Whether WFE traps.
    pub trap_wfe: bool,
}

/// Why a virtual CPU stopped.
#[derive(Clone, Copy, Debug)]
pub enum Trap {
    /// A synchronous exception, with its syndrome.
    Sync(u64),
    /// A physical interrupt.
    Irq,
    /// A physical fast interrupt.
    Fiq,
    /// A system error, with its syndrome.
    SError(u64),
}

/// Where an abort happened.
#[derive(Clone, Copy, Debug, Default)]
pub struct FaultAddress {
    /// `FAR_EL2`: the virtual address.
    pub far: u64,
    /// `HPFAR_EL2`: the granule's IPA, shifted right by 8.
    pub hpfar: u64,
}

/// What the physical CPU has.
#[derive(Clone, Copy, Default)]
pub struct Capabilities {
    /// How many GIC list registers.
    pub list_registers: u8,
    /// How many bits in an interrupt's number.
    pub interrupt_id_bits: u8,
    /// How many breakpoints.
    pub breakpoints: u8,
    /// How many watchpoints.
    pub watchpoints: u8,
    /// How many event counters the PMU has.
    pub pmu_counters: u8,
    /// The length of the longest SVE vector in units of 128 bits, minus one.
    pub sve_length: u8,
    /// `ID_AA64PFR0_EL1` and `ID_AA64PFR1_EL1`.
    pub pfr: [u64; 2],
    /// `ID_AA64ZFR0_EL1`.
    pub zfr0: u64,
    /// `ID_AA64DFR0_EL1`.
    pub dfr0: u64,
    /// `ID_AA64ISAR0_EL1` to `ID_AA64ISAR2_EL1`.
    pub isar: [u64; 3],
    /// `ID_AA64MMFR0_EL1` to `ID_AA64MMFR2_EL1`.
    pub mmfr: [u64; 3],
}
