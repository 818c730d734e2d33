//! The forms in which people give `verify` its inputs.

use base64ct::{Base64, Base64Unpadded, Base64Url, Base64UrlUnpadded, Encoding};

use super::evidence::{EVIDENCE, Verifier};

fn wrap(text: &str, width: usize, separator: &str) -> String {
    let pieces = text.as_bytes().chunks(width).map(|piece| str::from_utf8(piece).unwrap());
    pieces.flat_map(|piece| [piece, separator]).collect()
}

fn spellings(hex: &str) -> [String; 5] {
    [
        hex.to_uppercase(),
        format!(" 0x{hex}\n"),
        format!("0X{}", wrap(&hex.to_uppercase(), 60, "\r\n")),
        wrap(hex, 2, " "),
        wrap(hex, 2, " ").split_whitespace().flat_map(|byte| ["0x", byte, "\t"]).collect(),
    ]
}

#[test]
fn a_token_may_be_raw_hex_or_base64_in_a_file_on_stdin_or_in_place() {
    let (verifier, token) = (Verifier::new(), EVIDENCE.token());
    let report = verifier.verify(token, "").success();
    let base64 = Base64::encode_string(&token.bytes);
    let texts = spellings(&hex::encode(&token.bytes)).into_iter().chain([
        wrap(&base64, 76, "\n"),
        wrap(&base64, 64, "\r\n"),
        Base64Unpadded::encode_string(&token.bytes),
        Base64Url::encode_string(&token.bytes),
        Base64UrlUnpadded::encode_string(&token.bytes),
    ]);
    let line = format!("verify --anchors anchors --challenge {}", token.challenge);
    for text in texts {
        assert_eq!(verifier.verify(&token.with_bytes(&*text), "").success(), report);
        assert_eq!(verifier.0.redoubt(&line, &[&text]).success(), report);
    }
    let utf16 = format!("\u{feff}{base64}\r\n");
    let utf16 = Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes));
    for input in [&token.bytes, base64.as_bytes(), &utf16] {
        assert_eq!(verifier.0.spawn(&line, &["-"]).feed(input).finish().success(), report);
    }
}

#[test]
fn hex_options_may_have_either_case_0x_and_white_space() {
    let (verifier, token) = (Verifier::new(), EVIDENCE.token());
    verifier.0.write("token", &token.bytes);
    let [challenges, measurements, owners] =
        [&token.challenge, EVIDENCE.realms[0].predicted.trim(), &EVIDENCE.owner_key].map(spellings);
    for ((challenge, measurement), owner) in challenges.iter().zip(&measurements).zip(&owners) {
        let options = ["--challenge", challenge, "--measurement", measurement, "--owner", owner];
        let report = verifier.0.redoubt("verify token --anchors anchors", &options).success();
        assert!(report.contains(&token.challenge), "{report}");
    }
}

#[test]
fn a_value_of_the_wrong_length_is_refused_with_the_length_that_it_needs() {
    let (verifier, token) = (Verifier::new(), EVIDENCE.token());
    for value in ["abc", "abcd", &"ab".repeat(65)] {
        for (name, needed) in [("challenge", 64), ("measurement", 32), ("owner", 64)] {
            let cause = format!("needs {needed} bytes");
            verifier.refuses(token, &format!("--{name} {value}"), name, &cause);
        }
    }
    let sha256 = format!("--measurement {}", EVIDENCE.realms[0].predicted);
    verifier.refuses(&EVIDENCE.realms[1].tokens[0], &sha256, "measurement", "needs 64 bytes");
    verifier.refuses(token, "--challenge hello", "challenge", "not hex");
}

#[test]
fn a_file_that_cannot_serve_is_refused_with_the_cause() {
    let (verifier, token) = (Verifier::new(), EVIDENCE.token());
    let line = format!("verify --anchors anchors --challenge {}", token.challenge);
    for (path, cause) in [("missing", "No such file"), (".", "directory"), ("/dev/zero", "larger")]
    {
        verifier.refuses(token, &format!("--anchors {path}"), "anchor", cause);
        verifier.0.redoubt(&line, &[path]).fails_naming(&["the format check failed", cause]);
    }
}
