//! The stream that carries a realm to a file, to another machine or to its owner.
//!
//! It is a [`Header`], and then records that each fill a page. Suspended realms are stored in this
//! form, so nothing here may change without a new [`Header::FORMAT`].

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use super::audit::Log;
use super::{Name, Tag, name};
use crate::assert_layout;
use crate::measurement::{HashAlgorithm, Measurement, REM_COUNT};
use crate::rmi::RealmFlags;

/// An X25519 public key.
pub type TransferKey = [u8; 32];

/// How many tickets a machine can have out at once.
pub const TICKET_SLOTS: u64 = 16;

/// Where a realm is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u64)]
pub enum Purpose {
    /// To this machine, at a later time.
    Suspend = 1,
    /// To a machine that its owner permits.
    Migrate,
    /// Nowhere: its owner gets a copy to read.
    Dump,
}

/// An Ed25519 public key, and a signature that it made.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Signed {
    /// The key.
    pub signer: [u8; 32],
    /// The signature.
    pub signature: [u8; 64],
}

/// What a vendor signs to vouch that `key` is one of its machines', with secure boot on.
pub fn certificate_message(key: &TransferKey) -> [u8; 64] {
    zerocopy::transmute!([*b"redoubt: vendor vouches key, v1\0", *key])
}

/// What an owner signs to let this one `realm` go from one machine to another, under the second
/// one's `ticket`.
pub fn permit_message(realm: &Name, machines: [&TransferKey; 2], ticket: u64) -> [u8; 136] {
    let mut message = [0; 136];
    let words = [*b"redoubt: owner permits move, v1\0", *realm, *machines[0], *machines[1]];
    message[..128].copy_from_slice(words.as_flattened());
    message[128..].copy_from_slice(&ticket.to_le_bytes());
    message
}

/// What `EXPORT_BEGIN` takes. A purpose ignores the fields that it does not need.
#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ExportParams {
    /// A [`Purpose`].
    pub purpose: u64,
    /// To suspend or migrate: one of the destination's. To dump: the owner's challenge.
    pub ticket: u64,
    /// To migrate: the destination's key.
    pub destination: TransferKey,
    /// To migrate: the vendor's signature of the [`certificate_message`] of that key.
    pub certificate: Signed,
    /// To migrate: the owner's signature of the [`permit_message`]. To dump: only the owner's key.
    pub permit: Signed,
}

/// All that the destination's host must choose as the source's did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
#[expect(missing_docs, reason = "these are the fields of `RealmParams`")]
pub struct Shape {
    pub flags: RealmFlags,
    /// How many RECs the realm has.
    pub recs: u64,
    pub s2sz: u8,
    pub rtt_level_start: i8,
    pub hash_algo: u8,
    pub sve_vl: u8,
    pub num_bps: u8,
    pub num_wps: u8,
    pub pmu_num_ctrs: u8,
    /// 1 if its memory is encrypted, and so must be on its destination. Else 0.
    pub encrypted_memory: u8,
}

/// The start of a stream, in the clear.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// [`Self::FORMAT`].
    pub format: u64,
    /// A [`Purpose`].
    pub purpose: u64,
    /// What the destination spends to run the realm. In a dump, the owner's challenge.
    pub ticket: u64,
    /// The key of the machine that made the stream.
    pub source: TransferKey,
    /// The key of the machine or the owner that can read it.
    pub destination: TransferKey,
    /// A key that was made for this stream alone.
    pub ephemeral: TransferKey,
    /// The realm's.
    pub shape: Shape,
    /// Its initial measurement.
    pub rim: Measurement,
    /// Its personalization value.
    pub rpv: [u8; 64],
    /// What its [`name`] has of its first REM.
    pub naming_rem: [u8; 32],
    /// Record 0's, which is empty.
    pub tag: Tag,
}

assert_layout!(Header, 320, { source @ 24, shape @ 120, rim @ 144, tag @ 304 });

impl Header {
    /// The version of the header and of every record.
    pub const FORMAT: u64 = 1;

    /// The name of the stream's realm.
    pub fn realm(&self) -> Name {
        let hash = HashAlgorithm::try_read_from_bytes(self.shape.hash_algo.as_bytes());
        let size = hash.map_or(size_of::<Measurement>(), HashAlgorithm::digest_size);
        name(&self.rim.as_bytes()[..size], &self.rpv, &self.naming_rem)
    }

    /// The stream's key, from what the destination's key agrees on with the other two.
    #[cfg(feature = "keys")]
    pub fn key(
        &self,
        with_ephemeral: &[u8; 32],
        with_source: &[u8; 32],
    ) -> zeroize::Zeroizing<[u8; 32]> {
        let mut secrets = hkdf::HkdfExtract::<sha2::Sha256>::new(Some(b"redoubt transfer 1"));
        secrets.input_ikm(with_ephemeral);
        secrets.input_ikm(with_source);
        let fields = &self.as_bytes()[..core::mem::offset_of!(Self, tag)];
        let mut key = zeroize::Zeroizing::new([0; 32]);
        secrets.finalize().1.expand(fields, &mut *key).expect("HKDF gives up to 8160 bytes");
        key
    }
}

/// What `IMPORT_BEGIN` takes.
#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ImportParams {
    /// From `EXPORT_BEGIN`.
    pub header: Header,
    /// After a migration: the vendor's signature of the [`certificate_message`] of the source's key.
    pub certificate: Signed,
    /// After a migration: the same permit that the source had.
    pub permit: Signed,
}

/// A record's associated data: its kind, and which one of that kind it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    /// The header's empty record.
    Header,
    /// The page at this address.
    Page(u64),
    /// This part of the RECs, counted over all of them.
    Rec(u64),
    /// The [`Map`] from this address on.
    Map(u64),
    /// The [`Closing`].
    Closing,
}

impl Label {
    /// Its bytes.
    pub fn encode(self) -> [u8; 16] {
        let words: [u64; 2] = match self {
            Self::Header => [0, 0],
            Self::Page(ipa) => [1, ipa],
            Self::Rec(part) => [2, part],
            Self::Map(ipa) => [3, ipa],
            Self::Closing => [4, 0],
        };
        zerocopy::transmute!(words)
    }
}

/// What a paused realm has at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, zerocopy::FromZeros, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Held {
    /// Nothing: the host has destroyed it.
    Destroyed = 0,
    /// Nothing: its RIPAS is `EMPTY`.
    Empty,
    /// RAM that it has not used yet.
    Zeros,
    /// What the stream's last record for this page holds.
    Page,
}

/// A run of entries of one table.
#[derive(zerocopy::FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct Map {
    /// The table's level.
    pub level: i64,
    /// How many of `entries` count.
    pub count: u64,
    /// The entries.
    pub entries: [Held; 512],
}

/// The last record. Without it, no monitor runs the realm.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Closing {
    /// No less than any value that the realm has read from its counters.
    pub counter: u64,
    /// Its extensible measurements.
    pub rems: [Measurement; REM_COUNT],
    /// Its audit log.
    pub log: Log,
    /// The key of its disks' handles. Zeros if it has none, and in a dump.
    pub handle_key: [u8; 32],
}

assert_layout!(Closing, 1104, { rems @ 8, log @ 264, handle_key @ 1072 });
