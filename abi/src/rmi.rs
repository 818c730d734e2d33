//! The Realm Management Interface: how the host builds, runs and destroys realms.

mod features;
mod params;
mod run;

use core::ops::RangeInclusive;

use zerocopy::{Immutable, IntoBytes, TryFromBytes};

pub use self::features::Features;
pub use self::params::{MAX_REC_AUX, RealmFlags, RealmParams, RecFlags, RecParams};
pub use self::run::{
    EnterFlags, ExitReason, GicEntry, GicExit, MAX_LIST_REGISTERS, RecEnter, RecExit, RecRun,
    Timer, Timers,
};
use crate::call::{Status, calls, flags};
use crate::{Ipa, Pa};

/// Version 1.0, as [`VERSION`] encodes it.
pub const REVISION: u64 = 0x1_0000;

/// The function numbers that EL3 passes on to the RMM.
pub const FUNCTIONS: RangeInclusive<u32> = 0xc400_0150..=0xc400_018e;

/// An argument is wrong.
pub const ERROR_INPUT: Status = Status(1);
/// The realm is in the wrong state.
pub const ERROR_REALM: Status = Status(2);
/// From [`REC_ENTER`]: the realm has turned itself off. This is [`ERROR_REALM`] with index 1.
pub const ERROR_REALM_OFF: Status = Status(0x102);
/// The realm has ended because its memory was changed in DRAM. This is [`ERROR_REALM`] with index 2,
/// which only a machine with a memory-encryption engine gives.
pub const ERROR_REALM_CORRUPTED: Status = Status(0x202);
/// The REC is in the wrong state.
pub const ERROR_REC: Status = Status(3);

/// An RTT walk ended early, or at the wrong kind of entry, at this `level`. Level -1 is 0xff.
pub const fn error_rtt(level: u8) -> Status {
    Status(4 | (level as u64) << 8)
}

flags! {
    /// How [`DATA_CREATE`] measures a granule.
    DataFlags {
        /// Measure the content as well as the address.
        MEASURE_CONTENT = 0,
    }
}

/// A realm IPA state: what the realm may expect at a protected address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u64)]
pub enum Ripas {
    /// Nothing: an access is an external abort.
    #[default]
    Empty = 0,
    /// Private memory.
    Ram = 1,
    /// The host took away what was here.
    Destroyed = 2,
}

/// What [`RTT_READ_ENTRY`] says of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum EntryState {
    /// It maps nothing.
    Unassigned = 0,
    /// It maps memory.
    Assigned = 1,
    /// It points to a table of the next level.
    Table = 2,
}

calls! {
    /// Agrees on a version of the interface.
    VERSION = 0xc400_0150,
    fn version(requested: u64) -> (lower: u64, higher: u64);

    /// Hands a granule to the Realm world.
    GRANULE_DELEGATE = 0xc400_0151,
    fn granule_delegate(addr: Pa) -> ();

    /// Takes an unused granule back, wiped.
    GRANULE_UNDELEGATE = 0xc400_0152,
    fn granule_undelegate(addr: Pa) -> ();

    /// Gives a new realm a measured copy of the host's granule `src`.
    DATA_CREATE = 0xc400_0153,
    fn data_create(rd: Pa, data: Pa, ipa: Ipa, src: Pa, flags: DataFlags) -> ();

    /// Gives a realm a wiped granule.
    DATA_CREATE_UNKNOWN = 0xc400_0154,
    fn data_create_unknown(rd: Pa, data: Pa, ipa: Ipa) -> ();

    /// Takes a granule from a realm. `top` is the next live entry of the table reached.
    DATA_DESTROY = 0xc400_0155,
    fn data_destroy(rd: Pa, ipa: Ipa) -> (data: Pa, top: Ipa);

    /// Fixes a realm's initial measurement, and lets it run.
    REALM_ACTIVATE = 0xc400_0157,
    fn realm_activate(rd: Pa) -> ();

    /// Creates a realm from the [`RealmParams`] at `params`.
    REALM_CREATE = 0xc400_0158,
    fn realm_create(rd: Pa, params: Pa) -> ();

    /// Destroys a realm that has nothing left but its root tables.
    REALM_DESTROY = 0xc400_0159,
    fn realm_destroy(rd: Pa) -> ();

    /// Gives a new realm a virtual CPU, from the [`RecParams`] at `params`.
    REC_CREATE = 0xc400_015a,
    fn rec_create(rd: Pa, rec: Pa, params: Pa) -> ();

    /// Destroys a REC that is not running.
    REC_DESTROY = 0xc400_015b,
    fn rec_destroy(rec: Pa) -> ();

    /// Runs a REC until it needs the host. `run` is a [`RecRun`].
    REC_ENTER = 0xc400_015c,
    fn rec_enter(rec: Pa, run: Pa) -> ();

    /// Adds a table of `level`, which maps what its parent entry did.
    RTT_CREATE = 0xc400_015d,
    fn rtt_create(rd: Pa, rtt: Pa, ipa: Ipa, level: i64) -> ();

    /// Removes a table that holds no private memory and no table.
    RTT_DESTROY = 0xc400_015e,
    fn rtt_destroy(rd: Pa, ipa: Ipa, level: i64) -> (rtt: Pa, top: Ipa);

    /// Maps the host's memory, given as a stage 2 descriptor, at an unprotected address.
    RTT_MAP_UNPROTECTED = 0xc400_015f,
    fn rtt_map_unprotected(rd: Pa, ipa: Ipa, level: i64, desc: u64) -> ();

    /// Reads an entry. `state` is an [`EntryState`], and `ripas` a [`Ripas`].
    RTT_READ_ENTRY = 0xc400_0161,
    fn rtt_read_entry(rd: Pa, ipa: Ipa, level: i64) -> (level: u64, state: u64, desc: u64, ripas: u64);

    /// Removes a mapping at an unprotected address.
    RTT_UNMAP_UNPROTECTED = 0xc400_0162,
    fn rtt_unmap_unprotected(rd: Pa, ipa: Ipa, level: i64) -> (top: Ipa);

    /// Names the REC that a realm's PSCI call is about, so that the call can end.
    PSCI_COMPLETE = 0xc400_0164,
    fn psci_complete(calling_rec: Pa, target_rec: Pa, status: u64) -> ();

    /// Reads a feature register. Number 0 holds [`Features`].
    FEATURES = 0xc400_0165,
    fn features(index: u64) -> (value: u64);

    /// Replaces a table whose entries are all alike with one entry in its parent.
    RTT_FOLD = 0xc400_0166,
    fn rtt_fold(rd: Pa, ipa: Ipa, level: i64) -> (rtt: Pa);

    /// How many auxiliary granules each of this realm's RECs needs.
    REC_AUX_COUNT = 0xc400_0167,
    fn rec_aux_count(rd: Pa) -> (aux_count: u64);

    /// Declares a range of a new realm to be RAM, and measures that.
    RTT_INIT_RIPAS = 0xc400_0168,
    fn rtt_init_ripas(rd: Pa, base: Ipa, top: Ipa) -> (out_top: Ipa);

    /// Carries out part of the RIPAS change that a REC asked for.
    RTT_SET_RIPAS = 0xc400_0169,
    fn rtt_set_ripas(rd: Pa, rec: Pa, base: Ipa, top: Ipa) -> (out_top: Ipa);
}
