//! A realm that has the monitor encrypt sectors. Its first page holds the calls' arguments.

use redoubt_abi::Ipa;
use redoubt_abi::call::Status;
use redoubt_abi::movable::disk::Pages;
use redoubt_abi::ultra::realm::Client as _;

use super::movable::{consenting, page};
use crate::arch::Smc;
use crate::memory::{self, PAGE};
use crate::realm::{Realm, UNPROTECTED};
use crate::rec::Rec;

pub const KEY: Ipa = Ipa(page(0).0 + 128);
pub const BATCH: Ipa = Ipa(page(0).0 + 256);

/// The unprotected page with this `index`.
pub const fn shared(index: u64) -> Ipa {
    Ipa(UNPROTECTED.0 + index * PAGE)
}

/// A consenting realm with a handle at [`KEY`].
pub fn with_key(realm: Realm) -> (Realm, Rec) {
    let (realm, mut rec) = consenting(realm);
    rec.call(|| Smc.disk_key_create(KEY)).ok().unwrap();
    (realm, rec)
}

/// Fills in an entry of [`BATCH`].
pub fn list(rec: &mut Rec, index: u64, private: Ipa, shared: Ipa) {
    rec.call(move || memory::write(BATCH.0 + 16 * index, &Pages { private, shared }));
}

#[track_caller]
pub fn encrypt(rec: &mut Rec, sector: u64, count: u64) -> Result<u64, Status> {
    rec.call(move || Smc.disk_encrypt(KEY, BATCH, sector, count)).ok()
}

#[track_caller]
pub fn decrypt(rec: &mut Rec, sector: u64, count: u64) -> Result<u64, Status> {
    rec.call(move || Smc.disk_decrypt(KEY, BATCH, sector, count)).ok()
}
