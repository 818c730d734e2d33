//! All that leaves a realm.
//!
//! The host's page is built from zeros, and [`Exit::declassify`] is the only code that writes to it.

use redoubt_abi::GRANULE_SIZE;
use redoubt_abi::psci;
use redoubt_abi::rmi::{ExitReason, GicExit, RecExit};
use redoubt_abi::rsi::HostCall;
use redoubt_abi::smccc::SMC64;
use redoubt_hal::vcpu::{FaultAddress, Vcpu};
use zerocopy::FromZeros;

use super::syndrome::Syndrome;
use super::syndrome::field::{AET, CRM, CRN, EA, EC, FNV, FSC, IDS, ISV, OP0, OP1, OP2};
use super::syndrome::field::{SAS, SET, SF, TI, WNR};
use crate::rec::{Pending, PendingKind, RipasChange};

/// A stage 2 fault.
#[derive(Clone, Copy)]
pub struct Fault {
    pub syndrome: Syndrome,
    pub address: FaultAddress,
}

/// Why the host gets its CPU back.
#[expect(clippy::large_enum_variant, reason = "there is no heap")]
pub enum Exit {
    /// An interrupt for the host, or a change in a timer's output.
    Irq,
    /// A page has been changed in DRAM. The host learns that when it tries to enter again.
    Corrupted,
    Fiq,
    SError(Syndrome),
    /// WFI or WFE, with the deadline of their timed forms.
    Wait {
        syndrome: Syndrome,
        timeout: u64,
    },
    /// A write to a GIC register that concerns other virtual CPUs.
    GicWrite {
        syndrome: Syndrome,
        value: u64,
    },
    /// A protected address has no memory.
    Missing(Fault),
    /// The same, where the results of a host call have to go.
    MissingForHostCall(Fault),
    /// An unprotected address has no memory, and the access is too complex to emulate.
    Unprotected(Fault),
    /// A load or store that the host may emulate, with the bytes stored.
    Mmio {
        fault: Fault,
        stored: u64,
    },
    /// A PSCI call, with only the arguments that it has.
    Psci {
        function: u32,
        arguments: [u64; 3],
    },
    RipasChange(RipasChange),
    HostCall(HostCall),
}

impl Exit {
    /// What the host sees. Delivering interrupts is its job, so it sees their sources on every exit.
    #[inline]
    pub fn declassify(&self, gic: GicExit, vcpu: &Vcpu, counter_offset: u64) -> RecExit {
        let mut out = RecExit::new_zeroed();
        out.gic = gic;
        out.timers = vcpu.timers;
        out.pmu_ovf_status = vcpu.pmu_has_overflowed().into();
        out.exit_reason = match self {
            Self::Irq | Self::Corrupted => ExitReason::Irq,
            Self::Fiq => ExitReason::Fiq,
            Self::SError(syndrome) => {
                out.esr = syndrome.only(&[EC, IDS, AET, EA, FSC]);
                ExitReason::SError
            }
            Self::Wait { syndrome, timeout } => {
                out.esr = syndrome.only(&[EC, TI]);
                out.gprs[0] = *timeout;
                ExitReason::Sync
            }
            Self::GicWrite { syndrome, value } => {
                out.esr = syndrome.only(&[EC, OP0, OP1, CRN, CRM, OP2]);
                out.gprs[0] = *value;
                ExitReason::Sync
            }
            // A4.3.4.3 adds IL for an unprotected address, where it is always 1. Arm's compliance
            // suite requires 0, as Arm's own RMM gives.
            Self::Missing(fault) | Self::MissingForHostCall(fault) | Self::Unprotected(fault) => {
                out.esr = fault.syndrome.only(&[EC, SET, FNV, EA, FSC]);
                out.hpfar = fault.address.hpfar;
                ExitReason::Sync
            }
            Self::Mmio { fault, stored } => {
                out.esr = fault.syndrome.only(&[EC, SET, FNV, EA, FSC, ISV, SAS, SF, WNR]);
                out.hpfar = fault.address.hpfar;
                out.far = fault.address.far % GRANULE_SIZE as u64;
                out.gprs[0] = *stored;
                ExitReason::Sync
            }
            Self::Psci { function, arguments } => {
                out.gprs[0] = (*function).into();
                out.gprs[1..4].copy_from_slice(arguments);
                ExitReason::Psci
            }
            Self::RipasChange(change) => {
                out.ripas_base = change.base;
                out.ripas_top = change.top;
                out.ripas_value = change.ripas as u64;
                ExitReason::RipasChange
            }
            Self::HostCall(call) => {
                out.imm = call.imm.into();
                out.gprs = call.gprs;
                ExitReason::HostCall
            }
        } as u64;
        if counter_offset != 0 {
            self.shift_deadlines(&mut out, counter_offset.cast_signed());
        }
        out
    }

    /// The host sees an imported realm's deadlines on its own counter, as it does any other's.
    #[cold]
    fn shift_deadlines(&self, out: &mut RecExit, offset: i64) {
        let is_timed =
            matches!(self, Self::Wait { syndrome, .. } if syndrome.timeout_register().is_some());
        let timeout = is_timed.then_some(&mut out.gprs[0]);
        for deadline in
            [&mut out.timers.cntp.cval, &mut out.timers.cntv.cval].into_iter().chain(timeout)
        {
            *deadline = deadline.saturating_add_signed(offset);
        }
    }

    /// What the next entry has to finish.
    #[inline]
    pub fn pending(&self) -> Pending {
        let only = |kind| Pending { kind, ..Pending::default() };
        let abort = |kind, fault: &Fault| Pending {
            esr: fault.syndrome.0,
            far: fault.address.far,
            ..only(kind)
        };
        match self {
            Self::Mmio { fault, .. } => abort(PendingKind::EmulatableAbort, fault),
            Self::Unprotected(fault) => abort(PendingKind::UnprotectedAbort, fault),
            Self::HostCall(_) | Self::MissingForHostCall(_) => only(PendingKind::HostCall),
            Self::RipasChange(change) => {
                Pending { ripas: *change, ..only(PendingKind::RipasChange) }
            }
            Self::Psci { function, .. }
                if matches!(function | SMC64, psci::CPU_ON | psci::AFFINITY_INFO) =>
            {
                only(PendingKind::Psci)
            }
            _ => Pending::default(),
        }
    }

    pub fn ends_realm(&self) -> bool {
        matches!(self, Self::Corrupted)
    }

    pub fn turns_cpu_off(&self) -> bool {
        matches!(self, Self::Psci { function: psci::CPU_OFF, .. })
    }
}
