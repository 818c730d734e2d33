//! Real tokens that `verify` must refuse, and under which check.

use std::collections::BTreeSet;

use minicbor::{Decoder, Encoder};
use serde_json::Value;

use super::evidence::{EVIDENCE, Token, Verifier};
use crate::sandbox::{Sandbox, images};

#[test]
fn a_token_for_another_challenge_guest_or_owner_is_refused() {
    let (verifier, token) = (Verifier::new(), EVIDENCE.token());
    let stale = format!("--challenge {}", EVIDENCE.of_copy.challenge);
    verifier.refuses(token, &stale, "challenge", &token.challenge);
    let other_guest = format!("--measurement {}", EVIDENCE.realms[2].predicted);
    verifier.refuses(token, &other_guest, "measurement", EVIDENCE.realms[0].predicted.trim());
    // The copy's guest has the same RIM, and was started with another key.
    let owner = format!("--owner {}", EVIDENCE.owner_key);
    verifier.verify(token, &owner).success();
    verifier.refuses(&EVIDENCE.of_copy, &owner, "owner", "the token has");
}

#[test]
fn another_machines_anchors_or_key_are_refused() {
    let (verifier, token) = (Verifier::new(), EVIDENCE.token());
    let others = verifier.0.redoubt("anchors", &[]).success();
    verifier.0.write("others", &others);
    verifier.refuses(token, "--anchors others", "anchor", "not among the anchors");

    let [mut ours, others] =
        [&EVIDENCE.anchors, &others].map(|text| serde_json::from_str::<Value>(text).unwrap());
    ours[0]["pkey"] = others[0]["pkey"].clone();
    verifier.0.write("mixed", ours.to_string());
    verifier.refuses(token, "--anchors mixed", "platform signature", "did not sign");
}

/// The realm token of one token, with the platform token of another.
fn splice(realm: &Token, platform: &Token) -> Token {
    let mut spliced = Encoder::new(Vec::new());
    spliced.tag(minicbor::data::Tag::new(399)).unwrap().map(2).unwrap();
    for (label, token) in [(44234, platform), (44241, realm)] {
        let mut decoder = Decoder::new(&token.bytes);
        decoder.tag().and_then(|_| decoder.map()).unwrap();
        while decoder.u32().unwrap() != label {
            decoder.skip().unwrap();
        }
        spliced.u32(label).unwrap().bytes(decoder.bytes().unwrap()).unwrap();
    }
    realm.with_bytes(spliced.into_writer())
}

#[test]
fn a_realm_token_spliced_onto_another_boots_platform_token_is_refused() {
    let (verifier, token) = (Verifier::new(), EVIDENCE.token());
    verifier.verify(&splice(token, token), "").success();
    verifier.refuses(&splice(token, &EVIDENCE.of_copy), "", "binding", "another realm key");
}

#[test]
fn a_machine_with_secure_boot_off_is_refused_for_its_life_cycle() {
    let verifier = Verifier(Sandbox::new());
    verifier.0.redoubt("machine create open --no-secure-boot", &[]).success();
    verifier.0.write("anchors", verifier.0.redoubt("anchors --machine open", &[]).success());
    let token = Token::of_run(&verifier.0, "--machine open");
    verifier.refuses(&token, "", "life cycle", "0x5000");
}

#[test]
fn a_machine_with_no_root_of_trust_is_refused_for_its_life_cycle() {
    let verifier = Verifier(Sandbox::new());
    verifier.0.write("anchors", verifier.0.redoubt("anchors", &[]).success());
    verifier.0.copy(&images().firmware(), "flash");
    let token = Token::of_run(&verifier.0, "--firmware flash");
    verifier.refuses(&token, "", "life cycle", "0x1000");
}

#[test]
fn no_changed_token_is_accepted_with_other_claims_or_makes_verify_panic() {
    let (verifier, token) = (Verifier::new(), EVIDENCE.token());
    let claims = verifier.claims(token, "");
    let mut failed_checks = BTreeSet::new();
    for at in 0..token.bytes.len() {
        let mut changed = token.clone();
        changed.bytes[at] ^= 1 << (at % 8);
        // A panic has status 125 too, but prints no JSON.
        let outcome = verifier.verify(&changed, "--json");
        let verdict: Value = serde_json::from_slice(&outcome.stdout)
            .unwrap_or_else(|_| panic!("byte {at}: {outcome}"));
        if outcome.status.success() {
            assert_eq!(verdict, claims, "byte {at}");
        } else {
            outcome.exits(125);
            failed_checks.insert(verdict["failed_check"].as_str().unwrap().to_owned());
        }
    }
    for check in ["format", "anchor", "platform signature", "realm signature"] {
        assert!(failed_checks.contains(check), "no change reached the {check} check");
    }
}

#[test]
fn a_token_cut_at_any_length_is_refused() {
    let (verifier, token) = (Verifier::new(), EVIDENCE.token());
    for length in 0..token.bytes.len() {
        let cause = if length == 0 { "empty" } else { "truncated" };
        let outcome = verifier.verify(&token.with_bytes(&token.bytes[..length]), "");
        outcome.fails_naming(&["the format check failed", cause]);
    }
}
