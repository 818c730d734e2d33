//! The Realm Services Interface: what a realm asks of the RMM.

use core::ops::RangeInclusive;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::call::{Status, calls, flags};
use crate::{Ipa, assert_layout};

/// The function numbers that are set aside for it.
pub const FUNCTIONS: RangeInclusive<u32> = 0xc400_0190..=0xc400_01af;

/// Version 1.0, as [`VERSION`] encodes it.
pub const REVISION: u64 = 0x1_0000;

/// An argument is wrong.
pub const ERROR_INPUT: Status = Status(1);
/// The REC is in the wrong state.
pub const ERROR_STATE: Status = Status(2);
/// The call has made progress, and has to be made again.
pub const INCOMPLETE: Status = Status(3);

flags! {
    /// What [`IPA_STATE_SET`] may change.
    RipasFlags {
        /// Also addresses whose content the host has destroyed.
        CHANGE_DESTROYED = 0,
    }
}

/// What [`REALM_CONFIG`] writes.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct RealmConfig {
    /// The width of the IPA space, in bits. Its upper half is unprotected.
    pub ipa_width: u64,
    /// A [`HashAlgorithm`](crate::measurement::HashAlgorithm).
    pub hash_algo: u8,
    _009: [u8; 0x1f7],
    /// The personalization value.
    pub rpv: [u8; 64],
    _240: [u8; 0xdc0],
}

assert_layout!(RealmConfig, 0x1000, { hash_algo @ 0x8, rpv @ 0x200 });

/// The arguments and then the results of a [`HOST_CALL`], aligned to its size.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct HostCall {
    /// Like the immediate of an HVC instruction.
    pub imm: u16,
    _02: [u8; 6],
    /// Like X0 to X30.
    pub gprs: [u64; 31],
}

assert_layout!(HostCall, 0x100, { gprs @ 0x8 });

calls! {
    /// Agrees on a version of the interface.
    VERSION = 0xc400_0190,
    fn version(requested: u64) -> (lower: u64, higher: u64);

    /// Reads a feature register. All are zero in this version.
    FEATURES = 0xc400_0191,
    fn features(index: u64) -> (value: u64);

    /// Reads the RIM (0) or a REM (1 to 4).
    MEASUREMENT_READ = 0xc400_0192,
    fn measurement_read(index: u64) -> (value: [u64; 8]);

    /// Extends a REM with the first `size` bytes of `value`.
    MEASUREMENT_EXTEND = 0xc400_0193,
    fn measurement_extend(index: u64, size: u64, value: [u64; 8]) -> ();

    /// Starts a token that answers `challenge`. It has `size` bytes at most.
    ATTESTATION_TOKEN_INIT = 0xc400_0194,
    fn attestation_token_init(challenge: [u64; 8]) -> (size: u64);

    /// Writes the token's next `len` bytes into a granule. [`INCOMPLETE`] until the last.
    ATTESTATION_TOKEN_CONTINUE = 0xc400_0195,
    fn attestation_token_continue(addr: Ipa, offset: u64, size: u64) -> (len: u64);

    /// Writes the [`RealmConfig`] to a granule of the realm.
    REALM_CONFIG = 0xc400_0196,
    fn realm_config(addr: Ipa) -> ();

    /// Asks the host to change a range's [`Ripas`](crate::rmi::Ripas). `new_base` is how far it got.
    IPA_STATE_SET = 0xc400_0197,
    fn ipa_state_set(base: Ipa, top: Ipa, ripas: u64, flags: RipasFlags) -> (new_base: Ipa, rejected: u64);

    /// Reads the [`Ripas`](crate::rmi::Ripas) at `base`, and how far it reaches at least.
    IPA_STATE_GET = 0xc400_0198,
    fn ipa_state_get(base: Ipa, top: Ipa) -> (out_top: Ipa, ripas: u64);

    /// Calls the host, with the [`HostCall`] at `addr`.
    HOST_CALL = 0xc400_0199,
    fn host_call(addr: Ipa) -> ();
}
