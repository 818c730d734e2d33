//! What both ends of a transfer keep and check.
//!
//! Records are numbered, and the number is the nonce. The destination takes only the next one. So
//! the host can stop a stream, but can neither drop, repeat nor reorder anything in it.

use curve25519_dalek::constants::X25519_BASEPOINT;
use redoubt_abi::call::Refusal;
use redoubt_abi::movable::transfer::{Header, Label, Shape, Signed, TransferKey};
use redoubt_abi::movable::transfer::{certificate_message, permit_message};
use redoubt_abi::movable::{ERROR_NOT_AUTHENTIC, ERROR_OTHER_VENDOR, Tag, nonce};
use redoubt_abi::psci::Call;
use redoubt_abi::rmi::{ERROR_REALM, RealmFlags};
use redoubt_abi::ultra::{ERROR_NOT_APPROVED, personalization};
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::Cpu;
use redoubt_hal::granule::Bytes;
use redoubt_hal::vcpu::Vcpu;
use sha2::{Digest, Sha256};
use zerocopy::{FromZeros, Immutable, IntoBytes, TryFromBytes, transmute};
use zeroize::{Zeroize, Zeroizing};

use super::{DST, SRC};
use crate::owner::signs;
use crate::realm::Realm;
use crate::rec::{self, Identity, Pending, PendingKind, RipasChange};
use crate::rtt::Stage2;

#[derive(Clone, Copy, PartialEq, Eq, FromZeros, IntoBytes, Immutable)]
#[repr(u64)]
pub enum Role {
    Idle = 0,
    /// The realm ends here with the last record.
    Leaving,
    /// It goes on here after the last record.
    Dumping,
    Arriving,
}

#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct Stream {
    pub role: Role,
    key: [u8; 32],
    /// The number of the next record.
    next: u64,
    /// At the source: below this, no note is left of an earlier stream.
    pub swept: Ipa,
    /// How many parts of RECs have passed.
    pub rec_parts: u64,
    /// How far the map has got.
    pub mapped: Ipa,
    /// At the destination: what the commit spends.
    pub ticket: u64,
}

/// The first part of a REC. With SVE, two more hold its vectors.
#[derive(TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RecRecord {
    pub vcpu: Vcpu,
    pub pending: Pending,
    pub runnable: u64,
}

const _: () = assert!(
    size_of::<RecRecord>() == 2840,
    "suspended realms hold this: a change needs a new format, and a way to read the old one"
);

impl RecRecord {
    /// Whether the monitor could have left a REC like this, in all that the monitor relies on.
    pub fn is_possible(&mut self, stage2: Stage2) -> bool {
        let RipasChange { base, top, .. } = self.pending.ripas;
        let call = Call::decode(self.vcpu.context.call());
        let names_a_cpu = matches!(call, Some(Call::CpuOn { .. } | Call::AffinityInfo { .. }));
        self.vcpu.context.is_below_el2()
            && (self.pending.kind != PendingKind::Psci || names_a_cpu)
            && base <= top
            && base.is_granule_aligned()
            && stage2.is_protected_up_to(top)
    }
}

impl Stream {
    pub fn new(role: Role, key: &[u8; 32], ticket: u64) -> Self {
        Self { role, key: *key, ticket, ..Self::new_zeroed() }
    }

    pub fn close(&mut self) {
        self.key.zeroize();
        self.zero();
    }

    /// Encrypts the next record in place.
    pub fn seal(&mut self, cpu: &Cpu, label: Label, text: &mut [u8]) -> Tag {
        let tag = cpu.encrypt(&self.key, &nonce(self.next), &label.encode(), text);
        self.next += 1;
        transmute!(tag)
    }

    /// Gives the host the next record, which starts with `content`.
    ///
    /// If the host takes `dst` away after [`check_dst`], the record is lost, and the destination
    /// never gets past it. Its number must not be used again, as the host may have seen a part.
    pub fn send(
        &mut self,
        cpu: &Cpu,
        label: Label,
        content: &[u8],
        dst: Pa,
    ) -> Result<Tag, Refusal> {
        let mut record: Bytes = FromZeros::new_zeroed();
        record[..content.len()].copy_from_slice(content);
        let tag = self.seal(cpu, label, &mut record);
        cpu.write_host_tail(dst, &record).map_err(|error| DST.refuse(error))?;
        Ok(tag)
    }

