//! Realms that consent to be paged, moved and connected.

use redoubt_abi::call::Status;
use redoubt_abi::movable::audit::Report;
use redoubt_abi::movable::{self, AGAIN, Tag};
use redoubt_abi::rmi::{Client as _, DataFlags, Ripas};
use redoubt_abi::rsi::{Client as _, RipasFlags};
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::ultra::realm::Client as _;
use redoubt_abi::{Ipa, Pa};
use zerocopy::{IntoBytes, transmute};

use super::{OK, holds_pattern, patterned_page};
use crate::arch::Smc;
use crate::memory::{self, PAGE};
use crate::realm::{FREE, Realm};
use crate::rec::Rec;

/// How many pages with a pattern [`furnish`] gives a realm.
pub const PAGES: u64 = 4;

/// Page `index` of those. It holds the pattern of that seed.
pub const fn page(index: u64) -> Ipa {
    Ipa(FREE.0 + index * PAGE)
}

/// Gives a new realm its [`PAGES`], and after them one page of RAM that has no memory yet.
pub fn furnish(realm: &Realm) {
    for index in 0..PAGES {
        realm.add_data(page(index), patterned_page(index), DataFlags::empty());
    }
    realm.declare_ram(page(PAGES), 1);
}

/// Furnishes and boots a new realm, which does not consent.
pub fn reluctant(mut realm: Realm) -> (Realm, Rec) {
    furnish(&realm);
    let rec = realm.boot();
    (realm, rec)
}

/// Furnishes and boots a new realm, which consents.
pub fn consenting(realm: Realm) -> (Realm, Rec) {
    let (realm, mut rec) = reluctant(realm);
    rec.call(|| Smc.consent()).ok().unwrap();
    (realm, rec)
}

/// Whether the realm finds the pattern of `seed` at `ipa`, with no exit.
#[track_caller]
pub fn finds(rec: &mut Rec, ipa: Ipa, seed: u64) -> bool {
    rec.call(move || holds_pattern(ipa.0, seed))
}

/// Has the realm ask for a page's RIPAS to change, whatever it is, and has the host try that.
pub fn change_ripas(
    realm: &Realm,
    rec: &mut Rec,
    ipa: Ipa,
    ripas: Ripas,
    flags: RipasFlags,
) -> Status {
    let (job, _) = rec.until_exit(move || Smc.ipa_state_set(ipa, ipa + PAGE, ripas as u64, flags));
    let status = Smc.rtt_set_ripas(realm.rd, rec.granule, ipa, ipa + PAGE).status;
    rec.finish(job).ok().unwrap();
    status
}

/// What the host holds of a page that is out.
#[derive(Clone, Copy)]
pub struct Swapped {
    pub ciphertext: Pa,
    pub tag: Tag,
}

impl Swapped {
    /// Pages `ipa` out.
    #[track_caller]
    pub fn out_of(realm: &Realm, ipa: Ipa) -> Self {
        let ciphertext = memory::pages(1);
        Self { ciphertext, tag: Smc.page_out(realm.rd, ipa, ciphertext).ok().unwrap().1 }
    }

    /// Tries to page it in at `ipa`.
    pub fn put(self, realm: &Realm, ipa: Ipa) -> Status {
        Smc.page_in(realm.rd, memory::delegated(1), ipa, self.ciphertext, self.tag).status
    }
}

/// Whether any word of the page at `address` is where the pattern of `seed` has it.
pub fn shows_pattern(address: Pa, seed: u64) -> bool {
    (0..512).any(|index| memory::read64(address.0 + 8 * index as u64) == super::noise(seed, index))
}

/// The name of a realm that hashes with SHA-256.
pub fn name_of(realm: &Realm, rec: &mut Rec) -> [u64; 4] {
    let [rim, rem] =
        [0, 1].map(|index| rec.call(move || Smc.measurement_read(index)).ok().unwrap());
    transmute!(movable::name(&rim.as_bytes()[..32], &realm.params.rpv, &rem.as_bytes()[..32]))
}

/// What [`report_on`] asks with.
pub const CHALLENGE: [u64; 4] = [1, 2, 3, 4];

/// A realm's audit log.
pub fn report_on(realm: &Realm) -> Report {
    let dst = memory::pages(1);
    let mut statuses = core::iter::repeat_with(|| Smc.audit_read(realm.rd, dst, CHALLENGE).status);
    assert_eq!(statuses.find(|&status| status != AGAIN), Some(OK));
    memory::read(dst.0)
}
