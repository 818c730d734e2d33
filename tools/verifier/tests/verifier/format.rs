//! The format check.

use redoubt_verifier::{Check, MAX_TEXT_SIZE, MAX_TOKEN_SIZE, Token};

use crate::assert_fails;
use crate::draft::*;

const UNKNOWN: i64 = -70_000;

#[test]
fn unknown_claims_of_any_type_change_nothing() {
    let (float, null) = (vec![0xf9, 0x3c, 0], vec![0xf6]);
    let text_keyed = [vec![0xa1], text("key"), int(-1)].concat();
    let value = array(&[float, null, text_keyed, tagged(1, int(0))]);
    let plain = Draft::new();
    let extended = plain.with(|draft| {
        draft.platform.set(UNKNOWN, value.clone());
        draft.realm.set(UNKNOWN, value);
        draft.realm.unprotected.push((4, bytes(b"key id")));
    });
    assert_eq!(extended.verify().unwrap(), plain.verify().unwrap());
}

#[test]
fn no_required_claim_may_be_missing_repeated_or_of_another_type() {
    let good = Draft::unsigned();
    let halves: [fn(&mut Draft) -> &mut Half; 2] = [|d| &mut d.platform, |d| &mut d.realm];
    for half in halves {
        for (label, value) in half(&mut good.clone()).claims.clone() {
            let missing = good.with(|draft| half(draft).remove(label));
            assert_fails(missing.parse(), Check::Format, "is missing");
            let repeated = good.with(|draft| half(draft).claims.push((label, value.clone())));
            assert_fails(repeated.parse(), Check::Format, &format!("key {label} twice"));
            let wrapped = good.with(|draft| half(draft).set(label, tagged(24, value)));
            assert_fails(wrapped.parse(), Check::Format, "it is not");
        }
    }
}

#[test]
fn a_claim_outside_its_sizes_or_values_is_refused() {
    let good = Draft::unsigned();
    let key_with = |label, value| {
        let mut entries = cose_key(&key(2));
        entries.retain(|entry| entry.0 != label);
        bytes(&map(&[entries, vec![(label, value)]].concat()))
    };
    for (label, value, cause) in [
        (10, bytes(&[0; 32]), "the challenge: its size is 32, not 64"),
        (265, text("other"), "the profile"),
        (44235, bytes(&[0; 65]), "the personalization value"),
        (44236, text("sha-1"), "the hash algorithm"),
        (44238, bytes(&[0; 64]), "the RIM: its size is 64, not 32"),
        (44239, array(&vec![bytes(&[0; 32]); 5]), "the REMs: its length is 5"),
        (44239, array(&vec![bytes(&[0; 31]); 4]), "the REMs: its size is 31"),
        (44237, key_with(-1, int(1)), "not P-384"),
        (44237, key_with(3, int(-7)), "not ES384"),
        (44237, key_with(-3, bytes(&[1; 48])), "not a point"),
    ] {
        assert_fails(
            good.with(|draft| draft.realm.set(label, value)).parse(),
            Check::Format,
            cause,
        );
    }
    for (label, value, cause) in [
        (10, bytes(&[]), "the challenge: its size is 0"),
        (256, bytes(&[2; 33]), "first byte"),
        (2395, int(0x3100), "no state"),
        (2395, int(0x1_3000), "no state"),
        (2396, bytes(&[0; 33]), "the implementation ID"),
        (2399, array(&[]), "there are none"),
        (2399, array(&[map(&[(2, bytes(&[0; 32]))])]), "a signer is missing"),
    ] {
        let token = good.with(|draft| draft.platform.set(label, value));
        assert_fails(token.parse(), Check::Format, cause);
    }
}

#[test]
fn the_algorithm_must_be_es384_and_protected() {
    for (protected, unprotected, cause) in [
        (vec![(1, int(-7))], vec![], "not ES384"),
        (vec![], vec![(1, int(-35))], "the algorithm is missing"),
        (vec![(1, int(-35))], vec![(1, int(-35))], "must be protected"),
        (vec![(1, int(-35)), (2, array(&[int(99)]))], vec![], "critical"),
    ] {
        let mut draft = Draft::unsigned();
        (draft.realm.protected, draft.realm.unprotected) = (protected, unprotected);
        assert_fails(draft.parse(), Check::Format, cause);
    }
}

#[test]
fn the_collection_holds_its_two_parts_and_nothing_else() {
    let good = Draft::unsigned();
    let [platform, realm] = good.parts().try_into().unwrap();
    let of =
        |parts: &[&(i64, Cbor)]| tagged(399, map(&Vec::from_iter(parts.iter().copied().cloned())));
    let padded = (44241, bytes(&[good.realm.encode(), vec![0, 0]].concat()));
    for (token, cause) in [
        (vec![], "empty"),
        (map(&good.parts()), "tag, 399"),
        (tagged(398, map(&good.parts())), "tag 399"),
        ([good.encode(), vec![b'\n']].concat(), "1 byte follows"),
        (of(&[&platform, &padded]), "the realm token: 2 bytes follow"),
        (of(&[&platform]), "the realm token is missing"),
        (of(&[&platform, &realm, &realm]), "twice"),
        (of(&[&platform, &realm, &(1, int(1))]), "more than its two"),
    ] {
        assert_fails(Token::parse(&token), Check::Format, cause);
    }
}

#[test]
fn size_and_nesting_are_bounded() {
    let good = Draft::unsigned();
    let endless = |head| [vec![head], vec![0xff; 8]].concat();
    for (value, cause) in [
        (bytes(&vec![0; MAX_TOKEN_SIZE]), "larger than 64 KiB"),
        (vec![0x81; 50_000], "nests more than 16"),
        (vec![0xc1; 50_000], "nests more than 16"),
        ([0xa1, 0].repeat(25_000), "nests more than 16"),
        (endless(0x5b), "truncated"),
        (endless(0x9b), "truncated"),
        (endless(0xbb), "truncated"),
        (vec![0x9f, 0xff], "indefinite"),
        // The same key, in one byte and in two.
        (vec![0xa2, 1, 0, 0x18, 1, 0], "key 1 twice"),
    ] {
        let token = good.with(|draft| draft.realm.set(UNKNOWN, value));
        assert_fails(token.parse(), Check::Format, cause);
    }
    let text = vec![b' '; MAX_TEXT_SIZE + 1];
    assert_fails(Token::parse_any_form(&text), Check::Format, "larger than 1 MiB");
}

#[test]
fn text_that_is_no_token_is_refused_with_the_cause() {
    for (text, cause) in [
        (" \n", "empty"),
        ("d9018f", "truncated"),
        ("d9018", "odd number"),
        ("d9 01 8g", "'g'"),
        ("2QGP", "truncated"),
        ("2QGP!", "neither hex nor"),
        ("aGVsbG8=", "tag, 399"),
    ] {
        assert_fails(Token::parse_any_form(text.as_bytes()), Check::Format, cause);
    }
}