    /// Decrypts the next record in place. It stays the next until [`Self::advance`].
    pub fn open(&self, cpu: &Cpu, label: Label, text: &mut [u8], tag: Tag) -> Result<(), Refusal> {
        let (nonce, tag) = (nonce(self.next), transmute!(tag));
        ERROR_NOT_AUTHENTIC
            .when("tag", !cpu.decrypt(&self.key, &nonce, &label.encode(), text, &tag))
    }

    /// The same, for a record that starts with a `T` and is at the host's `src`.
    pub fn receive<T: TryFromBytes>(
        &self,
        cpu: &Cpu,
        label: Label,
        (src, tag): (Pa, Tag),
    ) -> Result<T, Refusal> {
        let mut record = Zeroizing::<Bytes>::new(FromZeros::new_zeroed());
        cpu.read_host(src, &mut *record).map_err(|error| SRC.refuse(error))?;
        self.open(cpu, label, &mut *record, tag)?;
        let content = T::try_read_from_prefix(&*record).ok();
        content.map(|(content, _)| content).ok_or(ERROR_NOT_AUTHENTIC.because("record_valid"))
    }

    pub fn advance(&mut self) {
        self.next += 1;
    }

    /// Which part of `rec` is next. The RECs pass in order, so that each passes exactly once.
    pub fn next_part_of(&self, rec: &Identity) -> Result<usize, Refusal> {
        let parts = parts_per_rec(rec.options.flags);
        ERROR_REALM.when("rec_order", rec::index_of(rec.mpidr) != self.rec_parts / parts)?;
        Ok((self.rec_parts % parts) as usize)
    }

    pub fn require_all_recs(&self, realm: &Realm) -> Result<(), Refusal> {
        let all = realm.created_recs * parts_per_rec(realm.options.flags);
        ERROR_REALM.when("recs_left", self.rec_parts != all)
    }

    pub fn require_whole_map(&self, realm: &Realm) -> Result<(), Refusal> {
        ERROR_REALM.when("map_left", realm.stage2.is_protected(self.mapped))
    }
}

const fn parts_per_rec(flags: RealmFlags) -> u64 {
    if flags.contains(RealmFlags::SVE) { 3 } else { 1 }
}

/// The failure conditions of `dst`, so that a call can check them before it has any effect.
pub fn check_dst(cpu: &Cpu, dst: Pa) -> Result<(), Refusal> {
    cpu.read_host(dst, &mut 0_u8).map_err(|error| DST.refuse(error))
}

/// A realm that lacks one of its RECs has no shape: the destination would keep its own there.
pub fn shape_of(realm: &Realm, encrypted_memory: u8) -> Result<Shape, Refusal> {
    let (options, translation) = (realm.options, realm.stage2.0);
    ERROR_REALM.when("rec_destroyed", u64::from(realm.live_recs) != realm.created_recs)?;
    Ok(Shape {
        flags: options.flags,
        recs: realm.created_recs,
        s2sz: translation.ipa_width as u8,
        rtt_level_start: translation.root_level as i8,
        hash_algo: realm.hash as u8,
        sve_vl: options.sve_length,
        num_bps: options.breakpoints - 1,
        num_wps: options.watchpoints - 1,
        pmu_num_ctrs: options.pmu_counters,
        encrypted_memory,
    })
}

/// Only firmware that the vendor signed, booted securely, has the secret half of a key that the
/// vendor vouches for. So a peer that shares the stream's key has attested itself.
pub fn require_own_vendor(
    cpu: &Cpu,
    peer: &TransferKey,
    certificate: &Signed,
) -> Result<(), Refusal> {
    let Signed { signer, signature } = certificate;
    ERROR_OTHER_VENDOR.when("vendor", Sha256::digest(signer)[..] != cpu.vendor()?)?;
    ERROR_OTHER_VENDOR.when("certificate", !signs(signer, &certificate_message(peer), signature))
}

/// Whether the owner of the realm in `header` has permitted this very move.
pub fn require_permit(header: &Header, permit: &Signed) -> Result<(), Refusal> {
    ERROR_NOT_APPROVED.when("owner", personalization(&permit.signer) != header.rpv)?;
    let message =
        permit_message(&header.realm(), [&header.source, &header.destination], header.ticket);
    ERROR_NOT_APPROVED.when("permit", !signs(&permit.signer, &message, &permit.signature))
}

/// The public half of this machine's transfer key.
pub fn transfer_key(cpu: &Cpu) -> Result<TransferKey, Refusal> {
    Ok(*cpu.agree(&X25519_BASEPOINT.0)?)
}
