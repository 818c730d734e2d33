//! `redoubt migrate`.

use super::{Site, Web, assert_has_no_plaintext};
use crate::sandbox::{Outcome, Sandbox};

/// Verifies a new token of `guest`, which runs on `site`, under the anchor of `machine`.
fn verify_under(site: &Site, guest: &str, machine: &str) -> Outcome {
    let (sandbox, challenge) = (site.sandbox, "5a".repeat(64));
    let token = sandbox
        .redoubt(&site.line(&format!("exec {guest}")), &["redoubt-guest", "token", &challenge]);
    token.success();
    sandbox.write("token", token.stdout);
    sandbox.write("anchors", sandbox.redoubt("anchors --machine", &[machine]).success());
    sandbox.redoubt("verify token --anchors anchors --challenge", &[&challenge])
}

#[test]
fn a_realm_migrates_with_its_programs_and_devices_and_its_next_token_names_the_new_machine() {
    migrate(&Sandbox::new());
}

pub fn migrate(sandbox: &Sandbox) {
    let a = Site::boot(sandbox, "a");
    let mut web = Web::start(&a);
    let ticker = "echo ticking; while :; do echo tick; echo tick >>/tmp/ticks; sleep 0.2; done";
    let ticker = sandbox.spawn(&a.line("exec web"), &["sh", "-c", ticker]);
    ticker.wait_for("ticking");
    verify_under(&a, "web", "a").success();
    // This must not spoil the token on the next machine.
    a.script("web", "umount /sys/kernel/config");

    sandbox.redoubt("machine create foreign --vendor other", &[]).success();
    sandbox.redoubt("machine create open --no-secure-boot", &[]).success();
    for (options, cause) in [
        ("--to b --key stranger", "not authorized"),
        ("--to open", "not authorized"),
        ("--to foreign", "another vendor"),
        ("--to foreign --vendor other", "another vendor"),
        ("--to a", "on that machine already"),
    ] {
        a.redoubt(&format!("migrate web {options}")).fails_naming(&[cause]);
    }

    // It has just booted, so its own counter is behind the realm's.
    let b = Site::boot(sandbox, "b");
    let report = a.redoubt("migrate web --to b --stream stream --json").success();
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let passes = report["passes"].as_array().unwrap();
    assert!(passes.last().unwrap().as_u64() < passes[0].as_u64(), "{report}");
    assert!(a.guests().is_empty() && b.tickets().is_empty());
    ticker.finish().fails_naming(&["migrated"]);

    web.assert_works_on(&b);
    b.script("web", "rm /tmp/ticks; until [ -e /tmp/ticks ]; do sleep 0.1; done");
    verify_under(&b, "web", "b").success();
    verify_under(&b, "web", "a").exits(125);
    sandbox.redoubt("run --disk disk", &[]).fails_naming(&["in use"]);

    assert_has_no_plaintext(sandbox, "stream");
    b.redoubt("resume stream --name twin").fails_naming(&["already been resumed"]);
    a.redoubt("resume stream").fails_naming(&["another machine"]);
    b.redoubt("stop web").success();
}
