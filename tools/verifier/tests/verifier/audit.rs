//! Audit reports.

use p384::ecdsa::Signature;
use p384::ecdsa::signature::Signer;
use redoubt_abi::movable::audit::{Attempt, KEPT, Report, Statement, link};
use redoubt_verifier::{Anchors, AuditLog, Check, ExpectedAudit, Failure};
use zerocopy::{FromZeros, IntoBytes};

use crate::assert_fails;
use crate::draft::*;

fn attempt(time: u64) -> Attempt {
    Attempt { time, ..Attempt::new_zeroed() }
}

/// A report of `count` attempts, from the machine of `draft`.
fn report(draft: &Draft, count: u64) -> Report {
    let mut report = Report::new_zeroed();
    let Report { statement, signature, evidence, .. } = &mut report;
    (statement.magic, statement.challenge, statement.realm) = (Statement::MAGIC, [1; 32], [2; 32]);
    (0..count).for_each(|time| statement.log.push(attempt(time)));
    let signed: Signature = draft.realm.key.as_ref().unwrap().sign(statement.as_bytes());
    signature.copy_from_slice(&signed.to_bytes());
    let token = draft.platform.encode();
    evidence.realm_key.copy_from_slice(&map(&cose_key(&key(2))));
    evidence.platform_token_size = token.len() as u32;
    evidence.platform_token[..token.len()].copy_from_slice(&token);
    report
}

fn verify(report: &[u8], expected: &ExpectedAudit) -> Result<AuditLog, Failure> {
    AuditLog::verify(report, &Anchors::from_sec1(&point(&key(1)))?, expected)
}

#[test]
fn a_report_gives_the_latest_attempts_and_the_chain_of_all() {
    let log = verify(report(&Draft::new(), 20).as_bytes(), &ExpectedAudit::default()).unwrap();
    let all: Vec<_> = (0..20).map(attempt).collect();
    assert_eq!((log.count, &log.latest[..]), (20, &all[20 - KEPT..]));
    assert_eq!(log.chain, all.iter().fold([0; 32], link));
}

#[test]
fn an_edited_report_fails() {
    let edited = |edit: fn(&mut Report)| {
        let mut report = report(&Draft::new(), 20);
        edit(&mut report);
        verify(report.as_bytes(), &ExpectedAudit::default())
    };
    let unsigned = |edit| assert_fails(edited(edit), Check::RealmSignature, "did not sign");
    unsigned(|report| report.statement.log.count -= 1);
    unsigned(|report| report.statement.log.dropped[0] ^= 1);
    unsigned(|report| report.statement.log.ring[3].status ^= 1);
    unsigned(|report| report.signature = [0; 96]);
    let malformed = |edit, cause| assert_fails(edited(edit), Check::Format, cause);
    malformed(|report| report.statement.magic[15] = b'2', "version 1");
    malformed(|report| report.reserved[9] = 1, "zeros");
    malformed(|report| report.evidence.platform_token[655] = 1, "padding");
    malformed(|report| report.evidence.platform_token_size = u32::MAX, "cannot have");
    let cut = verify(&report(&Draft::new(), 0).as_bytes()[..4095], &ExpectedAudit::default());
    assert_fails(cut, Check::Format, "4096 bytes");
}

#[test]
fn a_report_must_be_fresh_about_the_realm_and_from_a_secured_machine() {
    let good = report(&Draft::new(), 1);
    let mut expected = ExpectedAudit::default();
    (expected.challenge, expected.realm) = (Some([1; 32]), Some([2; 32]));
    verify(good.as_bytes(), &expected).unwrap();
    let debugged = report(&Draft::new().with(|draft| draft.platform.set(2395, int(0x5000))), 1);
    assert_fails(verify(debugged.as_bytes(), &expected), Check::LifeCycle, "not secured");
    expected.realm = Some([3; 32]);
    assert_fails(verify(good.as_bytes(), &expected), Check::Name, "0202");
    expected.challenge = Some([3; 32]);
    assert_fails(verify(good.as_bytes(), &expected), Check::Challenge, "0101");
}
