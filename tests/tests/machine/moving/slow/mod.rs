//! What takes many moves, or many boots.

mod kills;
mod redis;
mod refusals;
mod resuming;

use super::{PRIVATE, SMALL, Site};
use crate::sandbox::Sandbox;
use crate::sealed::{self, IMAGE, REVEAL, SECRET};

#[test]
fn a_sealed_realm_moves_with_its_secrets_and_its_root_disk() {
    let sandbox = sealed::user();
    sandbox.write("root/etc/file", "from the root disk");
    let own = "while :; do touch /tmp/alive; sleep 0.2; done";
    sealed::seal(&sandbox, "--movable --memory 96M --root root", own);
    let (a, b) = (Site::boot(&sandbox, "a"), Site::boot(&sandbox, "b"));
    sealed::authorize(&sandbox, "--machine a");
    a.redoubt(&format!("start app --image {IMAGE}")).success();

    a.redoubt("migrate app --to b").success();
    // Whoever runs the machine may suspend and resume, and gets no say in the realm by that.
    b.redoubt("suspend app file --key operator").success();
    b.redoubt("resume file --key operator").success();
    b.redoubt("exec app --key operator").fails_naming(&["owner"]);
    let script = format!(
        "rm /tmp/alive; until [ -e /tmp/alive ]; do sleep 0.1; done
        echo 3 >/proc/sys/vm/drop_caches; cat /etc/file; {REVEAL}"
    );
    assert_eq!(b.script("app", &script), format!("from the root disk{SECRET}"));
}

#[test]
fn a_migration_ends_a_grant_and_keeps_an_encrypted_disk_open() {
    let sandbox = Sandbox::new();
    let [a, b] = ["a", "b"].map(|name| Site::boot(&sandbox, name));
    sandbox.write("disk", vec![0; 1 << 20]);
    a.start("leaves", "--disk disk");
    a.start("stays", "");
    let [leaves, stays] = ["leaves", "stays"].map(|guest| a.script(guest, "redoubt-guest name"));
    let disk = "redoubt-guest disk format /dev/vda; redoubt-guest disk open /dev/vda";
    let device = a.script("leaves", disk).trim().to_owned();
    let receive = ["redoubt-guest", "receive", leaves.trim()];
    let receiver = sandbox.spawn(&a.line("exec stays"), &receive);
    let send = format!("(echo hello; sleep 999) | redoubt-guest send {stays}");
    let _sender = sandbox.spawn(&a.line("exec leaves"), &["sh", "-c", &send]);
    receiver.wait_for("hello");

    a.redoubt("migrate leaves --to b").success();
    receiver.finish().exits(1);
    a.assert_runs("stays");
    assert_eq!(b.script("leaves", "redoubt-guest name"), leaves);
    b.script("leaves", &format!("cat /tmp/memory >{device}; redoubt-guest disk keep /dev/vda"));
    for (site, guest) in [(&a, "stays"), (&b, "leaves")] {
        assert!(site.redoubt(&format!("audit {guest}")).success().ends_with("refused  0\n"));
        site.redoubt(&format!("stop {guest}")).success();
    }

    let read = "head -n1 $(redoubt-guest disk open /dev/vda)";
    for site in [&a, &b] {
        let line = sandbox.script(&site.line(&format!("run {SMALL} --disk disk")), read);
        assert_eq!(line, format!("{PRIVATE} leaves\n"));
    }
}

#[test]
fn the_migration_demo_moves_a_realm_and_shows_its_refusals() {
    let sandbox = Sandbox::new();
    assert!(sandbox.redoubt("demo", &[]).success().contains("migration"));
    let story = sandbox.redoubt("demo migration", &[]).success();
    assert_eq!(story.matches("REFUSED").count(), 3, "{story}");
    assert!(story.contains("MOVED") && story.contains("VERIFIED"), "{story}");
    sandbox.assert_nothing_is_left_running();
}
