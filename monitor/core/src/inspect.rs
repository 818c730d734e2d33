//! What the monitor's records say, as the numbers that its model in `proof` has for them. Only the
//! fake machine has this.

use redoubt_abi::movable::grant::GrantState;
use redoubt_abi::rmi::RealmFlags;
use redoubt_abi::rsi::RipasFlags;
use redoubt_abi::{GRANULE_SIZE, Pa};
use redoubt_hal::Cpu;
use zerocopy::transmute;

use crate::granule::Guard;
use crate::realm::{Extended, RealmState};
use crate::rec::{PendingKind, Rec};
use crate::rmi::Shared;

const PAGE: u64 = GRANULE_SIZE as u64;

/// Adds the words of the realm whose descriptor is at `rd`.
pub fn realm(cpu: &Cpu, rd: Pa, words: &mut impl Extend<u64>) {
    let this = Guard::<Extended>::follow(cpu, rd);
    let (realm, movable, stage2) = (&this.realm, &this.movable, this.realm.stage2);
    let stage = match realm.state {
        RealmState::New => 0,
        RealmState::Active => 1,
        RealmState::SystemOff => 2,
        RealmState::Arriving | RealmState::Paused | RealmState::Gone => 3,
        RealmState::Corrupted => 4,
    };
    let (width, height) = (u64::from(stage2.0.ipa_width), 3 - stage2.root_level().number());
    words.extend([stage, (1 << width) / 2 / PAGE, height as u64, stage2.0.root.0 / PAGE]);
    let has_sve = realm.options.flags.contains(RealmFlags::SVE);
    words.extend([stage2.roots().count() as u64, stage2.has_lpa2().into(), has_sve.into()]);
    words.extend([stage2.0.vmid.into(), realm.live_recs.into(), realm.created_recs]);
    words.extend([movable.consent as u64, movable.pager.last_version, width, realm.hash as u64]);
    let rpv: [u64; 8] = transmute!(realm.rpv);
    let name: [u64; 4] = if stage == 0 { [0; 4] } else { transmute!(this.name()) };
    words.extend(rpv.into_iter().chain(name));
    for slot in &movable.grants {
        words.extend([slot.state as u64]);
        if slot.state != GrantState::Free {
            let peer: [u64; 4] = transmute!(slot.peer);
            words.extend([
                slot.base.0 / PAGE,
                slot.count.into(),
                slot.is_writable.into(),
                slot.label,
            ]);
            words.extend(peer);
        }
        if slot.is_connected() {
            words.extend([slot.peer_rd.0 / PAGE, slot.peer_slot.into()]);
        }
    }
}

/// Adds the words of the REC at `rec`.
pub fn rec(cpu: &Cpu, rec: Pa, words: &mut impl Extend<u64>) {
    let this = Guard::<Rec>::follow(cpu, rec);
    let (identity, pending, change) = (this.identity, this.pending, this.pending.ripas);
    words.extend([identity.owner.0 / PAGE, identity.vcpu.0 / PAGE, identity.mpidr]);
    words.extend([this.runnable.into(), this.running.into(), pending.kind as u64]);
    match pending.kind {
        PendingKind::RipasChange => {
            let destroyed = change.flags.contains(RipasFlags::CHANGE_DESTROYED);
            words.extend([change.base.0, change.top.0, change.ripas as u64, destroyed.into()]);
        }
        PendingKind::EmulatableAbort | PendingKind::UnprotectedAbort => words.extend([pending.esr]),
        _ => {}
    }
    let others = [identity.token].into_iter().chain(identity.vectors);
    words.extend(others.filter(|&pa| pa != Pa(0)).map(|pa| pa.0 / PAGE));
}

/// The VMIDs that are taken, in order.
pub fn vmids(shared: &Shared) -> impl Iterator<Item = u64> {
    let words = shared.vmids.0.iter().map(|word| word.load(core::sync::atomic::Ordering::Relaxed));
    let in_use = (0_u64..).zip(words).filter(|&(_, word)| word != 0);
    in_use.flat_map(|(index, word)| {
        (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| 64 * index + bit)
    })
}
