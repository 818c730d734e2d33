//! `PAGE_OUT` and `PAGE_IN`.
//!
//! A page that is out leaves its version in its entry. That is the nonce of its ciphertext, so no
//! other ciphertext decrypts there. Any standard command that changes the entry forgets it.

use redoubt_abi::call::Refusal;
use redoubt_abi::movable::{ERROR_NOT_AUTHENTIC, Tag, nonce};
use redoubt_abi::rmi::{ERROR_REALM, Ripas};
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::Cpu;
use zerocopy::{FromZeros, Immutable, IntoBytes, transmute};
use zeroize::Zeroizing;

use super::{DST, SRC};
use crate::granule::{Delegated, Guard, conditions};
use crate::realm::Extended;
use crate::rtt::{Entry, Level, Note, Walk};

/// A realm gets a new one on each machine, and after each resume.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct Pager {
    key: [u8; 32],
    pub last_version: u64,
}

impl Pager {
    pub const fn new(key: [u8; 32]) -> Self {
        Self { key, last_version: 0 }
    }
}

#[inline(never)]
pub fn page_out(cpu: &Cpu, rd: Pa, ipa: Ipa, dst: Pa) -> Result<(Pa, Tag), Refusal> {
    let mut this = Extended::lock_consenting(cpu, rd)?;
    this.realm.stage2.check_page(ipa)?;
    let walk = Walk::new(cpu, this.realm.stage2, ipa, Level::PAGE);
    walk.require_level(Level::PAGE)?;
    let (entry, note) = (walk.entry(), walk.note());
    let Entry::Assigned(data, Ripas::Ram) = entry else { return Err(walk.wrong_entry()) };
    let mut page = Guard::follow_intact(cpu, data).ok_or_else(|| this.realm.end_as_corrupted())?;
    let pager = &mut this.movable.pager;
    ERROR_REALM.when("version_bound", pager.last_version == Note::MAX_VERSION)?;

    // The version is used up even if the copy fails, as the host may have seen part of that.
    pager.last_version += 1;
    let (key, version) = (Zeroizing::new(pager.key), pager.last_version);
    drop(this);
    walk.replace_noted(Entry::Unassigned(Ripas::Destroyed), Note { version, ..note });
    let tag = cpu.encrypt(&key, &nonce(version), ipa.as_bytes(), page.bytes());
    if let Err(error) = cpu.write_host_tail(dst, page.bytes()) {
        assert!(cpu.decrypt(&key, &nonce(version), ipa.as_bytes(), page.bytes(), &tag));
        walk.replace_noted(entry, note);
        return Err(DST.refuse(error));
    }
    page.release();
    Ok((data, transmute!(tag)))
}

#[inline(never)]
pub fn page_in(cpu: &Cpu, rd: Pa, data: Pa, ipa: Ipa, src: Pa, tag: Tag) -> Result<(), Refusal> {
    let mut page = Delegated::lock(cpu, data, conditions!(data))?.fill(src, SRC)?;
    let this = Extended::lock_consenting(cpu, rd)?;
    this.realm.stage2.check_page(ipa)?;
    let walk = Walk::new(cpu, this.realm.stage2, ipa, Level::PAGE);
    let (key, note) = (Zeroizing::new(this.movable.pager.key), walk.note());
    drop(this);
    ERROR_NOT_AUTHENTIC.when("not_paged_out", note.version == 0)?;
    let (nonce, tag) = (nonce(note.version), transmute!(tag));
    let is_authentic = cpu.decrypt(&key, &nonce, ipa.as_bytes(), page.content_mut(), &tag);
    ERROR_NOT_AUTHENTIC.when("tag", !is_authentic)?;

    page.become_data(walk.stage2().0.key());
    walk.replace_noted(Entry::Assigned(data, Ripas::Ram), Note { version: 0, ..note });
    Ok(())
}
