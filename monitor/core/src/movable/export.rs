//! The source's side of a transfer: pages while the realm runs, then its RECs, which pauses it, then
//! the map of its memory, and last the record that hands it over.
//!
//! An exported page is write-protected and noted as copied, until the realm writes to it or a
//! command changes its entry. The map calls a page good only if that note is still there.

use curve25519_dalek::MontgomeryPoint;
use ed25519_dalek::VerifyingKey;
use redoubt_abi::call::Refusal;
use redoubt_abi::movable::Tag;
use redoubt_abi::movable::transfer::{Closing, ExportParams, Header, Held, Label, Map, Purpose};
use redoubt_abi::movable::transfer::{Signed, TransferKey};
use redoubt_abi::rmi::{ERROR_INPUT, ERROR_REALM, ERROR_REC, Ripas};
use redoubt_abi::ultra::{ERROR_NOT_APPROVED, personalization};
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::Cpu;
use redoubt_hal::granule::Bytes;
use redoubt_hal::vcpu::Vcpu;
use zerocopy::{FromZeros, IntoBytes, TryFromBytes};
use zeroize::{Zeroize, Zeroizing};

use super::stream::{
    RecRecord, Role, Stream, check_dst, require_own_vendor, require_permit, shape_of, transfer_key,
};
use super::{DST, random, ticket};
use crate::granule::{Guard, conditions};
use crate::realm::{Extended, Realm, RealmState};
use crate::rec::Rec;
use crate::rmi::copy_in;
use crate::rtt::{Entry, Level, Note, Walk};

#[inline(never)]
pub fn begin(cpu: &Cpu, rd: Pa, params: Pa, dst: Pa) -> Result<(), Refusal> {
    let params: ExportParams = copy_in(cpu, params, conditions!(params, pas))?;
    let purpose = Purpose::try_read_from_bytes(params.purpose.as_bytes())
        .map_err(|_| ERROR_INPUT.because("purpose_valid"))?;
    let mut this = Extended::lock_consenting(cpu, rd)?;
    ERROR_REALM.when("realm_state", this.realm.state != RealmState::Active)?;
    ERROR_REALM.when("export_open", this.movable.stream.role != Role::Idle)?;
    let shape = shape_of(&this.realm, cpu.engine().is_some().into())?;
    let source = transfer_key(cpu)?;
    let (role, destination) = match purpose {
        Purpose::Suspend => (Role::Leaving, source),
        Purpose::Migrate => (Role::Leaving, params.destination),
        Purpose::Dump => (Role::Dumping, key_of_owner(&this.realm, &params.permit)?),
    };

    let secret = Zeroizing::new(random(cpu)?);
    let mut header = Header {
        format: Header::FORMAT,
        purpose: params.purpose,
        ticket: params.ticket,
        source,
        destination,
        ephemeral: MontgomeryPoint::mul_base_clamped(*secret).0,
        shape,
        rim: this.realm.rim,
        rpv: this.realm.rpv,
        naming_rem: this.movable.naming_rem,
        tag: Tag::default(),
    };
    if purpose == Purpose::Suspend {
        ticket::require_out(cpu, header.ticket)?;
    } else if purpose == Purpose::Migrate {
        require_own_vendor(cpu, &destination, &params.certificate)?;
        require_permit(&header, &params.permit)?;
    }

    let with_ephemeral = Zeroizing::new(MontgomeryPoint(destination).mul_clamped(*secret).0);
    let key = header.key(&with_ephemeral, &*cpu.agree(&destination)?);
    let mut stream = Stream::new(role, &key, 0);
    header.tag = stream.seal(cpu, Label::Header, &mut []);
    let mut page: Bytes = FromZeros::new_zeroed();
    page[..size_of::<Header>()].copy_from_slice(header.as_bytes());
    cpu.write_host_tail(dst, &page).map_err(|error| DST.refuse(error))?;
    this.movable.stream = stream;
    Ok(())
}

fn key_of_owner(realm: &Realm, permit: &Signed) -> Result<TransferKey, Refusal> {
    ERROR_NOT_APPROVED.when("owner", personalization(&permit.signer) != realm.rpv)?;
    let key = VerifyingKey::from_bytes(&permit.signer).ok().filter(|key| !key.is_weak());
    Ok(key.ok_or(ERROR_NOT_APPROVED.because("owner_valid"))?.to_montgomery().0)
}

/// Locks a realm that is being exported, and has not ended meanwhile.
fn lock(cpu: &Cpu, rd: Pa) -> Result<Guard<'_, Extended>, Refusal> {
    let this = Extended::lock_consenting(cpu, rd)?;
    ERROR_REALM.when("no_export", this.movable.stream.role == Role::Idle)?;
    ERROR_REALM.when("realm_state", this.realm.state == RealmState::SystemOff)?;
    this.realm.require_intact()?;
    Ok(this)
}

/// What the map says of an entry, or `None` while its content would be lost.
fn held(entry: Entry, note: Note) -> Option<Held> {
    match entry {
        Entry::Assigned(_, Ripas::Ram) => note.is_copied.then_some(Held::Page),
        _ if note.version != 0 => note.is_copied.then_some(Held::Page),
        Entry::Unassigned(Ripas::Ram) => Some(Held::Zeros),
        Entry::Unassigned(Ripas::Empty) | Entry::Assigned(_, Ripas::Empty) => Some(Held::Empty),
        Entry::Unassigned(_) | Entry::Assigned(..) => Some(Held::Destroyed),
        _ => None,
    }
}

