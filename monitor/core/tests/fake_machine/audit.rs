//! The log of a host's refused attempts.

use redoubt_abi::movable::audit::{Attempt, Report};
use redoubt_abi::movable::{AGAIN, ERROR_NO_CONSENT, name};
use redoubt_abi::rmi::{self, Client as _, ERROR_INPUT, ERROR_REALM, ERROR_REALM_OFF, error_rtt};
use redoubt_abi::ultra::host::{Client as _, PAGE_OUT};
use redoubt_abi::{Ipa, Pa, psci, rsi};
use zerocopy::IntoBytes;

use crate::guest::{EMPTY, Guest};
use crate::harness::{Host, PAGE};

pub fn report(guest: &Guest) -> Report {
    let dst = guest.host.holding(&0_u8);
    guest.host.audit_read(guest.rd, dst, [7; 4]).ok().unwrap();
    guest.host.read(dst)
}

#[test]
fn a_signed_report_has_the_refusals_for_a_realm_and_for_its_recs() {
    let host = Host::new();
    let guest = Guest::running(&host);
    guest.spend(1000);
    assert_eq!(host.page_out(guest.rd, Ipa(PAGE), Pa(8)).status, ERROR_NO_CONSENT);
    assert_eq!(host.rec_enter(guest.rec, Pa(8)).status, ERROR_INPUT);

    let Report { statement, signature, evidence, .. } = report(&guest);
    let attempt = |function, status, arguments, &condition| Attempt {
        time: 1000,
        function,
        status,
        arguments,
        condition,
    };
    let expected = [
        attempt(PAGE_OUT, 0x40, [PAGE, 8], b"consent\0\0\0\0\0\0\0\0\0"),
        attempt(rmi::REC_ENTER, 1, [8, 0], b"run_align\0\0\0\0\0\0\0"),
    ];
    assert_eq!(Vec::from_iter(statement.log.attempts().copied()), expected);
    assert_eq!(statement.challenge, [7_u64; 4].as_bytes());
    assert_eq!(statement.realm, name(&guest.measurement(0).as_bytes()[..32], &[0; 64], &[0; 32]));
    assert_eq!((&signature[..48], evidence.realm_key), (&statement.digest()[..], [b'K'; _]));
}

#[test]
fn what_an_honest_host_is_refused_is_not_logged() {
    let host = Host::new();
    let guest = Guest::running(&host);
    assert_eq!(host.data_destroy(guest.rd, EMPTY).status, error_rtt(3));
    host.cpu.interruptions.set(1);
    assert_eq!(host.audit_read(guest.rd, host.holding(&0), [0; 4]).status, AGAIN);
    guest.exit_at_call(psci::SYSTEM_OFF, &[]);
    assert_eq!(host.try_enter(guest.rec, |_| {}).err(), Some(ERROR_REALM_OFF));
    assert_eq!(report(&guest).statement.log.count, 0);
}

#[test]
fn a_realm_has_no_report_before_its_name_is_settled() {
    let host = Host::new();
    let rd = Guest::new(&host, |_| {}).rd;
    assert_eq!(host.audit_read(rd, host.holding(&0), [0; 4]).status, ERROR_REALM);
}

#[test]
fn the_first_extension_of_the_first_rem_names_a_realm_for_good() {
    let host = Host::new();
    let guest = Guest::running(&host);
    let extend = |index| guest.call(rsi::MEASUREMENT_EXTEND, &[index, 1]).unwrap();
    [2, 1].into_iter().for_each(|index| _ = extend(index));
    let [rim, rem] = [0, 1].map(|index| guest.measurement(index));
    extend(1);
    assert_eq!(
        report(&guest).statement.realm,
        name(&rim.as_bytes()[..32], &[0; 64], rem.as_bytes())
    );
}
