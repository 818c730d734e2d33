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
    use crate::movable::Tag;
    use crate::rmi::DataFlags;
    use crate::{Ipa, Pa};

    crate::call::calls! {
        /// Names the monitor, and says whether the caller has the ultracall `function`.
        DISCOVER = 0xc700_0200,
        fn discover(function: u64) -> (signature: u64, revision: u64, present: u64);

        /// [`GRANULE_DELEGATE`](crate::rmi::GRANULE_DELEGATE) for a range.
        GRANULE_DELEGATE_RANGE = 0xc700_0210 with "ranges",
        fn granule_delegate_range(addr: Pa, count: u64) -> (done: u64);

        /// [`GRANULE_UNDELEGATE`](crate::rmi::GRANULE_UNDELEGATE) for a range.
        GRANULE_UNDELEGATE_RANGE = 0xc700_0211 with "ranges",
        fn granule_undelegate_range(addr: Pa, count: u64) -> (done: u64);

        /// [`DATA_CREATE`](crate::rmi::DATA_CREATE) for a range.
        DATA_CREATE_RANGE = 0xc700_0212 with "ranges",
        fn data_create_range(rd: Pa, data: Pa, ipa: Ipa, src: Pa, flags: DataFlags, count: u64)
            -> (done: u64);

        /// [`DATA_CREATE_UNKNOWN`](crate::rmi::DATA_CREATE_UNKNOWN) for a range.
        DATA_CREATE_UNKNOWN_RANGE = 0xc700_0213 with "ranges",
        fn data_create_unknown_range(rd: Pa, data: Pa, ipa: Ipa, count: u64) -> (done: u64);

        /// [`DATA_DESTROY`](crate::rmi::DATA_DESTROY) for a range, as far as its granules follow
        /// one another from `data` on.
        DATA_DESTROY_RANGE = 0xc700_0214 with "ranges",
        fn data_destroy_range(rd: Pa, ipa: Ipa, count: u64) -> (data: Pa, top: Ipa, done: u64);

        /// Takes the page at `ipa` from a movable realm, and writes its ciphertext to `dst`. Its
        /// granule `data` is then delegated.
        PAGE_OUT = 0xc700_0220 with "movable",
        fn page_out(rd: Pa, ipa: Ipa, dst: Pa) -> (data: Pa, tag: Tag);

        /// Gives the realm its page back in `data`, if `src` and `tag` are from the last `PAGE_OUT`
        /// of `ipa`.
        PAGE_IN = 0xc700_0221 with "movable",
        fn page_in(rd: Pa, data: Pa, ipa: Ipa, src: Pa, tag: Tag) -> ();

        /// Makes a ticket, with which one exported realm can run on this machine once.
        TICKET_ISSUE = 0xc700_0222 with "movable",
        fn ticket_issue() -> (ticket: u64);

        /// Gives the ticket of `slot` if that is out, and else 0.
        TICKET_READ = 0xc700_0223 with "movable",
        fn ticket_read(slot: u64) -> (ticket: u64);

        /// Spends a ticket on nothing.
        TICKET_CANCEL = 0xc700_0224 with "movable",
        fn ticket_cancel(ticket: u64) -> ();

        /// Gives 1 if the realm has consented, and else 0. Asking is no attempt for its audit log.
        CONSENT_READ = 0xc700_0225 with "movable",
        fn consent_read(rd: Pa) -> (given: u64);

        /// Starts a stream of a movable realm, as the
        /// [`ExportParams`](crate::movable::transfer::ExportParams) say, and writes its header to
        /// `dst`.
        EXPORT_BEGIN = 0xc700_0230 with "movable",
        fn export_begin(rd: Pa, params: Pa, dst: Pa) -> ();

        /// Looks from `ipa` on, within one table, for a page that was not exported or has changed
        /// since. If `found` is 0, `next` is where to go on. The first pass skips no address.
        EXPORT_FIND = 0xc700_0231 with "movable",
        fn export_find(rd: Pa, ipa: Ipa) -> (next: Ipa, found: u64);

        /// Writes the record of the page at `ipa` to `dst`, and watches the page for writes.
        EXPORT_PAGE = 0xc700_0232 with "movable",
        fn export_page(rd: Pa, ipa: Ipa, dst: Pa) -> (tag: Tag);

        /// Pauses the realm, and writes the next record of `rec` to `dst`. A REC has one, or three
        /// with SVE.
        EXPORT_REC = 0xc700_0233 with "movable",
        fn export_rec(rd: Pa, rec: Pa, dst: Pa) -> (tag: Tag);

        /// Writes the next record of the realm's map to `dst`. It has entries of `level`, up to
        /// `top`.
        EXPORT_MAP = 0xc700_0234 with "movable",
        fn export_map(rd: Pa, dst: Pa) -> (tag: Tag, level: i64, top: Ipa);

        /// Writes the last record to `dst`. Except after a dump, the realm never runs here again.
        EXPORT_FINISH = 0xc700_0235 with "movable",
        fn export_finish(rd: Pa, dst: Pa) -> (tag: Tag);

        /// Gives the stream up, and lets the realm run on.
        EXPORT_ABORT = 0xc700_0236 with "movable",
        fn export_abort(rd: Pa) -> ();

        /// Starts to fill a new realm, which has its RECs and no tables, from the stream in the
        /// [`ImportParams`](crate::movable::transfer::ImportParams).
        IMPORT_BEGIN = 0xc700_0238 with "movable",
        fn import_begin(rd: Pa, params: Pa) -> ();

        /// Takes the next record from `EXPORT_PAGE`, into `data`.
        IMPORT_PAGE = 0xc700_0239 with "movable",
        fn import_page(rd: Pa, data: Pa, ipa: Ipa, src: Pa, tag: Tag) -> ();

        /// Takes the next record from `EXPORT_REC`.
        IMPORT_REC = 0xc700_023a with "movable",
        fn import_rec(rd: Pa, rec: Pa, src: Pa, tag: Tag) -> ();

        /// Takes the next record from `EXPORT_MAP`. With `ERROR_RTT`, `ipa` is the entry that is in
        /// the way.
        IMPORT_MAP = 0xc700_023b with "movable",
        fn import_map(rd: Pa, src: Pa, tag: Tag) -> (ipa: Ipa);

        /// Takes the record from `EXPORT_FINISH`, spends the ticket, and activates the realm.
        IMPORT_COMMIT = 0xc700_023c with "movable",
        fn import_commit(rd: Pa, src: Pa, tag: Tag) -> ();

        /// Carries out the `offer` of the realm `rd` and the `acceptance` of the realm `borrower`,
        /// if the two slots agree.
        GRANT_CONNECT = 0xc700_0240 with "movable",
        fn grant_connect(rd: Pa, offer: u64, borrower: Pa, acceptance: u64) -> ();

        /// Ends the grant in either realm's `slot`, if it is connected.
        GRANT_BREAK = 0xc700_0241 with "movable",
        fn grant_break(rd: Pa, slot: u64) -> ();

        /// Writes a signed [`Report`](crate::movable::audit::Report) of what the host was refused
        /// for this realm to `dst`.
        AUDIT_READ = 0xc700_0248 with "movable",
        fn audit_read(rd: Pa, dst: Pa, challenge: [u64; 4]) -> ();

        /// Protects, measures and starts the PAL whose [`ControlBlock`](crate::pal::ControlBlock) is
        /// at `block`, or resumes it, until an [`Event`](crate::pal::Event). `sepcr` is the handle
        /// of its sePCR.
        SLAUNCH = 0xc700_0250 with "pal",
        fn slaunch(block: Pa) -> (event: u64, code: u64, sepcr: u64);

        /// Wipes a suspended PAL, gives its pages back, and marks its sePCR as killed.
        SKILL = 0xc700_0251 with "pal",
        fn skill(block: Pa) -> ();

        /// Writes the [`Quote`](crate::pal::quote::Quote) of a PAL that has ended to `dst`, and
        /// frees its sePCR.
        SEPCR_QUOTE = 0xc700_0252 with "pal",
        fn sepcr_quote(sepcr: u64, dst: Pa, nonce: [u64; 4]) -> ();

        /// Frees the sePCR of a PAL that has ended, with no quote.
        SEPCR_FREE = 0xc700_0253 with "pal",
        fn sepcr_free(sepcr: u64) -> ();

        /// Gives the identity of the PAL whose latest state the root of trust keeps in `slot`, or
        /// else zeros.
        PAL_STATE_OWNER = 0xc700_0254 with "pal",
        fn pal_state_owner(slot: u64) -> (identity: [u64; 4]);

        /// Frees the slot of the PAL with this `identity`. All its fresh states are then stale.
        PAL_STATE_FORGET = 0xc700_0255 with "pal",
        fn pal_state_forget(identity: [u64; 4]) -> ();
    }
}

