//! The realm descriptor.

use redoubt_abi::Pa;
use redoubt_abi::call::Refusal;
use redoubt_abi::measurement::{HashAlgorithm, Measurement, REM_COUNT};
use redoubt_abi::rmi::{ERROR_REALM, ERROR_REALM_CORRUPTED};
use redoubt_hal::Cpu;
use redoubt_hal::vcpu::Options;
use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::granule::{Guard, conditions};
use crate::rtt::Stage2;

/// Where a realm is in its life. It moves down this list, except from `Paused` back to `Active`.
#[derive(Clone, Copy, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum RealmState {
    /// The host is building it, and all that it does is measured.
    New,
    /// The host is importing it.
    Arriving,
    /// It can run.
    Active,
    /// Its RECs are being exported, or have been.
    Paused,
    /// It has been handed over, and runs elsewhere if at all.
    Gone,
    /// It has turned itself off.
    SystemOff,
    /// A page of its memory has been changed in DRAM.
    Corrupted,
}

#[derive(TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Realm {
    pub state: RealmState,
    pub hash: HashAlgorithm,
    pub _padding: [u8; 2],
    /// How many RECs it has now.
    pub live_recs: u32,
    /// How many RECs it has ever had, which is also the index of the next.
    pub created_recs: u64,
    pub options: Options,
    pub stage2: Stage2,
    pub rim: Measurement,
    pub rems: [Measurement; REM_COUNT],
    /// The personalization value.
    pub rpv: [u8; 64],
    /// How far its counters are behind the machine's. Zero unless it was imported.
    pub counter_offset: u64,
}

/// A realm's descriptor, with what the ultracalls keep after it. That starts as zeros.
#[derive(TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Extended {
    pub realm: Realm,
    #[cfg(feature = "esm")]
    pub esm: crate::esm::Esm,
    #[cfg(feature = "movable")]
    pub movable: crate::movable::Movable,
}

impl Realm {
    /// Locks the `rd` argument of a command.
    #[inline]
    pub fn lock(cpu: &Cpu, rd: Pa) -> Result<Guard<'_, Self>, Refusal> {
        Guard::lock(cpu, rd, conditions!(rd))
    }

    /// The failure condition of a command that finishes a REC's request, which is on its way to
    /// another realm or from one.
    pub fn require_in_place(&self) -> Result<(), Refusal> {
        let moves =
            matches!(self.state, RealmState::Arriving | RealmState::Paused | RealmState::Gone);
        ERROR_REALM.when("realm_moving", moves)
    }

    /// Ends it, as a page of its memory has been changed in DRAM. Returns what to tell the host.
    #[cold]
    pub fn end_as_corrupted(&mut self) -> Refusal {
        // In any other state it cannot run, or will find the page itself.
        if matches!(self.state, RealmState::Active | RealmState::Paused) {
            self.state = RealmState::Corrupted;
        }
        ERROR_REALM_CORRUPTED.because("corrupted")
    }

    /// The failure condition of a command that would let it run, here or elsewhere.
    pub fn require_intact(&self) -> Result<(), Refusal> {
        ERROR_REALM_CORRUPTED.when("corrupted", self.state == RealmState::Corrupted)
    }

    /// The failure condition of every command that changes the RIM.
    pub fn require_new(&self) -> Result<(), Refusal> {
        ERROR_REALM.when("realm_state", self.state != RealmState::New)
    }
}
