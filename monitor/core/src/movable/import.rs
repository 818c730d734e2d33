//! The destination's side of a transfer.
//!
//! The host makes an empty realm of the right shape, whose RIPAS becomes `DESTROYED` throughout. An
//! imported page stays so, noted as copied, until the map says that it was the source's latest.

use arrayvec::ArrayVec;
use redoubt_abi::call::{Outcome, Refusal, Stop};
use redoubt_abi::esm::Failure;
use redoubt_abi::movable::transfer::{Closing, Header, Held, ImportParams, Label, Map, Purpose};
use redoubt_abi::movable::{ERROR_NOT_AUTHENTIC, ERROR_OTHER_MACHINE, Tag};
use redoubt_abi::rmi::{ERROR_INPUT, ERROR_REALM, ERROR_REC, Ripas};
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::Cpu;
use redoubt_hal::vcpu::Vcpu;
use zerocopy::{IntoBytes, TryFromBytes};
use zeroize::Zeroizing;

use super::paging::Pager;
use super::stream::{
    RecRecord, Role, Stream, require_own_vendor, require_permit, shape_of, transfer_key,
};
use super::{Consent, SRC, random, ticket};
use crate::granule::{Delegated, Guard, MAX_GROUP, conditions};
use crate::realm::{Extended, RealmState};
use crate::rec::Rec;
use crate::rmi::copy_in;
use crate::rtt::{Entry, Level, Note, Walk};

#[inline(never)]
pub fn begin(cpu: &Cpu, rd: Pa, params: Pa) -> Result<(), Refusal> {
    let ImportParams { header, certificate, permit } =
        copy_in(cpu, params, conditions!(params, pas))?;
    ERROR_INPUT.when("format", header.format != Header::FORMAT)?;
    ERROR_OTHER_MACHINE.when("destination", header.destination != transfer_key(cpu)?)?;
    match Purpose::try_read_from_bytes(header.purpose.as_bytes()) {
        Ok(Purpose::Suspend) if header.source == header.destination => {}
        Ok(Purpose::Migrate) => {
            require_own_vendor(cpu, &header.source, &certificate)?;
            // Otherwise one broken machine could make up any owner's realm on all the others.
            require_permit(&header, &permit)?;
        }
        _ => return Err(ERROR_NOT_AUTHENTIC.because("purpose")),
    }
    let key = header.key(&*cpu.agree(&header.ephemeral)?, &*cpu.agree(&header.source)?);
    let mut stream = Stream::new(Role::Arriving, &key, header.ticket);
    stream.open(cpu, Label::Header, &mut [], header.tag)?;
    ticket::require_out(cpu, header.ticket)?;
    let mut this = Guard::<Extended>::lock(cpu, rd, conditions!(rd))?;
    this.realm.require_new()?;
    // Whoever gave it a secret may have relied on the engine.
    let encrypted_memory = header.shape.encrypted_memory;
    ERROR_REALM.when("encrypted_memory", encrypted_memory != 0 && cpu.engine().is_none())?;
    ERROR_REALM.when("shape", shape_of(&this.realm, encrypted_memory)? != header.shape)?;
    let stage2 = this.realm.stage2;
    let starts = stage2.root_starts().filter(|&start| stage2.is_protected(start));
    let roots: ArrayVec<Walk, MAX_GROUP> =
        starts.map(|start| Walk::new(cpu, stage2, start, stage2.root_level())).collect();
    let protected = |root: &Walk| root.count_while(u64::MAX, |ipa, _| stage2.is_protected(ipa));
    let vacant = |root: &Walk| root.count_while(protected(root), |_, entry| !entry.is_live());
    ERROR_REALM.when("realm_live", roots.iter().any(|root| vacant(root) != protected(root)))?;

    for root in roots {
        root.change(protected(&root), |_, _| Entry::Unassigned(Ripas::Destroyed));
    }
    stream.advance();
    (this.realm.rim, this.realm.rpv) = (header.rim, header.rpv);
    this.movable.naming_rem = header.naming_rem;
    (this.realm.state, this.movable.stream) = (RealmState::Arriving, stream);
    Ok(())
}

fn lock(cpu: &Cpu, rd: Pa) -> Result<Guard<'_, Extended>, Refusal> {
    let this = Guard::<Extended>::lock(cpu, rd, conditions!(rd))?;
    ERROR_REALM.when("realm_state", this.realm.state != RealmState::Arriving)?;
    Ok(this)
}

