//! Nothing widens the host's powers over a realm but that realm's own word.

use redoubt_abi::call::Status;
use redoubt_abi::movable::grant::GrantFlags;
use redoubt_abi::movable::{CONSENT, CONSENT_REM, ERROR_NO_CONSENT};
use redoubt_abi::rsi::{Client as _, ERROR_STATE};
use redoubt_abi::ultra::SealingFlags;
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::ultra::realm::Client as _;
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use crate::arch::Smc;
use crate::check::OK;
use crate::check::movable::{PAGES, consenting, finds, page, reluctant};
use crate::check::stream::suspension;
use crate::memory::{self, delegated};
use crate::realm::Realm;
use crate::rec::Rec;

fn last_rem(rec: &mut Rec) -> [u64; 8] {
    rec.call(|| Smc.measurement_read(CONSENT_REM as u64)).ok().unwrap()
}

pub fn consent_extends_the_last_rem_once() {
    let (_realm, mut rec) = reluctant(Realm::new());
    assert_eq!(last_rem(&mut rec), [0; 8]);
    let expected = Sha256::new_with_prefix([0; 32]).chain_update(CONSENT).finalize();
    for _ in 0..2 {
        assert_eq!(rec.call(|| Smc.consent()).status, OK);
        assert_eq!(last_rem(&mut rec).as_bytes()[..32], expected[..]);
    }
}

pub fn consent_comes_too_late_after_a_token_a_key_or_a_secret() {
    let first_calls: [fn(); 3] = [
        || _ = Smc.attestation_token_init([0; 8]),
        || _ = Smc.sealing_key(SealingFlags::THIS_GUEST, page(0), [0; 4]),
        || _ = Smc.esm(page(0), page(1), 0),
    ];
    for first in first_calls {
        let (realm, mut rec) = reluctant(Realm::new());
        rec.call(first);
        assert_eq!(rec.call(|| Smc.consent()).status, ERROR_STATE);
        assert_eq!(last_rem(&mut rec), [0; 8]);
        assert_eq!(Smc.page_out(realm.rd, page(2), memory::pages(1)).status, ERROR_NO_CONSENT);
    }
}

/// The status of each call that needs consent.
fn attempts(realm: &Realm, rec: &mut Rec, willing: &Realm) -> [Status; 20] {
    let (rd, dst, flags) = (realm.rd, memory::pages(1), GrantFlags::empty());
    [
        rec.call(move || Smc.grant_offer(0, page(0), 1, flags, 0, [0; 4])).status,
        rec.call(move || Smc.grant_accept(1, page(PAGES + 1), 1, flags, 0, [0; 4])).status,
        rec.call(|| Smc.grant_state(0)).status,
        rec.call(|| Smc.grant_end(0)).status,
        rec.call(|| Smc.disk_key_create(page(0))).status,
        rec.call(|| Smc.disk_key_store(page(0), SealingFlags::THIS_GUEST, page(0), [0; 4])).status,
        rec.call(|| Smc.disk_key_load(page(0), SealingFlags::THIS_GUEST, page(0), [0; 4])).status,
        rec.call(|| Smc.disk_encrypt(page(0), page(1), 0, 1)).status,
        rec.call(|| Smc.disk_decrypt(page(0), page(1), 0, 1)).status,
        Smc.grant_connect(rd, 0, willing.rd, 0).status,
        Smc.grant_connect(willing.rd, 0, rd, 0).status,
        Smc.page_in(rd, delegated(1), page(1), dst, [0; 2]).status,
        Smc.page_out(rd, page(1), dst).status,
        Smc.export_begin(rd, suspension(0), dst).status,
        Smc.export_find(rd, page(0)).status,
        Smc.export_page(rd, page(0), dst).status,
        Smc.export_rec(rd, rec.granule, dst).status,
        Smc.export_map(rd, dst).status,
        Smc.export_finish(rd, dst).status,
        Smc.export_abort(rd).status,
    ]
}

pub fn every_call_is_refused_for_a_realm_that_did_not_consent() {
    let (willing, _) = consenting(Realm::new());
    let (realm, mut rec) = reluctant(Realm::new());
    assert_eq!(attempts(&realm, &mut rec, &willing), [ERROR_NO_CONSENT; _]);
    assert!((0..PAGES).all(|index| finds(&mut rec, page(index), index)));

    rec.call(|| Smc.consent()).ok().unwrap();
    assert!(!attempts(&realm, &mut rec, &willing).contains(&ERROR_NO_CONSENT));
}
