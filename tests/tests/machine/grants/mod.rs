//! Pages that Linux realms share, through the driver, KVM and `redoubt-guest`.

mod slow;

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::Value;

use crate::guest_driver::compile;
use crate::sandbox::{Outcome, Running, Sandbox, noise, status_of};

const READ_ONLY: u64 = 0;
const WRITABLE: u64 = 1;
const MAX_SIZE: usize = 2 << 20;

/// A machine for realms that have `tests/grants/puppet.c` and the example of the docs.
fn new_sandbox() -> Sandbox {
    with_programs(Sandbox::new())
}

fn with_programs(sandbox: Sandbox) -> Sandbox {
    compile(&sandbox, "grants/puppet.c", "puppet");
    compile(&sandbox, "../docs/examples/grant.c", "example");
    sandbox
}

struct Realm<'a> {
    sandbox: &'a Sandbox,
    guest: &'static str,
    /// For grants.
    name: String,
}

impl<'a> Realm<'a> {
    fn start(sandbox: &'a Sandbox, guest: &'static str, options: &str) -> Self {
        let sizes = "--memory 64M --host-memory 768M --machine shared";
        let line = format!("start {guest} {sizes} --add puppet --add example {options}");
        sandbox.redoubt(&line, &[]).success();
        let mut realm = Self { sandbox, guest, name: String::new() };
        realm.name = realm.run("redoubt-guest name").success().trim().to_owned();
        realm
    }

    fn exec(&self, command: &str) -> String {
        format!("exec {} --machine shared -- {command}", self.guest)
    }

    fn spawn(&self, command: &str) -> Running {
        self.sandbox.spawn(&self.exec(command), &[])
    }

    fn run(&self, command: &str) -> Outcome {
        self.spawn(command).finish()
    }

