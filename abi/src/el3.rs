//! What the RMM asks of EL3. The two are built and shipped together, so this is no public contract.
//!
//! EL3 starts the RMM once on each CPU, with the size of RAM in X0.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Pa;
use crate::call::{Secret, Status, calls};
use crate::esm::Name;

/// How many of the host's registers, from X0 up, reach the RMM with an RMI call.
pub const HOST_ARGUMENTS: usize = 7;
/// How many of the host's registers, from X0 up, an RMI call's answer replaces.
pub const HOST_RESULTS: usize = 5;
/// The granules that one call moves between the worlds lie in one aligned block of this many bytes.
pub const MAX_MOVE: u64 = 2 << 20;

/// There is no such part of the [`Evidence`] or of a signature.
pub const ERROR_INDEX: Status = Status(2);
/// An interrupt is pending, or another CPU is at work: ask again.
pub const INCOMPLETE: Status = Status(3);
/// The machine has no root of trust.
pub const ERROR_NO_ROOT_OF_TRUST: Status = Status(4);

/// What goes into every attestation token of this boot.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Evidence {
    /// The public key of [`SIGN`], as a `COSE_Key`.
    pub realm_key: [u8; 107],
    _padding: u8,
    /// How many bytes of `platform_token` count.
    pub platform_token_size: u32,
    /// The platform token, which vouches for that key.
    pub platform_token: [u8; 656],
}

impl Evidence {
    /// The platform token.
    pub fn platform_token(&self) -> &[u8] {
        &self.platform_token[..self.platform_token_size as usize]
    }
}

/// What lets the RMM use the TPM's storage key through the host, until the next boot. Secret.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StorageAccess {
    /// The key's password.
    pub password: [u8; 32],
    /// What the keys of sessions derive from.
    pub salt: [u8; 32],
    /// The public point from which the storage key, and no other, derives that salt.
    pub salt_point: [[u8; 32]; 2],
    /// The key's name.
    pub name: Name,
    _padding: [u8; 30],
}

impl Drop for StorageAccess {
    fn drop(&mut self) {
        (self.password, self.salt) = Default::default();
        core::hint::black_box(self);
    }
}

calls! {
    /// Answers the host's last RMI call, and waits for its next one on this CPU.
    NEXT_CALL = 0xc400_018f,
    fn next_call(answer: [u64; HOST_RESULTS]) -> (call: [u64; HOST_ARGUMENTS]);

    /// Moves up to `count` granules from the Non-secure to the Realm physical address space. It
    /// stops at the first that is not the normal world's RAM, and at a multiple of [`MAX_MOVE`].
    CLAIM_GRANULES = 0xc400_01b0,
    fn claim_granules(base: Pa, count: u64) -> (moved: u64);

    /// Moves up to `count` granules from the Realm to the Non-secure physical address space. It
    /// stops at the first that has not been claimed, and at a multiple of [`MAX_MOVE`].
    RELEASE_GRANULES = 0xc400_01b1,
    fn release_granules(base: Pa, count: u64) -> (moved: u64);

    /// Reads 64 bytes of the [`Evidence`].
    READ_EVIDENCE = 0xc400_01b2,
    fn read_evidence(index: u64) -> (chunk: [u64; 8]);

    /// Signs a SHA-384 digest with the key of realm tokens. Half 0 is r, and half 1 is s.
    SIGN = 0xc400_01b3,
    fn sign(digest: [u64; 6], half: u64) -> (value: [u64; 6]);

    /// Derives a key from the firmware's secret.
    SEALING_KEY = 0xc400_01b4,
    fn sealing_key(context: [u64; 4]) -> (key: [u64; 4]);

    /// Reads 64 bytes of the [`StorageAccess`], or fails with the status of a
    /// [`Failure`](crate::esm::Failure).
    READ_STORAGE_ACCESS = 0xc400_01b5,
    fn read_storage_access(index: u64) -> (chunk: Secret<[u64; 8]>);

    /// X25519 of the machine's transfer key and `peer`.
    AGREE = 0xc400_01b6,
    fn agree(peer: [u64; 4]) -> (shared: Secret<[u64; 4]>);

    /// The digest of the vendor's key.
    READ_VENDOR = 0xc400_01b7,
    fn read_vendor() -> (digest: [u64; 4]);

    /// One of the counters that the root of trust keeps over power cuts.
    READ_RECORD = 0xc400_01b8,
    fn read_record(index: u64) -> (count: u64);

    /// Adds one to such a counter if it is `count`, and says whether it was.
    RAISE_RECORD = 0xc400_01b9,
    fn raise_record(index: u64, count: u64) -> (raised: u64);

    /// One of the slots that the root of trust keeps over power cuts. It starts as zeros.
    READ_SLOT = 0xc400_01ba,
    fn read_slot(index: u64) -> (content: [u64; 6]);

    /// Replaces such a slot in one step.
    WRITE_SLOT = 0xc400_01bb,
    fn write_slot(index: u64, content: [u64; 6]) -> ();

    /// Whether the machine has a memory-encryption engine.
    HAS_ENGINE = 0xc400_01be,
    fn has_engine() -> (present: u64);

    /// ECDH of the processor's key and the point of P-384 with the x coordinate `peer`.
    PROCESSOR_SECRET = 0xc400_01bf,
    fn processor_secret(peer: [u64; 6]) -> (shared: Secret<[u64; 6]>);

    /// Writes a byte to the monitor's UART, which the Realm world cannot reach.
    LOG = 0xc400_01c0,
    fn log(byte: u64) -> ();

    /// Turns the machine off, after a panic.
    POWER_OFF = 0xc400_01c1,
    fn power_off() -> ();

    /// Takes the first or the second half of a [`Record`](crate::trace::Record), in turn. Only the
    /// traced firmware has this.
    TRACE = 0xc400_01c2,
    fn trace(half: [u64; 7]) -> ();
}
