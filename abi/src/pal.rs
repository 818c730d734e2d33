//! PALs: pieces of application logic, which the host launches as tiny realms in one call.
//!
//! The calls in this module are a PAL's own. The host's are [`SLAUNCH`](crate::ultra::host::SLAUNCH)
//! and those after it. `docs/pal-calls.md` has the life cycle.

#[cfg(feature = "pal")]
mod block;
#[cfg(feature = "pal")]
mod file;
#[cfg(feature = "pal")]
pub mod quote;
mod sealed;

use core::ops::RangeInclusive;

use zerocopy::{Immutable, IntoBytes, TryFromBytes};

#[cfg(feature = "pal")]
pub use self::block::ControlBlock;
#[cfg(feature = "pal")]
pub use self::file::{Header, Identity, Malformed, identity};
pub use self::sealed::{SealFlags, Sealed, SealedHeader};
use crate::call::{Secret, Status, calls};
use crate::{Ipa, Pa};

/// The numbers of a PAL's calls.
pub const FUNCTIONS: RangeInclusive<u32> = 0xc700_0260..=0xc700_026f;
/// The statuses that are set aside for PALs.
pub const STATUSES: RangeInclusive<u64> = 0x60..=0x7f;

/// The code of [`Event::Faulted`] when a page of the PAL has been changed in DRAM. It is no class.
pub const CORRUPTED: u64 = 0x100;

/// The control block is malformed, or names pages that cannot be protected.
pub const ERROR_CONTROL_BLOCK: Status = Status(0x60);
/// The PAL's file is [`Malformed`].
pub const ERROR_PAL_FILE: Status = Status(0x61);
/// No sePCR is free.
pub const ERROR_NO_SEPCR: Status = Status(0x62);
/// The PAL is running on another CPU.
pub const ERROR_RUNNING: Status = Status(0x63);
/// The handle names no sePCR in the state Quote.
pub const ERROR_SEPCR_STATE: Status = Status(0x64);
/// A realm or another PAL has the VMID.
pub const ERROR_VMID_TAKEN: Status = Status(0x65);
/// The data is changed, or was sealed by another PAL or on another machine.
pub const ERROR_NOT_SEALED_HERE: Status = Status(0x66);
/// The sealed state is not the latest.
pub const ERROR_STALE: Status = Status(0x67);
/// Other PALs have all of the root of trust's slots.
pub const ERROR_NO_SLOT: Status = Status(0x68);

/// How many sePCRs a machine has, and so how many PALs at once.
pub const SEPCRS: usize = 64;
/// For how many PALs the root of trust can remember the latest sealed state.
pub const STATE_SLOTS: u64 = 64;

/// Where a PAL finds its file. Its stack lies below, and its work pages follow the file's last page.
pub const IMAGE_BASE: Ipa = Ipa(0x10_0000);
/// Where a PAL finds the window, which it shares with the host.
pub const WINDOW_BASE: Ipa = Ipa(0x2000_0000);

/// Why `SLAUNCH` has returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u64)]
pub enum Event {
    /// The host has an interrupt to take. The PAL is suspended.
    Interrupted = 0,
    /// Its time slice is over. It is suspended.
    Preempted = 1,
    /// It has called [`SYIELD`] with the code. It is suspended.
    Yielded = 2,
    /// It has called [`SFREE`] with the code. Its pages are the host's again.
    Freed = 3,
    /// The monitor has killed it. The code is the class of its exception, or [`CORRUPTED`].
    Faulted = 4,
}

impl Event {
    /// The event with this `number`, if there is one.
    pub fn from_number(number: u64) -> Option<Self> {
        Self::try_read_from_bytes(number.as_bytes()).ok()
    }
}

calls! {
    /// Suspends the PAL, and tells the host `code`.
    SYIELD = 0xc700_0260,
    fn syield(code: u64) -> ();

    /// Ends and wipes the PAL, and opens its sePCR to a quote, which has `code`.
    SFREE = 0xc700_0261,
    fn sfree(code: u64) -> ();

    /// Extends the PAL's sePCR with `digest`.
    EXTEND = 0xc700_0262,
    fn extend(digest: Secret<[u64; 4]>) -> ();

    /// Gives 256 bits from the CPU's entropy source.
    RANDOM = 0xc700_0263,
    fn random() -> (bits: Secret<[u64; 4]>);

    /// Encrypts the first `size` bytes of the data of the [`Sealed`] page at `page` in place, for
    /// this PAL on this machine, and fills its header in.
    SEAL = 0xc700_0264,
    fn seal(page: Ipa, size: u64, flags: SealFlags) -> ();

    /// Decrypts the [`Sealed`] page at `page` in place, if it was sealed with these `flags`.
    UNSEAL = 0xc700_0265,
    fn unseal(page: Ipa, flags: SealFlags) -> (size: u64);

    /// Makes the state that the PAL has last sealed as fresh the only one that it can unseal.
    COMMIT = 0xc700_0266,
    fn commit() -> ();

    /// Copies the host's page at `src`, which the control block must allow, to the PAL's at `page`.
    READ_HOST = 0xc700_0267,
    fn read_host(page: Ipa, src: Pa) -> ();
}
