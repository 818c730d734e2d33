//! What takes many moves, or many boots.

mod kills;
mod redis;
mod refusals;
mod resuming;

use super::Site;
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
fn the_migration_demo_moves_a_realm_and_shows_its_refusals() {
    let sandbox = Sandbox::new();
    assert!(sandbox.redoubt("demo", &[]).success().contains("migration"));
    let story = sandbox.redoubt("demo migration", &[]).success();
    assert_eq!(story.matches("REFUSED").count(), 3, "{story}");
    assert!(story.contains("MOVED") && story.contains("VERIFIED"), "{story}");
    sandbox.assert_nothing_is_left_running();
}
