//! `RTT_INIT_RIPAS` and `RTT_SET_RIPAS`. Each works within one table, and says how far it got.

use redoubt_abi::call::Outcome;
use redoubt_abi::rmi::{ERROR_INPUT, ERROR_REC, Ripas};
use redoubt_abi::rsi::RipasFlags;
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::Cpu;

use crate::realm::Realm;
use crate::rec::Rec;
use crate::rtt::{Entry, Level, Walk};

pub fn init(cpu: &Cpu, rd: Pa, base: Ipa, top: Ipa) -> Outcome<Ipa> {
    let mut realm = Realm::lock(cpu, rd)?;
    ERROR_INPUT.when("size_valid", top <= base)?;
    ERROR_INPUT.when("top_gran_align", !top.is_granule_aligned())?;
    ERROR_INPUT.when("top_bound", !realm.stage2.is_protected_up_to(top))?;
    realm.require_new()?;
    let walk = Walk::new(cpu, realm.stage2, base, Level::PAGE);
    let (level, span) = (walk.level(), walk.level().span());
    level.when("base_align", !base.is_aligned(span))?;
    level.when("rtte_state", !matches!(walk.entry(), Entry::Unassigned(_)))?;
    level.when("no_progress", base + span > top)?;

    // Stopping at memory keeps a measured page and a wiped one from giving the same RIM.
    let count = walk.count_while((top.0 - base.0) / span, |_, entry| !entry.is_live());
    let hash = cpu.hasher(realm.hash);
    walk.change(count, |start, _| {
        realm.rim.extend_ripas(hash, start, start + span);
        Entry::Unassigned(Ripas::Ram)
    });
    Ok(base + count * span)
}

pub fn set(cpu: &Cpu, rd: Pa, rec: Pa, base: Ipa, top: Ipa) -> Outcome<Ipa> {
    let mut rec = Rec::lock(cpu, rec)?;
    let realm = Realm::lock(cpu, rd)?;
    rec.require_stopped()?;
    ERROR_REC.when("rec_owner", rec.identity.owner != rd)?;
    realm.require_in_place()?;
    let request = &mut rec.pending.ripas;
    ERROR_INPUT.when("size_valid", top <= base)?;
    ERROR_INPUT.when("base_bound", base != request.base)?;
    ERROR_INPUT.when("top_bound", top > request.top)?;
    ERROR_INPUT.when("top_gran_align", !top.is_granule_aligned())?;
    let walk = Walk::from_realm(realm, base, Level::PAGE);
    let (level, span) = (walk.level(), walk.level().span());
    let first_differs = walk.entry().ripas() != Some(request.ripas);
    level.when("base_align", first_differs && !base.is_aligned(span))?;
    let may_change = |start: Ipa, entry: Entry| {
        start + span <= top
            && match entry.ripas() {
                Some(Ripas::Destroyed) => request.flags.contains(RipasFlags::CHANGE_DESTROYED),
                _ if matches!(entry, Entry::Granted { .. }) => request.ripas == Ripas::Ram,
                other => other.is_some(),
            }
    };
    level.when("no_progress", first_differs && !may_change(base, walk.entry()))?;

    let count = walk.count_while(u64::MAX, may_change);
    walk.change(count, |_, entry| entry.with_ripas(request.ripas));
    // The first entry is passed even if the range covers only part of it: it is as wanted already.
    request.base = top.min(base.align_down(span) + count.max(1) * span);
    Ok(request.base)
}