#[inline(never)]
pub fn page(cpu: &Cpu, rd: Pa, data: Pa, ipa: Ipa, (src, tag): (Pa, Tag)) -> Result<(), Refusal> {
    let mut page = Delegated::lock(cpu, data, conditions!(data))?.fill(src, SRC)?;
    let mut this = lock(cpu, rd)?;
    this.realm.stage2.check_page(ipa)?;
    let walk = Walk::new(cpu, this.realm.stage2, ipa, Level::PAGE);
    walk.require_level(Level::PAGE)?;
    if walk.entry() != Entry::Unassigned(Ripas::Destroyed) {
        return Err(walk.wrong_entry());
    }
    this.movable.stream.open(cpu, Label::Page(ipa.0), page.content_mut(), tag)?;

    this.movable.stream.advance();
    page.become_data(walk.stage2().0.key());
    walk.replace_noted(Entry::Assigned(data, Ripas::Destroyed), Note::COPIED);
    Ok(())
}

#[inline(never)]
pub fn rec(cpu: &Cpu, rd: Pa, rec: Pa, record: (Pa, Tag)) -> Result<(), Refusal> {
    let mut rec = Rec::lock(cpu, rec)?;
    rec.require_stopped()?;
    let mut vcpu = Guard::<Vcpu>::follow(cpu, rec.identity.vcpu);
    let mut vectors = rec.identity.lock_vectors(cpu);
    let mut this = lock(cpu, rd)?;
    ERROR_REC.when("rec_owner", rec.identity.owner != rd)?;
    let stream = &mut this.movable.stream;
    let part = stream.next_part_of(&rec.identity)?;

    let label = Label::Rec(stream.rec_parts);
    if let Some((both, at)) = vectors.as_mut().zip(part.checked_sub(1)) {
        *both[at] = stream.receive(cpu, label, record)?;
    } else {
        let mut record: RecRecord = stream.receive(cpu, label, record)?;
        // The source may be the attacker's own machine, broken into.
        ERROR_INPUT.when("rec_valid", !record.is_possible(rec.identity.stage2))?;
        (*vcpu, rec.pending, rec.runnable) =
            (record.vcpu.detached(), record.pending, record.runnable != 0);
    }
    stream.rec_parts += 1;
    stream.advance();
    Ok(())
}

/// What an entry becomes, or `None` if it lacks the page that it should have, or has one too many.
fn settled(held: Held, entry: Entry, note: Note) -> Option<Entry> {
    match (held, entry) {
        (Held::Page, Entry::Assigned(..)) if note.is_copied => Some(entry.with_ripas(Ripas::Ram)),
        (Held::Zeros, Entry::Unassigned(_)) => Some(Entry::Unassigned(Ripas::Ram)),
        (Held::Empty, Entry::Unassigned(_)) => Some(Entry::Unassigned(Ripas::Empty)),
        (Held::Destroyed, Entry::Unassigned(_)) => Some(entry),
        _ => None,
    }
}

#[inline(never)]
pub fn map(cpu: &Cpu, rd: Pa, record: (Pa, Tag)) -> Outcome<Ipa> {
    let mut this = lock(cpu, rd)?;
    let (stage2, base) = (this.realm.stage2, this.movable.stream.mapped);
    let map: Map = this.movable.stream.receive(cpu, Label::Map(base.0), record)?;
    stage2.check_page(base)?;
    let level = stage2.check_entry(base, map.level, stage2.root_level())?;
    let walk = Walk::new(cpu, stage2, base, level);
    walk.require_level(level).map_err(|refusal| Stop::Refused(refusal, base))?;
    let mut entries = ArrayVec::<Entry, 512>::new();
    for (&held, (start, entry, note)) in
        map.entries.iter().zip(walk.noted_entries()).take(map.count as usize)
    {
        entries.push(settled(held, entry, note).ok_or(Stop::Refused(walk.wrong_entry(), start))?);
    }

    walk.change(entries.len() as u64, |start, _| {
        entries[((start.0 - base.0) / level.span()) as usize]
    });
    this.movable.stream.mapped = base + entries.len() as u64 * level.span();
    this.movable.stream.advance();
    Ok(Ipa(0))
}

#[inline(never)]
pub fn commit(cpu: &Cpu, rd: Pa, record: (Pa, Tag)) -> Result<(), Refusal> {
    let mut this = lock(cpu, rd)?;
    let Closing { counter, rems, mut log, handle_key } =
        this.movable.stream.receive(cpu, Label::Closing, record)?;
    let handle_key = Zeroizing::new(handle_key);
    this.movable.stream.require_all_recs(&this.realm)?;
    let pager = Pager::new(random(cpu)?);
    ticket::spend(cpu, this.movable.stream.ticket)?;

    #[cfg(feature = "esm")]
    this.esm.end(Failure::AlreadyOpen);
    let Extended { realm, movable, .. } = &mut *this;
    realm.rems = rems;
    realm.counter_offset = cpu.counter().wrapping_sub(counter);
    realm.state = RealmState::Active;
    movable.log.attempts().for_each(|&attempt| log.push(attempt));
    (movable.consent, movable.pager, movable.log) = (Consent::Given, pager, log);
    movable.handle_key = *handle_key;
    movable.stream.close();
    Ok(())
}
