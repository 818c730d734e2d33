//! Tokens from Linux's own interface, and what `measure` and `verify` make of them.

mod evidence;
mod forms;
mod measure;
mod movable;
mod refusals;

use std::fs;

use redoubt_abi::boot::{self, Firmware, ROM_SIZE};

use self::evidence::{EVIDENCE, Verifier};
use crate::sandbox::images;

#[test]
fn every_realms_token_verifies_and_has_the_rim_that_measure_predicted() {
    let verifier = Verifier::new();
    for realm in &EVIDENCE.realms {
        let options = format!("--measurement {}", realm.predicted);
        let claims = verifier.claims(&realm.tokens[0], &options);
        assert_eq!(claims["realm"]["measurement"], realm.predicted.trim(), "{}", realm.options);
        let hash = if realm.options.contains("sha512") { "sha-512" } else { "sha-256" };
        assert_eq!(claims["realm"]["hash"], hash);
        assert_eq!(claims["may_be_movable"], false);
    }
}

#[test]
fn realms_and_cpus_that_ask_at_once_each_get_a_token_for_their_own_challenge() {
    let verifier = Verifier::new();
    for realm in &EVIDENCE.realms {
        for token in &realm.tokens {
            let claims = verifier.claims(token, &format!("--measurement {}", realm.predicted));
            assert_eq!(claims["realm"]["challenge"], token.challenge);
        }
    }
}

#[test]
fn another_command_on_a_copy_of_the_machine_has_the_same_rim_and_anchors() {
    let options = format!("--measurement {}", EVIDENCE.realms[0].predicted);
    assert_eq!(Verifier::new().claims(&EVIDENCE.of_copy, &options)["measurement_checked"], true);
}

#[test]
fn the_components_are_the_digests_of_the_real_rom_el3_and_rmm() {
    let flash = fs::read(images().firmware()).unwrap();
    let (rom, firmware) = flash.split_at(ROM_SIZE);
    let (_, [el3, rmm]) = Firmware::parse(firmware).unwrap();
    let claims = Verifier::new().claims(EVIDENCE.token(), "");
    let components = claims["platform"]["components"].as_array().unwrap();
    let names = Vec::from_iter(components.iter().map(|component| &component["name"]));
    assert_eq!(names, ["ROM", "EL3", "RMM"]);
    let is = |index: usize, image| components[index]["digest"] == hex::encode(boot::digest(image));
    assert!(is(1, el3) && is(2, rmm), "{components:?}");
    // The flash does not say where the ROM's own last zeros end and its padding starts.
    let content = rom.iter().rposition(|&byte| byte != 0).unwrap() + 1;
    let mut sizes = (content.next_multiple_of(16)..=content + 4096).step_by(16);
    assert!(sizes.any(|size| is(0, &rom[..size])), "{components:?}");
}

#[test]
fn a_person_sees_the_claims_and_what_was_not_checked() {
    let (verifier, token) = (Verifier::new(), EVIDENCE.token());
    let claims = verifier.claims(token, "");
    let claim = |name: &str| claims["realm"][name].as_str().unwrap();
    let report = verifier.verify(token, "").success();
    for text in [claim("measurement"), claim("owner"), "secured", "RMM", "Without --owner"] {
        assert!(report.contains(text), "no {text} in:\n{report}");
    }
    for owner in [claim("owner"), &EVIDENCE.owner_key] {
        let options = format!("--owner {owner} --measurement {}", claim("measurement"));
        let report = verifier.verify(token, &options).success();
        assert!(!report.contains("Without") && !report.contains("movable"), "{report}");
    }
}
