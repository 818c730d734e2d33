//! The trust anchor store.

use redoubt_verifier::{Anchors, Check, Claims, Expected, Failure};
use serde_json::{Value, json};

use crate::assert_fails;
use crate::draft::{CHALLENGE, Draft, anchor};

fn changed(mut anchor: Value, pointer: &str, value: impl Into<Value>) -> Value {
    *anchor.pointer_mut(pointer).unwrap() = value.into();
    anchor
}

fn verify(store: impl AsRef<[u8]>) -> Result<Claims, Failure> {
    let anchors = Anchors::from_json(store.as_ref())?;
    Draft::new().parse()?.verify(&anchors, &Expected::new(CHALLENGE))
}

#[test]
fn a_store_may_hold_other_machines_and_other_kinds_of_key() {
    let foreign = changed(anchor(4), "/pkey/crv", "P-256");
    verify(json!([anchor(3), foreign, anchor(1), anchor(1)]).to_string()).unwrap();
    verify(format!("{:#}\n{:#}\n", json!([anchor(3)]), json!([anchor(1)]))).unwrap();
}

#[test]
fn a_store_may_have_been_saved_on_windows() {
    let store = format!("\u{feff}{:#}\n", json!([anchor(1)])).replace('\n', "\r\n");
    verify(&store).unwrap();
    verify(Vec::from_iter(store.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
}

#[test]
fn a_bad_store_is_refused_with_the_cause() {
    let good = anchor(1);
    let with = |pointer, value: Value| changed(good.clone(), pointer, value);
    for (store, cause) in [
        (json!([]), "no anchors"),
        (good.clone(), "not a JSON array"),
        (json!([{}]), "instance-id"),
        (json!([good, with("/instance-id", "01".into())]), "anchor 2: its instance-id needs 33"),
        (json!([with("/pkey/x", "AAAA".into())]), "x needs 48 bytes"),
        (json!([with("/pkey/y", good["pkey"]["x"].clone())]), "not a point"),
        (json!([with("/pkey/crv", "P-256".into())]), r#"crv "P-256", not"#),
        (json!([good, with("/pkey", anchor(3)["pkey"].clone())]), "two different anchors"),
    ] {
        assert_fails(verify(store.to_string()), Check::Anchor, cause);
    }
    assert_fails(verify(""), Check::Anchor, "no anchors");
    assert_fails(verify("[".repeat(100_000)), Check::Anchor, "not a JSON array");
    assert_fails(verify([0xd9, 1, 0x8f]), Check::Anchor, "not text");
}
