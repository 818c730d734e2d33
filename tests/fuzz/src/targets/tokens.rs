//! Tokens in any form, and the other things that the verifier reads: anchors, quotes and audit logs.

use std::sync::LazyLock;

use redoubt_abi::el3::Evidence;
use redoubt_abi::movable::audit::{self, Report};
use redoubt_abi::pal::quote::{self, Quote};
use redoubt_verifier::{Anchors, AuditLog, Expected, ExpectedAudit, ExpectedQuote, PalInput};
use redoubt_verifier::{Check, QuotedRun, Token};
use zerocopy::{FromZeros, IntoBytes};

use crate::draft::{CHALLENGE, Draft, anchor, cose_key, key, map, point};
use crate::input::{padded, trimmed};

static ANCHORS: LazyLock<Anchors> = LazyLock::new(|| Anchors::from_sec1(&point(&key(1))).unwrap());

pub fn seeds() -> Vec<Vec<u8>> {
    let (draft, mut evidence) = (Draft::new(), Evidence::new_zeroed());
    let (token, platform) = (draft.encode(), draft.platform.encode());
    evidence.realm_key = padded(&map(&cose_key(&key(2))));
    (evidence.platform_token, evidence.platform_token_size) =
        (padded(&platform), platform.len() as u32);

    let (mut quote, mut report) = (Quote::new_zeroed(), Report::new_zeroed());
    (quote.statement.magic, quote.evidence) =
        (quote::Statement::MAGIC, padded(evidence.as_bytes()));
    (report.statement.magic, report.evidence) = (audit::Statement::MAGIC, evidence);
    let (hex, anchors) = (hex::encode(&token), format!("[{}]", anchor(1)));
    let seeds = [
        &token,
        hex.as_bytes(),
        anchors.as_bytes(),
        trimmed(quote.as_bytes()),
        trimmed(report.as_bytes()),
    ];
    seeds.map(<[u8]>::to_vec).into()
}

/// Accepted if it has the form of one of them.
pub fn run(bytes: &[u8]) -> bool {
    if let Ok(token) = Token::parse_any_form(bytes).map_err(|failure| failure.to_string()) {
        if let Ok(claims) = token.verify(&ANCHORS, &Expected::new(CHALLENGE)) {
            assert_eq!(
                claims.realm.initial_measurement, [0xa; 32],
                "the machine has signed nothing else"
            );
        }
        return true;
    }
    let page: [u8; 4096] = padded(bytes);
    let run = ExpectedQuote::new([0; 32], [0; 32], &PalInput::new(&[""], &[]).unwrap(), &[]);
    let failures = [
        QuotedRun::verify(&page, &ANCHORS, &run).expect_err("no quote is signed"),
        AuditLog::verify(&page, &ANCHORS, &ExpectedAudit::default()).expect_err("no log is signed"),
    ];
    failures.iter().any(|failure| failure.check != Check::Format)
        || Anchors::from_json(bytes).is_ok()
}
