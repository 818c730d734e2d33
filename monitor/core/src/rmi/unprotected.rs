//! `RTT_MAP_UNPROTECTED` and `RTT_UNMAP_UNPROTECTED`.
//!
//! The monitor does not care whose memory the host maps here. The realm reaches it through the
//! Non-secure address space, so the hardware refuses all but the host's own.

use redoubt_abi::call::{Outcome, Refusal, Stop};
use redoubt_abi::rmi::ERROR_INPUT;
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::Cpu;

use crate::realm::Realm;
use crate::rtt::{Entry, HostMapping, Level, Walk};

/// Checks the arguments that both commands have, and walks to their entry.
fn walk(cpu: &Cpu, rd: Pa, ipa: Ipa, level: i64) -> Result<(Walk<'_>, Level), Refusal> {
    let realm = Realm::lock(cpu, rd)?;
    let level = realm.stage2.check_entry(ipa, level, Level::FIRST_BLOCK)?;
    ERROR_INPUT.when("ipa_bound", realm.stage2.is_protected(ipa))?;
    Ok((Walk::from_realm(realm, ipa, level), level))
}

pub fn map(cpu: &Cpu, rd: Pa, ipa: Ipa, level: i64, desc: u64) -> Outcome<()> {
    let (walk, level) = walk(cpu, rd, ipa, level)?;
    let mapping = HostMapping::new(desc, walk.stage2().has_lpa2())?;
    ERROR_INPUT.when("addr_align", !mapping.is_aligned(level.span()))?;
    walk.require_level(level)?;
    if walk.entry() != Entry::UnassignedNs {
        return Err(walk.wrong_entry().into());
    }

    walk.replace(Entry::AssignedNs(mapping));
    Ok(())
}

pub fn unmap(cpu: &Cpu, rd: Pa, ipa: Ipa, level: i64) -> Outcome<Ipa> {
    let (walk, level) = walk(cpu, rd, ipa, level)?;
    let with_top = |refusal| Stop::Refused(refusal, walk.next_live());
    walk.require_level(level).map_err(with_top)?;
    let Entry::AssignedNs(_) = walk.entry() else { return Err(with_top(walk.wrong_entry())) };

    walk.replace(Entry::UnassignedNs);
    Ok(walk.next_live())
}
