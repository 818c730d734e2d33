//! A verdict, for a person or for a program.

use hex::encode as hex;
use redoubt_verifier::{Claims, Component, Expected, Failure, PlatformClaims, RealmClaims};
use serde_json::{Value, json};

const JSON_VERSION: u32 = 1;

pub fn text(claims: &Claims, expected: &Expected) -> String {
    let mut lines = vec!["The token is verified.".to_owned()];
    if expected.measurement.is_none() {
        lines.push("Without --measurement, the realm may run any code.".into());
    }
    if expected.owner.is_none() {
        lines.push("Without --owner, anyone may control the realm.".into());
    }
    if claims.may_be_movable() {
        lines.push("The realm may be movable: its last REM is not zero.".into());
    }
    lines.push(section("Realm", realm_rows(&claims.realm)));
    lines.push(section("Platform", platform_rows(&claims.platform)));
    for component in &claims.platform.components {
        let name = component.name.as_deref().unwrap_or("without a name");
        lines.push(section(&format!("Component {name}"), component_rows(component)));
    }
    lines.join("\n")
}

type Row = (String, String);

/// Text from a token is escaped, so that it cannot forge a line or drive the terminal.
fn section(title: &str, rows: Vec<Row>) -> String {
    let rows = rows.iter().map(|(name, value)| format!("\n  {name:<18}{}", value.escape_debug()));
    format!("\n{}{}", title.escape_debug(), rows.collect::<String>())
}

fn realm_rows(realm: &RealmClaims) -> Vec<Row> {
    let mut rows = vec![
        ("challenge".into(), hex(realm.challenge)),
        ("name".into(), hex(realm.name())),
        ("owner".into(), hex(realm.personalization)),
        ("hash".into(), realm.hash.name().into()),
        ("measurement".into(), hex(&realm.initial_measurement)),
    ];
    let rems = realm.extensible_measurements.iter().enumerate();
    rows.extend(rems.map(|(index, rem)| (format!("REM {index}"), hex(rem))));
    rows
}

fn platform_rows(platform: &PlatformClaims) -> Vec<Row> {
    let memory = if platform.has_encrypted_memory() { "encrypted" } else { "not encrypted" };
    let mut rows = vec![
        ("instance".into(), hex(platform.instance_id)),
        ("implementation".into(), hex(platform.implementation_id)),
        ("life cycle".into(), platform.life_cycle.to_string()),
        ("configuration".into(), hex(&platform.config)),
        ("memory".into(), memory.into()),
        ("hash".into(), platform.hash.clone()),
    ];
    rows.extend(platform.verification_service.clone().map(|url| ("verifier".into(), url)));
    rows
}

fn component_rows(component: &Component) -> Vec<Row> {
    let mut rows = vec![
        ("digest".into(), hex(&component.measurement)),
        ("signer".into(), hex(&component.signer)),
    ];
    rows.extend(component.version.clone().map(|version| ("version".into(), version)));
    rows.extend(component.hash.clone().map(|hash| ("hash".into(), hash)));
    rows
}

pub fn json(claims: &Claims, expected: &Expected) -> String {
    let Claims { platform, realm, .. } = claims;
    let report = json!({
        "version": JSON_VERSION,
        "verified": true,
        "measurement_checked": expected.measurement.is_some(),
        "owner_checked": expected.owner.is_some(),
        "may_be_movable": claims.may_be_movable(),
        "realm": {
            "challenge": hex(realm.challenge),
            "name": hex(realm.name()),
            "owner": hex(realm.personalization),
            "hash": realm.hash.name(),
            "measurement": hex(&realm.initial_measurement),
            "rems": realm.extensible_measurements.each_ref().map(hex),
            "public_key": hex(&realm.public_key),
            "public_key_hash": realm.public_key_hash,
        },
        "platform": {
            "challenge": hex(&platform.challenge),
            "instance_id": hex(platform.instance_id),
            "implementation_id": hex(platform.implementation_id),
            "life_cycle": platform.life_cycle.0,
            "config": hex(&platform.config),
            "encrypted_memory": platform.has_encrypted_memory(),
            "hash": platform.hash,
            "verification_service": platform.verification_service,
            "components": Value::from_iter(platform.components.iter().map(component_json)),
        },
    });
    format!("{report:#}")
}

fn component_json(component: &Component) -> Value {
    json!({
        "name": component.name,
        "digest": hex(&component.measurement),
        "signer": hex(&component.signer),
        "version": component.version,
        "hash": component.hash,
    })
}

pub fn json_failure(failure: &Failure) -> String {
    let report = json!({
        "version": JSON_VERSION,
        "verified": false,
        "failed_check": failure.check.name(),
        "reason": failure.reason,
    });
    format!("{report:#}")
}
