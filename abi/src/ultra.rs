//! Ultracalls: what Redoubt adds to Arm's interfaces, as vendor SMCs. None changes a standard call.
//!
//! The host and realms have different ones, and each finds its own with `DISCOVER`. Another
//! monitor answers that with `NOT_SUPPORTED`.

use core::ops::RangeInclusive;

use sha2::{Digest, Sha512};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::assert_layout;
use crate::call::{Status, flags};
use crate::measurement::Measurement;

/// The function numbers of all ultracalls.
pub const FUNCTIONS: RangeInclusive<u32> = 0xc700_0200..=0xc700_02ff;

/// What `DISCOVER` returns in X1: "Redoubt" and a zero, in little-endian.
pub const SIGNATURE: u64 = u64::from_le_bytes(*b"Redoubt\0");
/// What `DISCOVER` returns in X2: version 1.0.
pub const REVISION: u64 = 0x1_0000;

/// An argument is wrong.
pub const ERROR_INPUT: Status = crate::rsi::ERROR_INPUT;
/// The realm's owner has not signed its RIM.
pub const ERROR_NOT_APPROVED: Status = Status(0x10);
/// The machine has no root of trust.
pub const ERROR_NO_ROOT_OF_TRUST: Status = Status(0x11);

/// The results of `DISCOVER`, for a caller that has these `calls`.
pub fn discovery(calls: &[u32], function: u64) -> (u64, u64, u64) {
    (SIGNATURE, REVISION, calls.iter().any(|&call| u64::from(call) == function).into())
}

/// The most granules that a range call takes. It never crosses a multiple of this many.
pub const MAX_RANGE: u64 = 512;
/// The most granules that [`host::DATA_CREATE_RANGE`] takes.
pub const MAX_COPIED_RANGE: u64 = 32;

/// The host's ultracalls.
///
/// A range call does what its standard command would for the first `done` of `count` consecutive
/// granules. If the command would refuse the first, it refuses in the same way. Otherwise `done` is
/// at least 1.
pub mod host {
    use crate::rmi::DataFlags;
    use crate::{Ipa, Pa};

    crate::call::calls! {
        /// Names the monitor, and says whether the caller has the ultracall `function`.
        DISCOVER = 0xc700_0200,
        fn discover(function: u64) -> (signature: u64, revision: u64, present: u64);

        /// [`GRANULE_DELEGATE`](crate::rmi::GRANULE_DELEGATE) for a range.
        GRANULE_DELEGATE_RANGE = 0xc700_0210,
        fn granule_delegate_range(addr: Pa, count: u64) -> (done: u64);

        /// [`GRANULE_UNDELEGATE`](crate::rmi::GRANULE_UNDELEGATE) for a range.
        GRANULE_UNDELEGATE_RANGE = 0xc700_0211,
        fn granule_undelegate_range(addr: Pa, count: u64) -> (done: u64);

        /// [`DATA_CREATE`](crate::rmi::DATA_CREATE) for a range.
        DATA_CREATE_RANGE = 0xc700_0212,
        fn data_create_range(rd: Pa, data: Pa, ipa: Ipa, src: Pa, flags: DataFlags, count: u64)
            -> (done: u64);

        /// [`DATA_CREATE_UNKNOWN`](crate::rmi::DATA_CREATE_UNKNOWN) for a range.
        DATA_CREATE_UNKNOWN_RANGE = 0xc700_0213,
        fn data_create_unknown_range(rd: Pa, data: Pa, ipa: Ipa, count: u64) -> (done: u64);

        /// [`DATA_DESTROY`](crate::rmi::DATA_DESTROY) for a range, as far as its granules follow
        /// one another from `data` on.
        DATA_DESTROY_RANGE = 0xc700_0214,
        fn data_destroy_range(rd: Pa, ipa: Ipa, count: u64) -> (data: Pa, top: Ipa, done: u64);
    }
}

/// A realm's ultracalls.
pub mod realm {
    use super::SealingFlags;
    use crate::Ipa;
    use crate::call::Secret;

    crate::call::calls! {
        /// Names the monitor, and says whether the caller has the ultracall `function`.
        DISCOVER = 0xc700_0200,
        fn discover(function: u64) -> (signature: u64, revision: u64, present: u64);

        /// Gives a 256-bit key that depends on the machine, its firmware's signer, the realm's
        /// owner and `label`. Without [`SealingFlags::THIS_GUEST`], `approval` is the address of
        /// the owner's [`Approval`](super::Approval) of the realm.
        SEALING_KEY = 0xc700_0201,
        fn sealing_key(flags: SealingFlags, approval: Ipa, label: [u64; 4])
            -> (key: Secret<[u64; 4]>);

        /// Does the next step of opening the sealed image whose [`Operand`](crate::esm::Operand) is
        /// the page at `operand`. Call it again after [`INCOMPLETE`](crate::esm::INCOMPLETE). After
        /// [`ASK_TPM`](crate::esm::ASK_TPM), have the TPM answer the first `command_size` bytes of
        /// the page at `message`, put the response there, and call again with its `response_size`,
        /// which is otherwise 0. Any [`Failure`](crate::esm::Failure) is final.
        ESM = 0xc700_0202,
        fn esm(operand: Ipa, message: Ipa, response_size: u64) -> (command_size: u64);
    }
}

flags! {
    /// What a sealing key depends on. Other bits must be zero.
    SealingFlags {
        /// The RIM too, so that only this very guest gets the key again.
        THIS_GUEST = 0,
    }
}

/// An owner's Ed25519 public key.
pub type OwnerKey = [u8; 32];

/// The personalization value of the realms of the owner with this key: its SHA-512.
pub fn personalization(owner: &OwnerKey) -> [u8; 64] {
    Sha512::digest(owner).into()
}

/// An owner's word that realms with some RIM may have the owner's sealing keys. Aligned to its size.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Approval {
    /// The owner.
    pub owner: OwnerKey,
    /// The owner's signature of [`Self::message`].
    pub signature: [u8; 64],
    /// Zero.
    pub reserved: [u8; 32],
}

assert_layout!(Approval, 128, { signature @ 32 });

impl Approval {
    /// What the owner signs to approve of `rim`.
    pub fn message(rim: &Measurement) -> [u8; 96] {
        let mut message = [0; 96];
        message[..32].copy_from_slice(b"redoubt: owner approves guest v1");
        message[32..].copy_from_slice(rim.as_bytes());
        message
    }
}
