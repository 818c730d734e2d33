//! `RTT_CREATE`, `RTT_DESTROY`, `RTT_FOLD` and `RTT_READ_ENTRY`.

use redoubt_abi::call::{Outcome, Refusal, Stop};
use redoubt_abi::rmi::{EntryState, Ripas};
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::Cpu;

use crate::granule::{Delegated, Guard, conditions};
use crate::realm::Realm;
use crate::rtt::{Entry, Level, Table, Walk};

pub fn create(cpu: &Cpu, rd: Pa, rtt: Pa, ipa: Ipa, level: i64) -> Outcome<()> {
    let granule = Delegated::lock(cpu, rtt, conditions!(rtt))?;
    let realm = Realm::lock(cpu, rd)?;
    let parent = realm.stage2.check_table(ipa, level)?;
    let walk = Walk::from_realm(realm, ipa, parent);
    walk.require_level(parent)?;
    let whole = walk.entry();
    if let Entry::Table(_) = whole {
        return Err(walk.wrong_entry().into());
    }

    // From one part's descriptor to the next, only the address changes, if there is one.
    let level = parent.child();
    let first = whole.encode(level, walk.stage2().has_lpa2());
    if whole.is_live() {
        granule.become_table(|index| first | (index as u64).wrapping_mul(level.span()));
    } else {
        granule.become_table(|_| first);
    }
    walk.replace(Entry::Table(rtt));
    Ok(())
}

/// Locks the table under the entry that `walk` was to reach at level `parent`.
fn table_under<'a>(walk: &Walk<'a>, parent: Level) -> Result<Guard<'a, Table>, Refusal> {
    walk.require_level(parent)?;
    walk.lock_child().ok_or(walk.wrong_entry())
}

pub fn destroy(cpu: &Cpu, rd: Pa, ipa: Ipa, level: i64) -> Outcome<(Pa, Ipa)> {
    let realm = Realm::lock(cpu, rd)?;
    let parent = realm.stage2.check_table(ipa, level)?;
    let protected = realm.stage2.is_protected(ipa);
    let walk = Walk::from_realm(realm, ipa, parent);
    let with_top = |refusal| Stop::Refused(refusal, (Pa(0), walk.next_live()));
    let table = table_under(&walk, parent).map_err(with_top)?;
    if table.is_live() {
        return Err(with_top(parent.child().refuse("rtt_live")));
    }

    let rtt = table.pa();
    walk.replace(if protected { Entry::Unassigned(Ripas::Destroyed) } else { Entry::UnassignedNs });
    table.release();
    Ok((rtt, walk.next_live()))
}

pub fn fold(cpu: &Cpu, rd: Pa, ipa: Ipa, level: i64) -> Outcome<Pa> {
    let realm = Realm::lock(cpu, rd)?;
    let parent = realm.stage2.check_table(ipa, level)?;
    let walk = Walk::from_realm(realm, ipa, parent);
    let table = table_under(&walk, parent)?;
    let whole = table.folded(parent.child()).ok_or(parent.child().refuse("rtt_homo"))?;

    let rtt = table.pa();
    walk.replace(whole);
    table.release();
    Ok(rtt)
}

pub fn read_entry(cpu: &Cpu, rd: Pa, ipa: Ipa, level: i64) -> Outcome<(u64, u64, u64, u64)> {
    let realm = Realm::lock(cpu, rd)?;
    let level = realm.stage2.check_entry(ipa, level, realm.stage2.root_level())?;

    let walk = Walk::from_realm(realm, ipa, level);
    let (entry, lpa2) = (walk.entry(), walk.stage2().has_lpa2());
    let (state, descriptor) = match entry {
        Entry::Unassigned(_) | Entry::UnassignedNs => (EntryState::Unassigned, 0),
        Entry::Assigned(data, _) | Entry::Granted { data, .. } => (EntryState::Assigned, data.0),
        Entry::AssignedNs(mapping) => (EntryState::Assigned, mapping.descriptor(lpa2)),
        Entry::Table(table) => (EntryState::Table, table.0),
    };
    let ripas = entry.ripas().unwrap_or(Ripas::Empty);
    Ok((i64::from(walk.level().number()).cast_unsigned(), state as u64, descriptor, ripas as u64))
}
