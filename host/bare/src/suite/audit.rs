//! The log of the host's refused attempts.

use alloc::vec::Vec;

use redoubt_abi::movable::audit::{KEPT, Report, link};
use redoubt_abi::movable::{ERROR_NO_CONSENT, ERROR_NOT_AUTHENTIC};
use redoubt_abi::rmi::{self, Client as _, DataFlags, ERROR_INPUT, ERROR_REALM};
use redoubt_abi::rsi::Client as _;
use redoubt_abi::ultra::host::{self, Client as _};
use zerocopy::IntoBytes;

use crate::arch::Smc;
use crate::check::movable::{CHALLENGE, Swapped, consenting, name_of, page, reluctant, report_on};
use crate::check::{self, OK, patterned_page};
use crate::memory::delegated;
use crate::realm::Realm;

fn is_signed(report: &Report) -> bool {
    check::is_signed(&report.evidence, &report.statement.digest(), &report.signature)
}

pub fn refused_attempts_are_in_a_signed_log_and_an_edited_log_fails() {
    let ((realm, mut rec), (other, _)) = (consenting(Realm::new()), reluctant(Realm::new()));
    let swapped = Swapped::out_of(&realm, page(0));
    let (data, source) = (delegated(1), patterned_page(9));
    assert_eq!(report_on(&realm).statement.log.count, 0);
    assert_eq!(swapped.put(&realm, page(1)), ERROR_NOT_AUTHENTIC);
    assert_eq!(
        Smc.data_create(realm.rd, data, page(0), source, DataFlags::empty()).status,
        ERROR_REALM
    );
    assert_eq!(Smc.granule_undelegate(rec.granule).status, ERROR_INPUT);
    assert_eq!(Smc.page_out(other.rd, page(2), source).status, ERROR_NO_CONSENT);
    // A missing table is no attempt.
    assert_ne!(Smc.data_destroy(realm.rd, page(512)).status, OK);

    let mut report = report_on(&realm);
    let found: Vec<_> = report
        .statement
        .log
        .attempts()
        .map(|it| (it.function, it.status.into(), &it.condition))
        .collect();
    assert_eq!(
        found,
        [
            (host::PAGE_IN, ERROR_NOT_AUTHENTIC.0, b"not_paged_out\0\0\0"),
            (rmi::DATA_CREATE, ERROR_REALM.0, b"realm_state\0\0\0\0\0"),
            (rmi::GRANULE_UNDELEGATE, ERROR_INPUT.0, b"gran_state\0\0\0\0\0\0"),
        ]
    );
    assert_eq!(report.statement.log.ring[1].arguments, [data.0, page(0).0]);
    assert_eq!(report.statement.challenge, CHALLENGE.as_bytes());
    assert_eq!(report.statement.realm, name_of(&realm, &mut rec).as_bytes());
    assert_eq!(report_on(&other).statement.log.count, 1);

    assert!(is_signed(&report));
    report.statement.log.count -= 1;
    assert!(!is_signed(&report));
}

pub fn a_realm_keeps_the_name_that_its_first_extension_gave_it() {
    let (realm, mut rec) = reluctant(Realm::new());
    let unnamed = report_on(&realm).statement.realm;
    assert_eq!(rec.call(|| Smc.measurement_extend(1, 8, [7; 8]).status), OK);
    let name = name_of(&realm, &mut rec);
    assert_ne!(unnamed, name.as_bytes());

    assert_eq!(rec.call(|| Smc.measurement_extend(1, 8, [7; 8]).status), OK);
    assert_ne!(name_of(&realm, &mut rec), name);
    assert_eq!(report_on(&realm).statement.realm, name.as_bytes());
}

pub fn attempts_that_no_longer_fit_stay_in_the_chain() {
    let (realm, _) = reluctant(Realm::new());
    let attempt = |index| _ = Smc.page_out(realm.rd, page(index), realm.rd);
    (0..KEPT as u64).for_each(attempt);
    let full = report_on(&realm).statement.log;
    (KEPT as u64..KEPT as u64 + 3).for_each(attempt);
    let later = report_on(&realm).statement.log;

    assert_eq!((full.dropped, later.count), ([0; 32], KEPT as u64 + 3));
    assert_eq!(later.dropped, full.attempts().take(3).fold([0; 32], link));
    assert!(
        later
            .attempts()
            .map(|it| it.arguments[0])
            .eq((3..KEPT as u64 + 3).map(|index| page(index).0))
    );
}
