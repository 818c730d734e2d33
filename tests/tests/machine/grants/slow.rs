//! Who gets nothing from a grant, and what is left of one when a side has gone.

use super::{MAX_SIZE, READ_ONLY, Realm, WRITABLE, connect, new_sandbox};
use crate::sandbox::{Outcome, Sandbox, figure};

fn on_host(sandbox: &Sandbox, script: &str) -> String {
    sandbox.script("run --machine shared --on-host", script)
}

#[track_caller]
fn assert_fails(outcome: Outcome, cause: &str) {
    outcome.exits(1);
    assert!(String::from_utf8_lossy(&outcome.stderr).contains(cause), "{outcome}");
}

#[test]
fn only_the_named_realm_gets_a_grant_and_only_on_the_same_terms() {
    let sandbox = new_sandbox();
    let [one, two, third] =
        ["one", "two", "third"].map(|it| Realm::start(&sandbox, it, "--movable"));
    let (mut lender, mut borrower, mut thief) = (one.puppet(), two.puppet(), third.puppet());
    lender.make("offer", &two, READ_ONLY);
    lender.expect(&[("map w", "ok"), ("put 0 5ec2e7", "ok")]);

    // KVM has tried all that it will before a request returns.
    let nothing = [("state", "waiting"), ("map", "ok"), ("get 0 1", "SIGBUS")];
    thief.make("accept", &one, READ_ONLY);
    thief.expect(&nothing);
    thief.expect(&[("map-window", "ok"), ("get 0 1", "SIGBUS")]);
    for (peer, terms) in
        [(&third, "8192 0 0"), (&one, "8192 1 0"), (&one, "4096 0 0"), (&one, "8192 0 1")]
    {
        borrower.expect(&[(&format!("accept {} {terms}", peer.name), "ok")]);
        borrower.expect(&nothing);
    }
    lender.expect(&[("state", "waiting")]);
    borrower.make("accept", &one, READ_ONLY);
    borrower.expect(&[("state", "connected"), ("map", "ok"), ("get 0 3", "5ec2e7")]);
    thief.expect(&nothing);

    let mut offer = |peer: &Realm, terms: &str| thief.ask(&format!("offer {} {terms}", peer.name));
    for terms in ["0 0 0", "4097 0 0", &format!("{} 0 0", MAX_SIZE + 4096), "4096 2 0"] {
        assert_eq!(offer(&one, terms), "EINVAL", "{terms}");
    }
    assert_eq!(offer(&third, "4096 0 0"), "EDEADLK");
    for slot in 1..=16 {
        assert_eq!(offer(&one, "4096 0 0"), if slot < 16 { "ok" } else { "ENOSPC" });
    }
    for puppet in [lender, borrower, thief] {
        puppet.exit();
    }

    let fixed = Realm::start(&sandbox, "fixed", "");
    for verb in ["send", "receive"] {
        assert_fails(fixed.run(&format!("redoubt-guest {verb} {}", one.name)), "with --movable");
    }
}

#[test]
fn the_host_finds_nothing_of_a_grant_and_gets_all_back_whichever_side_is_destroyed() {
    let sandbox = new_sandbox();
    let [one, two, three] =
        ["one", "two", "three"].map(|it| Realm::start(&sandbox, it, "--movable"));
    let holder = sandbox.spawn("run --machine shared --on-host -- sh -c", &["echo began; cat"]);
    holder.wait_for("began");
    let [mut lender, mut borrower] = connect(&one, &two, WRITABLE);
    borrower.expect(&[("randomize", "ok")]);
    let secret = lender.ask("get 0 32");
    assert_eq!(borrower.ask("get 0 32"), secret);
    let matches =
        || figure(&on_host(&sandbox, &format!("redoubt-host search-memory {secret}")), "matches:");
    assert_eq!(matches(), 0);
    // The control: the same search finds those bytes in a page that is the host's.
    on_host(&sandbox, &format!("echo {secret} | xxd -r -p >/tmp/copy"));
    assert!(matches() > 0);

    // The realm that goes lends one grant, and borrows another.
    let [mut other_lender, _other_borrower] = connect(&three, &one, READ_ONLY);
    other_lender.expect(&[("put 0 600d", "ok")]);
    one.stop();
    borrower.await_state("ended");
    borrower.expect(&[("get 0 1", "SIGBUS"), ("kernel loads", "EFAULT")]);
    other_lender.await_state("ended");
    other_lender.expect(&[("get 0 2", "600d")]);
    two.assert_unharmed();
    three.assert_unharmed();

    let delegated = || figure(&on_host(&sandbox, "cat /proc/meminfo"), "RealmMemory:");
    let _last = connect(&two, &three, WRITABLE);
    assert!(delegated() > 0);
    on_host(&sandbox, "kill -9 $(pidof redoubt-vmm); while pidof redoubt-vmm; do sleep 0.1; done");
    assert_eq!(delegated(), 0);
    let log = on_host(&sandbox, "dmesg");
    assert!(!log.lines().any(|line| line.contains("kvm: ") && line.contains("failed")), "{log}");
    holder.finish().success();
}

#[test]
fn a_pipe_carries_more_than_its_ring_holds_and_reports_a_side_that_dies() {
    let sandbox = new_sandbox();
    let [one, two] = ["one", "two"].map(|it| Realm::start(&sandbox, it, "--movable"));
    let shell = |realm: &Realm, script: &str| sandbox.spawn(&realm.exec("sh -ec"), &[script]);
    let send = format!("redoubt-guest send {} --label 7", two.name);
    let receive = format!("redoubt-guest receive {} --label 7", one.name);

    let make = format!("head -c {} /dev/urandom >/tmp/data; md5sum </tmp/data", 2 * MAX_SIZE + 1);
    let sender = shell(&one, &format!("{make}; {send} </tmp/data"));
    let received = shell(&two, &format!("{receive} | md5sum")).finish().success();
    assert_eq!(sender.finish().success(), received);

    let kill = |realm: &Realm| {
        let all_but_init = "pidof redoubt-guest | tr ' ' '\\n' | grep -vx 1";
        shell(realm, &format!("kill -9 $({all_but_init})")).finish().success()
    };
    for victim in [0, 1] {
        let mut sides = [one.spawn(&send), two.spawn(&receive)];
        sides[0].type_in("half");
        sides[1].wait_for("half");
        kill([&one, &two][victim]);
        let mut outcomes = Vec::from(sides.map(|side| side.finish()));
        outcomes.remove(victim).exits(128 + 9);
        assert_fails(outcomes.remove(0), "the grant ended before the stream did");
    }

    let lender = one.spawn(&format!("/example {} greetings", two.name));
    assert_eq!(two.run(&format!("/example {}", one.name)).success(), "greetings\n");
    lender.finish().success();
}
