//! `DATA_CREATE`, `DATA_CREATE_UNKNOWN` and `DATA_DESTROY`. The last two take up to `count` pages of
//! one table, and say how many they did.

use redoubt_abi::call::{Outcome, Refusal, Stop};
use redoubt_abi::rmi::{DataFlags, Ripas};
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::Cpu;

use crate::granule::{DataRange, Delegated, DelegatedRange, conditions};
use crate::realm::Realm;
use crate::rtt::{Entry, Level, Walk};

pub fn create(
    cpu: &Cpu,
    rd: Pa,
    data: Pa,
    ipa: Ipa,
    src: Pa,
    flags: DataFlags,
) -> Result<(), Refusal> {
    let granule =
        Delegated::lock(cpu, data, conditions!(data))?.fill(src, conditions!(src, pas))?;
    let mut realm = Realm::lock(cpu, rd)?;
    realm.stage2.check_page(ipa)?;
    realm.require_new()?;
    let walk = Walk::new(cpu, realm.stage2, ipa, Level::PAGE);
    require_vacant(&walk)?;

    let hash = cpu.hasher(realm.hash);
    realm.rim.extend_data(hash, ipa, flags, granule.content());
    granule.become_data(realm.stage2.0.key());
    walk.replace(Entry::Assigned(data, Ripas::Ram));
    Ok(())
}

#[inline(always)]
pub fn create_unknown(cpu: &Cpu, rd: Pa, data: Pa, ipa: Ipa, count: u64) -> Result<u64, Refusal> {
    let granules = DelegatedRange::lock(cpu, data, count, conditions!(data))?;
    let realm = Realm::lock(cpu, rd)?;
    realm.stage2.check_page(ipa)?;
    let walk = Walk::from_realm(realm, ipa, Level::PAGE);
    require_vacant(&walk)?;

    let count = walk.count_while(granules.count(), |_, entry| !entry.is_live());
    granules.become_zeros(count, walk.stage2().0.key());
    walk.change(count, |start, entry| match entry {
        // The RIPAS stays. So where the host has destroyed a page, the realm never sees this one.
        Entry::Unassigned(ripas) => Entry::Assigned(data + (start.0 - ipa.0), ripas),
        other => other,
    });
    Ok(count)
}

/// The failure conditions of a page that must have no memory yet.
#[inline]
fn require_vacant(walk: &Walk) -> Result<(), Refusal> {
    walk.require_level(Level::PAGE)?;
    if walk.entry().is_live() { Err(walk.wrong_entry()) } else { Ok(()) }
}

#[inline(always)]
pub fn destroy(cpu: &Cpu, rd: Pa, ipa: Ipa, count: u64) -> Outcome<(Pa, Ipa, u64)> {
    let realm = Realm::lock(cpu, rd)?;
    realm.stage2.check_page(ipa)?;
    let walk = Walk::from_realm(realm, ipa, Level::PAGE);
    let with_top = |refusal| Stop::Refused(refusal, (Pa(0), walk.next_live(), 0));
    walk.require_level(Level::PAGE).map_err(with_top)?;
    let Entry::Assigned(data, _) = walk.entry() else {
        return Err(with_top(walk.wrong_entry()));
    };

    let count = walk.count_while(count, |start, entry| {
        matches!(entry, Entry::Assigned(next, _) if next == data + (start.0 - ipa.0))
    });
    // This waits for any CPU on which the monitor is writing to a page for the realm.
    let granules = DataRange::follow(cpu, data, count);
    walk.change(count, |_, entry| match entry.ripas() {
        Some(Ripas::Empty) => Entry::Unassigned(Ripas::Empty),
        _ => Entry::Unassigned(Ripas::Destroyed),
    });
    granules.release();
    Ok((data, walk.next_live(), count))
}