    /// Starts the puppet, after the words of `wrapper`.
    fn puppet_in(&self, wrapper: &str) -> Puppet {
        let mut command = self.sandbox.command(&self.exec(wrapper), &["/puppet"]);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Puppet { answers: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    fn puppet(&self) -> Puppet {
        self.puppet_in("")
    }

    fn stop(self) {
        self.sandbox.redoubt(&format!("stop {} --machine shared", self.guest), &[]).success();
    }

    /// An oops would have ended the realm, and a warning taints its kernel.
    #[track_caller]
    fn assert_unharmed(&self) {
        assert_eq!(self.run("cat /proc/sys/kernel/tainted").success(), "0\n");
    }
}

struct Puppet {
    process: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Puppet {
    #[track_caller]
    fn ask(&mut self, order: &str) -> String {
        writeln!(self.process.stdin.as_ref().unwrap(), "{order}").unwrap();
        self.answers.next().expect(order).unwrap()
    }

    /// Gives each order, and requires its answer.
    #[track_caller]
    fn expect(&mut self, steps: &[(&str, &str)]) {
        for (order, answer) in steps {
            assert_eq!(self.ask(order), *answer, "{order}");
        }
    }

    /// Offers or accepts two pages.
    #[track_caller]
    fn make(&mut self, verb: &str, peer: &Realm, flags: u64) {
        self.expect(&[(&format!("{verb} {} 8192 {flags} 0", peer.name), "ok")]);
    }

    #[track_caller]
    fn await_state(&mut self, state: &str) {
        while self.ask("await") != state {}
    }

    /// Its process ends, with all that it has open.
    fn exit(mut self) {
        drop(self.process.stdin.take());
        assert!(status_of(&mut self.process).success());
    }
}

/// The two sides of a grant, each with as much access as it may have.
fn connect(lender: &Realm, borrower: &Realm, flags: u64) -> [Puppet; 2] {
    let mut puppets = [lender, borrower].map(Realm::puppet);
    puppets[0].make("offer", borrower, flags);
    puppets[1].make("accept", lender, flags);
    for (puppet, access) in puppets.iter_mut().zip(["w", if flags == WRITABLE { "w" } else { "" }])
    {
        puppet.await_state("connected");
        puppet.expect(&[(&format!("map {access}"), "ok")]);
    }
    puppets
}

#[test]
fn two_realms_share_pages_on_their_terms_and_outlive_a_revocation() {
    share_and_revoke(Sandbox::new());
}

pub fn share_and_revoke(sandbox: Sandbox) {
    let sandbox = with_programs(sandbox);
    let one = Realm::start(&sandbox, "one", "--movable");
    let two = Realm::start(&sandbox, "two", "--movable --hash sha512");
    the_name_is_in_the_token(&two);
    writes_cross_both_ways_until_the_lender_revokes(&one, &two);
    a_read_only_grant_stays_so_and_ends_with_its_process(&two, &one);
    a_stream_arrives_whole(&one, &two);
    one.assert_unharmed();
    two.assert_unharmed();
}

fn the_name_is_in_the_token(realm: &Realm) {
    let (sandbox, challenge) = (realm.sandbox, "00".repeat(64));
    sandbox.write("token", realm.run(&format!("redoubt-guest token {challenge}")).stdout);
    sandbox.write("anchors", sandbox.redoubt("anchors --machine shared", &[]).success());
    let verdict =
        sandbox.redoubt("verify token --json --anchors anchors --challenge", &[&challenge]);
    let verdict: Value = serde_json::from_str(&verdict.success()).unwrap();
    assert_eq!(verdict["realm"]["name"], realm.name);
}

fn writes_cross_both_ways_until_the_lender_revokes(from: &Realm, to: &Realm) {
    let tool =
        |verb, peer: &Realm| format!("redoubt-guest {verb} {} --pages 512 --writable", peer.name);
    let mut lender = from.puppet_in(&tool("offer", to));
    let mut borrower = to.puppet_in(&tool("accept", from));
    let last = MAX_SIZE - 2;
    lender.expect(&[("map w", "ok"), ("get 0 2", "0000"), (&format!("put {last} abcd"), "ok")]);
    borrower.expect(&[
        ("map w", "ok"),
        (&format!("get {last} 2"), "abcd"),
        ("kernel stores", "ok"),
        ("kernel loads", "ok"),
        ("kernel updates", "ok"),
        ("kernel pins", "EFAULT"),
        ("kernel peeks", "EIO"),
        ("put 0 1234", "ok"),
        ("map-beyond", "EINVAL"),
        ("map wp", "EINVAL"),
        ("map x", "EPERM"),
    ]);
    lender.expect(&[("state", "connected")]);
    borrower.expect(&[("notify", "ok")]);
    lender.expect(&[("await", "connected"), ("get 0 2", "1234")]);
    let mut bypass = to.puppet();
    bypass.expect(&[("map-window", "ok"), ("get 0 2", "1234"), ("kernel loads", "ok")]);

    lender.expect(&[("end", "ok"), ("state", "ended"), ("get 0 2", "1234")]);
    let gone = [("get 0 1", "SIGBUS"), ("kernel loads", "EFAULT"), ("kernel stores", "EFAULT")];
    bypass.expect(&gone);
    borrower.expect(&gone);
    borrower.expect(&[("kernel updates", "EFAULT"), ("state", "ended"), ("notify", "ENOTCONN")]);
    for puppet in [lender, borrower, bypass] {
        puppet.exit();
    }
}

fn a_read_only_grant_stays_so_and_ends_with_its_process(from: &Realm, to: &Realm) {
    let [mut lender, mut borrower] = connect(from, to, READ_ONLY);
    lender.expect(&[("put 0 5678", "ok")]);
    borrower.expect(&[
        ("get 0 2", "5678"),
        ("put 0 00", "SIGSEGV"),
        ("protect w", "EACCES"),
        ("map w", "EACCES"),
        ("map-window", "ok"),
        ("get 0 2", "5678"),
        ("put 0 00", "SIGBUS"),
        ("kernel stores", "EFAULT"),
    ]);
    lender.expect(&[("get 0 2", "5678")]);
    lender.exit();
    borrower.await_state("ended");
    borrower.expect(&[("get 0 1", "SIGBUS")]);
    borrower.exit();
}

fn a_stream_arrives_whole(from: &Realm, to: &Realm) {
    let data = noise(100_001);
    let receiver = to.spawn(&format!("redoubt-guest receive {}", from.name));
    from.spawn(&format!("redoubt-guest send {}", to.name)).feed(&data).finish().success();
    let received = receiver.finish();
    received.success();
    assert!(received.stdout == data);
}
