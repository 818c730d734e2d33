//! Each check after the format's, with a token that fails it alone.

use redoubt_verifier::{Check, Expected, HashAlgorithm};
use sha2::{Digest, Sha512};

use crate::assert_fails;
use crate::draft::*;

#[test]
fn a_good_token_gives_its_claims() {
    let mut expected = Expected::new(CHALLENGE);
    (expected.measurement, expected.owner) = (Some(vec![0xa; 32]), Some([0xb; 64]));
    let claims = Draft::new().verify_for(&expected).unwrap();
    assert_eq!(claims.realm.hash, HashAlgorithm::Sha256);
    assert_eq!(claims.platform.components[0].name.as_deref(), Some("ROM"));
    assert_eq!(claims.platform.components[0].measurement, [2; 32]);
}

#[test]
fn a_broken_link_from_the_anchor_to_the_realm_is_named() {
    let good = Draft::new();
    let stranger = good.with(|draft| draft.platform.set(256, bytes(&[1; 33])));
    assert_fails(stranger.verify(), Check::Anchor, "not among the anchors");
    let other_design = good.with(|draft| draft.platform.set(2396, bytes(&[1; 32])));
    assert_fails(other_design.verify(), Check::Anchor, "implementation-id");
    for signer in [Some(key(3)), None] {
        let forged = good.with(|draft| draft.platform.key = signer.clone());
        assert_fails(forged.verify(), Check::PlatformSignature, "did not sign");
        let forged = good.with(|draft| draft.realm.key = signer);
        assert_fails(forged.verify(), Check::RealmSignature, "did not sign");
    }
    let self_signed = good.with(|draft| {
        draft.realm.set(44237, bytes(&map(&cose_key(&key(3)))));
        draft.realm.key = Some(key(3));
    });
    assert_fails(self_signed.verify(), Check::Binding, "another realm key");
}

#[test]
fn the_binding_uses_the_algorithm_that_the_realm_token_names() {
    let named = |name| Draft::new().with(|draft| draft.realm.set(44240, text(name)));
    assert_fails(named("md5").verify(), Check::Binding, "md5");
    assert_fails(named("sha-512").verify(), Check::Binding, "another realm key");
    let digest = Sha512::digest(map(&cose_key(&key(2))));
    named("sha-512").with(|draft| draft.platform.set(10, bytes(&digest))).verify().unwrap();
}

#[test]
fn only_a_secured_machine_passes_unless_debug_is_allowed() {
    let mut lenient = Expected::new(CHALLENGE);
    lenient.allow_debug = true;
    let good = Draft::new();
    let in_state = |state| good.with(|draft| draft.platform.set(2395, int(state)));
    in_state(0x30ff).verify().unwrap();
    in_state(0x5000).verify_for(&lenient).unwrap();
    assert_fails(in_state(0x5000).verify(), Check::LifeCycle, "secure boot off");
    for state in [0x0000, 0x1000, 0x20ff, 0x4000, 0x6000] {
        assert_fails(in_state(state).verify_for(&lenient), Check::LifeCycle, "not secured");
    }
    let unknown = in_state(0x1000).with(|draft| draft.platform.set(256, bytes(&[1; 33])));
    assert_fails(unknown.verify(), Check::LifeCycle, "no root of trust");
}

#[test]
fn each_expected_value_must_match_in_full() {
    let good = Draft::new();
    let mut expected = Expected::new(CHALLENGE);
    expected.owner = Some([0; 64]);
    assert_fails(good.verify_for(&expected), Check::Owner, "0b0b");
    for measurement in [vec![], vec![0xa; 31], vec![0xa; 64], vec![0; 32]] {
        expected.measurement = Some(measurement);
        assert_fails(good.verify_for(&expected), Check::Measurement, "0a0a");
    }
    expected.challenge[63] = 0;
    assert_fails(good.verify_for(&expected), Check::Challenge, "0c0c");
}

#[test]
fn only_the_last_rem_makes_a_realm_movable() {
    for extended in 0..4 {
        let rems = [0, 1, 2, 3].map(|index| bytes(&[u8::from(index == extended); 32]));
        let token = Draft::unsigned().with(|draft| draft.realm.set(44239, array(&rems))).parse();
        assert_eq!(token.unwrap().unverified_claims().may_be_movable(), extended == 3);
    }
}