/// A realm's ultracalls.
pub mod realm {
    use super::SealingFlags;
    use crate::Ipa;
    use crate::call::Secret;
    #[cfg(feature = "movable")]
    use crate::movable::grant::GrantFlags;

    crate::call::calls! {
        /// Names the monitor, and says whether the caller has the ultracall `function`.
        DISCOVER = 0xc700_0200,
        fn discover(function: u64) -> (signature: u64, revision: u64, present: u64);

        /// Gives a 256-bit key that depends on the machine, its firmware's signer, the realm's
        /// owner and `label`. Without [`SealingFlags::THIS_GUEST`], `approval` is the address of
        /// the owner's [`Approval`](super::Approval) of the realm.
        SEALING_KEY = 0xc700_0201 with "sealing",
        fn sealing_key(flags: SealingFlags, approval: Ipa, label: [u64; 4])
            -> (key: Secret<[u64; 4]>);

        /// Does the next step of opening the sealed image whose [`Operand`](crate::esm::Operand) is
        /// the page at `operand`. Call it again after [`INCOMPLETE`](crate::esm::INCOMPLETE). After
        /// [`ASK_TPM`](crate::esm::ASK_TPM), have the TPM answer the first `command_size` bytes of
        /// the page at `message`, put the response there, and call again with its `response_size`,
        /// which is otherwise 0. Any [`Failure`](crate::esm::Failure) is final.
        ESM = 0xc700_0202 with "esm",
        fn esm(operand: Ipa, message: Ipa, response_size: u64) -> (command_size: u64);

        /// Lets the host page, move and dump this realm, and extends the last REM to say so. It must
        /// come before the realm's first token, sealing key or secret.
        CONSENT = 0xc700_0203 with "movable",
        fn consent() -> ();

        /// Offers `count` pages of RAM, within one aligned 2 MiB, to the realm whose
        /// [name](crate::movable::name) is `peer`.
        GRANT_OFFER = 0xc700_0204 with "movable",
        fn grant_offer(slot: u64, base: Ipa, count: u64, flags: GrantFlags, label: u64, peer: [u64; 4])
            -> ();

        /// Accepts what `peer` offers with the same `count`, `flags` and `label`, at addresses whose
        /// RIPAS is `EMPTY`.
        GRANT_ACCEPT = 0xc700_0205 with "movable",
        fn grant_accept(slot: u64, base: Ipa, count: u64, flags: GrantFlags, label: u64, peer: [u64; 4])
            -> ();

        /// Gives a slot's [`GrantState`](crate::movable::grant::GrantState).
        GRANT_STATE = 0xc700_0206 with "movable",
        fn grant_state(slot: u64) -> (state: u64);

        /// Revokes or returns a grant, and frees its slot.
        GRANT_END = 0xc700_0207 with "movable",
        fn grant_end(slot: u64) -> ();

        /// Makes a random key for a disk, and writes a
        /// [handle](crate::movable::disk::WrappedKey) of it to `key`.
        DISK_KEY_CREATE = 0xc700_0208 with "disks",
        fn disk_key_create(key: Ipa) -> ();

        /// Turns the handle at `key` into a stored key, which depends on all that a sealing key with
        /// these arguments does.
        DISK_KEY_STORE = 0xc700_0209 with "disks",
        fn disk_key_store(key: Ipa, flags: SealingFlags, approval: Ipa, label: [u64; 4]) -> ();

        /// Turns the stored key at `key` into a handle.
        DISK_KEY_LOAD = 0xc700_020a with "disks",
        fn disk_key_load(key: Ipa, flags: SealingFlags, approval: Ipa, label: [u64; 4]) -> ();

        /// Encrypts `done` of `count` sectors from number `sector` on, from the private to the shared
        /// pages of the [`Batch`](crate::movable::disk::Batch) at `batch`, with the handle at `key`.
        DISK_ENCRYPT = 0xc700_020b with "disks",
        fn disk_encrypt(key: Ipa, batch: Ipa, sector: u64, count: u64) -> (done: u64);

        /// Decrypts in the same way, from the shared to the private pages.
        DISK_DECRYPT = 0xc700_020c with "disks",
        fn disk_decrypt(key: Ipa, batch: Ipa, sector: u64, count: u64) -> (done: u64);

        /// Spends the ticket of the realm's [`Session`](crate::session::Session), and gives a key
        /// that depends on that session, the RIM, and ECDH of the processor's key and `peer`.
        SESSION_KEY = 0xc700_020d with "programs",
        fn session_key(peer: [u64; 6]) -> (key: Secret<[u64; 4]>);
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
