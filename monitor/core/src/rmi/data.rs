//! `DATA_CREATE`, `DATA_CREATE_UNKNOWN` and `DATA_DESTROY`.

use redoubt_abi::call::{Outcome, Refusal, Stop};
use redoubt_abi::rmi::{DataFlags, Ripas};
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::Cpu;

use crate::granule::{Data, Delegated, Guard, conditions};
use crate::realm::Realm;
use crate::rtt::{Entry, Level, Walk};

pub fn create(cpu: &Cpu, rd: Pa, data: Pa, ipa: Ipa, src: Pa, flags: DataFlags) -> Outcome<()> {
    let granule =
        Delegated::lock(cpu, data, conditions!(data))?.fill(src, conditions!(src, pas))?;
    let mut realm = Realm::lock(cpu, rd)?;
    realm.stage2.check_page(ipa)?;
    realm.require_new()?;
    let walk = Walk::new(cpu, realm.stage2, ipa, Level::PAGE);
    vacant_page(&walk)?;

    let hash = realm.hash;
    realm.rim.extend_data(hash, ipa, flags, granule.content());
    granule.become_data();
    walk.replace(Entry::Assigned(data, Ripas::Ram));
    Ok(())
}

pub fn create_unknown(cpu: &Cpu, rd: Pa, data: Pa, ipa: Ipa) -> Outcome<()> {
    let granule = Delegated::lock(cpu, data, conditions!(data))?;
    let realm = Realm::lock(cpu, rd)?;
    realm.stage2.check_page(ipa)?;
    let walk = Walk::from_realm(realm, ipa, Level::PAGE);
    let ripas = vacant_page(&walk)?;

    granule.become_zeros();
    // The RIPAS stays. So where the host has destroyed a page, the realm never sees this one.
    walk.replace(Entry::Assigned(data, ripas));
    Ok(())
}

/// The RIPAS of the page that `walk` has reached, which must have no memory yet.
fn vacant_page(walk: &Walk) -> Result<Ripas, Refusal> {
    walk.require_level(Level::PAGE)?;
    match walk.entry() {
        Entry::Unassigned(ripas) => Ok(ripas),
        _ => Err(walk.wrong_entry()),
    }
}

pub fn destroy(cpu: &Cpu, rd: Pa, ipa: Ipa) -> Outcome<(Pa, Ipa)> {
    let realm = Realm::lock(cpu, rd)?;
    realm.stage2.check_page(ipa)?;
    let walk = Walk::from_realm(realm, ipa, Level::PAGE);
    let with_top = |refusal| Stop::Refused(refusal, (Pa(0), walk.next_live()));
    walk.require_level(Level::PAGE).map_err(with_top)?;
    let Entry::Assigned(data, ripas) = walk.entry() else {
        return Err(with_top(walk.wrong_entry()));
    };

    // This waits for any CPU on which the monitor is writing to the page for the realm.
    let granule = Guard::<Data>::follow(cpu, data);
    walk.replace(Entry::Unassigned(if ripas == Ripas::Ram { Ripas::Destroyed } else { ripas }));
    granule.release();
    Ok((data, walk.next_live()))
}
