//! What a quote proves, and what the host cannot make one say.

use std::fs;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Host, assert_fails, change_a_byte, user};
use crate::sandbox::{Sandbox, noise};

/// Where a quote has its sePCR, and says whether the PAL was killed.
const SEPCR: usize = 80;
const KILLED: usize = 112;

fn nonce(byte: u8) -> String {
    hex::encode([byte; 32])
}

/// The name of the check that fails, if any does. A later option replaces one of the true claim's.
#[track_caller]
fn failed_check(sandbox: &Sandbox, quote: &str, claim: &str) -> Option<String> {
    let truth = format!("--pal probe.pal --anchors anchors --nonce {} --input data", nonce(1));
    let outcome =
        sandbox.redoubt(&format!("pal verify {quote} --json {truth} --output data {claim}"), &[]);
    let report: Value = serde_json::from_slice(&outcome.stdout).unwrap();
    outcome.exits(if report["verified"] == true { 0 } else { 125 });
    report["failed_check"].as_str().map(str::to_owned)
}

#[test]
fn a_quote_holds_only_for_its_pal_input_output_and_nonce_and_never_for_a_killed_pal() {
    let sandbox = user();
    let host = Host::boot(&sandbox);
    let data = noise(5000);
    sandbox.write("data", &data);
    sandbox.write("empty", "");
    change_a_byte(&sandbox, "data", "other", |_| 4999);
    sandbox.write("anchors", sandbox.redoubt("anchors", &[]).success());
    sandbox.write("strangers", sandbox.redoubt("anchors --machine another", &[]).success());
    let quoted = |quote: &str, rest: &str| {
        host.run(&format!("probe.pal --input data --nonce {} --quote {quote} {rest}", nonce(1)))
    };

    let echo = quoted("good", "-- echo");
    echo.success();
    assert!(echo.stdout == data && echo.stderr.is_empty(), "{echo}");
    quoted("overdue", "--time-limit 0.2 -- loop").exits(124);
    quoted("faulted", "-- overflow").fails_naming(&["killed", "stack overflows"]);
    change_a_byte(&sandbox, "overdue", "revived", |_| KILLED);
    change_a_byte(&sandbox, "good", "edited", |_| SEPCR);

    let identity = hex::encode(Sha256::digest(fs::read(sandbox.path("probe.pal")).unwrap()));
    for (quote, claim, check) in [
        ("good", "-- echo", None),
        ("good", &format!("--pal {identity} -- echo"), None),
        ("good", "-- loop", Some("sePCR")),
        ("good", "--input other -- echo", Some("sePCR")),
        ("good", "--output other -- echo", Some("sePCR")),
        ("good", "--pal factor -- echo", Some("identity")),
        ("good", &format!("--nonce {} -- echo", nonce(2)), Some("nonce")),
        ("good", "--anchors strangers -- echo", Some("anchor")),
        ("overdue", "--output empty -- loop", Some("ending")),
        ("faulted", "--output empty -- overflow", Some("ending")),
        ("revived", "--output empty -- loop", Some("realm signature")),
        ("edited", "-- echo", Some("realm signature")),
        ("data", "-- echo", Some("format")),
    ] {
        assert_eq!(failed_check(&sandbox, quote, claim).as_deref(), check, "{quote} {claim}");
    }

    // A failure has a good quote too, or `run` would not show its reason.
    let panic = host.run("probe.pal -- panic swordfish");
    assert!(!panic.to_string().contains("over swordfish"), "{panic}");
    assert_fails(panic, "it panicked at tests/pal-probe/main.rs");
    sandbox.write("large", noise(30_000));
    assert_fails(host.run("probe.pal --input large -- echo"), "does not fit in this PAL's heap");

    // Nothing of a PAL outlasts its launcher.
    let pages = "$(cat /sys/class/misc/redoubt-pal/protected_pages)";
    let endless = host.spawn("run", "probe.pal --time-limit 9999 -- loop");
    host.script(&format!("while [ {pages} = 0 ]; do sleep 0.1; done"));
    endless.signal(rustix::process::Signal::KILL);
    host.script(&format!("until [ {pages} = 0 ]; do sleep 0.1; done"));
    endless.finish();
}
