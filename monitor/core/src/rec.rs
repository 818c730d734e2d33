//! The realm execution context: the monitor's record of a virtual CPU.
//!
//! Its registers are in auxiliary granules, which stay locked while it runs. The record itself
//! is locked only for a moment, so no command ever waits for a realm.

use redoubt_abi::call::Refusal;
use redoubt_abi::rmi::{ERROR_REC, RealmFlags, Ripas};
use redoubt_abi::rsi::RipasFlags;
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::Cpu;
use redoubt_hal::vcpu::{Options, Vectors};
use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::granule::{Guard, conditions};
use crate::rtt::Stage2;

/// One for the registers, one for an attestation token, and two more for SVE's vectors.
pub const fn aux_count(options: &Options) -> u64 {
    if options.flags.contains(RealmFlags::SVE) { 4 } else { 2 }
}

/// A realm has fewer than 2 to this power RECs.
pub const MAX_RECS_ORDER: u8 = 10;

#[derive(TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Rec {
    pub identity: Identity,
    /// What its last exit left for the host to finish.
    pub pending: Pending,
    /// The realm has this CPU turned on.
    pub runnable: bool,
    /// A physical CPU is in `REC_ENTER` with it.
    pub running: bool,
    pub _padding: [u8; 6],
}

/// What never changes about a REC. It has copies from the realm, to spare that lock.
#[derive(Clone, Copy, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Identity {
    /// The realm's descriptor.
    pub owner: Pa,
    /// The auxiliary granule that holds a `Vcpu`.
    pub vcpu: Pa,
    /// The auxiliary granule that holds a `Token`.
    pub token: Pa,
    /// With SVE, the auxiliary granules that hold `Vectors`.
    pub vectors: [Pa; 2],
    pub mpidr: u64,
    pub stage2: Stage2,
    pub options: Options,
}

impl Identity {
    /// Locks its vectors, if it has SVE.
    #[inline]
    pub fn lock_vectors<'a>(&self, cpu: &'a Cpu) -> Option<[Guard<'a, Vectors>; 2]> {
        let has_sve = self.options.flags.contains(RealmFlags::SVE);
        has_sve.then(|| self.vectors.map(|pa| Guard::follow(cpu, pa)))
    }
}

/// Unfinished business. The trapped instruction is still the next one, with its registers intact.
#[derive(Clone, Copy, Default, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Pending {
    pub kind: PendingKind,
    /// For the two aborts: the whole syndrome, of which the host saw only part.
    pub esr: u64,
    /// For the two aborts: the whole virtual address.
    pub far: u64,
    /// Empty unless the kind is `RipasChange`.
    pub ripas: RipasChange,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u64)]
pub enum PendingKind {
    #[default]
    Nothing,
    /// A PSCI call that awaits `PSCI_COMPLETE`.
    Psci,
    /// A host call that awaits its results.
    HostCall,
    /// A RIPAS change, which the host may take further until the next entry.
    RipasChange,
    /// An access to an unprotected address, which the host may emulate or fail.
    EmulatableAbort,
    /// An access to an unprotected address, which the host may only fail.
    UnprotectedAbort,
}

/// The part of a realm's request that has not been carried out yet.
#[derive(Clone, Copy, Default, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RipasChange {
    pub base: Ipa,
    pub top: Ipa,
    pub ripas: Ripas,
    pub flags: RipasFlags,
}

impl Rec {
    /// Locks the `rec` argument of a command.
    #[inline]
    pub fn lock(cpu: &Cpu, rec: Pa) -> Result<Guard<'_, Self>, Refusal> {
        Guard::lock(cpu, rec, conditions!(rec, gran_state))
    }

    pub fn require_stopped(&self) -> Result<(), Refusal> {
        ERROR_REC.when("rec_state", self.running)
    }
}

/// The bits of an MPIDR that count. A GICv3 can only name 16 CPUs at affinity level 0.
pub const MPIDR_AFFINITY: u64 = 0xffff_ff0f;

/// The position among its realm's RECs of the one with this `mpidr`.
pub const fn index_of(mpidr: u64) -> u64 {
    (mpidr & MPIDR_AFFINITY) >> 8 << 4 | mpidr & 0xf
}
