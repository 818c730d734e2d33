//! A realm's measurements: the RIM of how it was built, and the REMs that it extends itself.

use sha2::{Digest, Sha256, Sha512};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::rmi::{DataFlags, RealmParams, RecParams};
use crate::{GRANULE_SIZE, Ipa};

/// How many extensible measurements a realm has.
pub const REM_COUNT: usize = 4;

/// The hash function of a realm's measurements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum HashAlgorithm {
    /// SHA-256.
    Sha256 = 0,
    /// SHA-512.
    Sha512 = 1,
}

impl HashAlgorithm {
    /// The length of a digest, in bytes.
    pub const fn digest_size(self) -> usize {
        match self {
            Self::Sha256 => 32,
            Self::Sha512 => 64,
        }
    }

    /// Its name in IANA's registry, as tokens have it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "sha-256",
            Self::Sha512 => "sha-512",
        }
    }
}

/// A way to compute one of the algorithms. An algorithm is its own portable one.
pub trait Hasher: Copy {
    /// Which it computes.
    fn algorithm(self) -> HashAlgorithm;
    /// The digest of `head` followed by `tail`.
    fn hash(self, head: &[u8], tail: &[u8]) -> Measurement;
}

impl Hasher for HashAlgorithm {
    fn algorithm(self) -> Self {
        self
    }

    fn hash(self, head: &[u8], tail: &[u8]) -> Measurement {
        fn padded<D: Digest>(head: &[u8], tail: &[u8]) -> Measurement {
            let digest = D::new().chain_update(head).chain_update(tail).finalize();
            let mut measurement = Measurement::default();
            measurement.as_mut_bytes()[..digest.len()].copy_from_slice(&digest);
            measurement
        }
        match self {
            Self::Sha256 => padded::<Sha256>(head, tail),
            Self::Sha512 => padded::<Sha512>(head, tail),
        }
    }
}

/// A digest padded with zeros to 512 bits, in the little-endian words in which RSI carries it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(transparent)]
pub struct Measurement(pub [u64; 8]);

/// The kinds of step that extend a RIM.
#[derive(Clone, Copy)]
enum Step {
    Data = 0,
    Rec = 1,
    Ripas = 2,
}

impl Measurement {
    /// The RIM of a realm that has just been created.
    pub fn of_realm(hasher: impl Hasher, params: &RealmParams) -> Self {
        let mut measured = RealmParams::new_zeroed();
        measured.flags = params.flags;
        measured.s2sz = params.s2sz;
        measured.sve_vl = params.sve_vl;
        measured.num_bps = params.num_bps;
        measured.num_wps = params.num_wps;
        measured.pmu_num_ctrs = params.pmu_num_ctrs;
        measured.hash_algo = params.hash_algo;
        hasher.hash(measured.as_bytes(), &[])
    }

    /// Extends a RIM with a granule of data.
    pub fn extend_data(
        &mut self,
        hasher: impl Hasher,
        ipa: Ipa,
        flags: DataFlags,
        content: &[u8; GRANULE_SIZE],
    ) {
        let content = if flags.contains(DataFlags::MEASURE_CONTENT) {
            hasher.hash(content, &[])
        } else {
            Self::default()
        };
        self.extend_rim(hasher, Step::Data, &[&[ipa.0, flags.bits()], &content.0]);
    }

    /// Extends a RIM with a runnable REC.
    pub fn extend_rec(&mut self, hasher: impl Hasher, params: &RecParams) {
        let mut measured = RecParams::new_zeroed();
        measured.flags = params.flags;
        measured.pc = params.pc;
        measured.gprs = params.gprs;
        self.extend_rim(hasher, Step::Rec, &[&hasher.hash(measured.as_bytes(), &[]).0]);
    }

    /// Extends a RIM with the range of one RTT entry that became RAM.
    pub fn extend_ripas(&mut self, hasher: impl Hasher, base: Ipa, top: Ipa) {
        self.extend_rim(hasher, Step::Ripas, &[&[base.0, top.0]]);
    }

    /// Extends a REM: the new value is the hash of the old digest followed by `data`.
    pub fn extend_rem(&mut self, hasher: impl Hasher, data: &[u8]) {
        *self = hasher.hash(&self.as_bytes()[..hasher.algorithm().digest_size()], data);
    }

    /// Hashes a measurement descriptor: its kind, its length, the RIM so far, `fields`, and zeros.
    #[inline(always)]
    fn extend_rim(&mut self, hasher: impl Hasher, step: Step, fields: &[&[u64]]) {
        let mut descriptor = [0_u64; 32];
        let header = [step as u64, size_of_val(&descriptor) as u64];
        let mut at = 0;
        for field in [&header[..], &self.0].iter().chain(fields) {
            descriptor[at..at + field.len()].copy_from_slice(field);
            at += field.len();
        }
        *self = hasher.hash(descriptor.as_bytes(), &[]);
    }
}