/// `EXPORT_FIND`. Its first pass removes the notes of earlier streams, which this one lacks the
/// pages of.
#[inline(never)]
pub fn find(cpu: &Cpu, rd: Pa, ipa: Ipa) -> Result<(Ipa, u64), Refusal> {
    let mut this = lock(cpu, rd)?;
    let (stage2, swept) = (this.realm.stage2, &mut this.movable.stream.swept);
    stage2.check_page(ipa)?;
    ERROR_INPUT.when("skipped", ipa > *swept)?;

    let walk = Walk::new(cpu, stage2, ipa, Level::PAGE);
    let end = walk.find(|entry| entry.ripas().is_none());
    if ipa == *swept {
        walk.forget_copies();
        *swept = end;
    }
    let end = end.min(*swept);
    let changed = walk.noted_entries().find(|&(_, entry, note)| held(entry, note).is_none());
    let changed = changed.filter(|&(start, ..)| start < end);
    Ok(changed.map_or((end, 0), |(start, ..)| (start.max(ipa), 1)))
}

#[inline(never)]
pub fn page(cpu: &Cpu, rd: Pa, ipa: Ipa, dst: Pa) -> Result<Tag, Refusal> {
    check_dst(cpu, dst)?;
    let mut this = lock(cpu, rd)?;
    this.realm.stage2.check_page(ipa)?;
    ERROR_REALM.when("not_found", ipa >= this.movable.stream.swept)?;
    ERROR_REALM.when("mapped", ipa < this.movable.stream.mapped)?;
    let walk = Walk::new(cpu, this.realm.stage2, ipa, Level::PAGE);
    walk.require_level(Level::PAGE)?;
    let entry @ Entry::Assigned(data, Ripas::Ram) = walk.entry() else {
        return Err(walk.wrong_entry());
    };

    // From here on the realm's writes wait for the table's lock, and then remove the note.
    walk.replace_noted(entry, Note::COPIED);
    let mut page = Guard::follow_intact(cpu, data).ok_or_else(|| this.realm.end_as_corrupted())?;
    this.movable.stream.send(cpu, Label::Page(ipa.0), page.bytes(), dst)
}

#[inline(never)]
pub fn rec(cpu: &Cpu, rd: Pa, rec: Pa, dst: Pa) -> Result<Tag, Refusal> {
    check_dst(cpu, dst)?;
    let rec = Rec::lock(cpu, rec)?;
    rec.require_stopped()?;
    let vcpu = Guard::<Vcpu>::follow(cpu, rec.identity.vcpu);
    let vectors = rec.identity.lock_vectors(cpu);
    let mut this = lock(cpu, rd)?;
    ERROR_REC.when("rec_owner", rec.identity.owner != rd)?;
    let part = this.movable.stream.next_part_of(&rec.identity)?;

    // No REC is entered from now on, so each stays as it was exported.
    this.realm.state = RealmState::Paused;
    let stream = &mut this.movable.stream;
    let label = Label::Rec(stream.rec_parts);
    stream.rec_parts += 1;
    if let Some(half) = vectors.as_ref().zip(part.checked_sub(1)).map(|(both, at)| &both[at]) {
        return stream.send(cpu, label, half.as_bytes(), dst);
    }
    let record =
        RecRecord { vcpu: vcpu.detached(), pending: rec.pending, runnable: rec.runnable.into() };
    stream.send(cpu, label, record.as_bytes(), dst)
}

#[inline(never)]
pub fn map(cpu: &Cpu, rd: Pa, dst: Pa) -> Result<(Tag, i64, Ipa), Refusal> {
    check_dst(cpu, dst)?;
    let mut this = lock(cpu, rd)?;
    this.movable.stream.require_all_recs(&this.realm)?;
    let (stage2, base) = (this.realm.stage2, this.movable.stream.mapped);
    ERROR_REALM.when("first_pass", stage2.is_protected(this.movable.stream.swept))?;
    ERROR_REALM.when("map_done", !stage2.is_protected(base))?;
    let walk = Walk::new(cpu, stage2, base, Level::PAGE);
    let level = walk.level();
    level.when("base_align", !base.is_aligned(level.span()))?;
    let mut map = Map { level: level.number().into(), ..Map::new_zeroed() };
    let run = walk.noted_entries().map_while(|(_, entry, note)| held(entry, note));
    for (place, held) in map.entries.iter_mut().zip(run) {
        *place = held;
        map.count += 1;
    }
    level.when("not_exported", map.count == 0)?;

    let stream = &mut this.movable.stream;
    stream.mapped = base + map.count * level.span();
    let tag = stream.send(cpu, Label::Map(base.0), map.as_bytes(), dst)?;
    Ok((tag, map.level, stream.mapped))
}

#[inline(never)]
pub fn finish(cpu: &Cpu, rd: Pa, dst: Pa) -> Result<Tag, Refusal> {
    check_dst(cpu, dst)?;
    let mut this = lock(cpu, rd)?;
    this.movable.stream.require_whole_map(&this.realm)?;

    let (rems, log) = (this.realm.rems, this.movable.log.clone());
    let is_leaving = this.movable.stream.role == Role::Leaving;
    let handle_key = if is_leaving { this.movable.handle_key } else { [0; 32] };
    let mut closing = Closing { counter: this.counter(cpu), rems, log, handle_key };
    // The realm ends here before the host has a byte of what lets it run elsewhere.
    this.realm.state = if is_leaving { RealmState::Gone } else { RealmState::Active };
    let tag = this.movable.stream.send(cpu, Label::Closing, closing.as_bytes(), dst);
    closing.handle_key.zeroize();
    this.movable.stream.close();
    tag
}

#[inline(never)]
pub fn abort(cpu: &Cpu, rd: Pa) -> Result<(), Refusal> {
    let mut this = lock(cpu, rd)?;

    this.movable.stream.close();
    this.realm.state = RealmState::Active;
    Ok(())
}
