//! Tokens that all these tests share, from two boots of one machine.

use std::sync::LazyLock;

use redoubt_identity::Owner;
use serde_json::Value;

use crate::sandbox::{Outcome, Sandbox, noise};

/// Each realm's options and CPUs. Between them, RAM has blocks of all three sizes.
const REALMS: [(&str, usize); 3] = [
    ("", 1),
    ("--cpus 2 --memory 1029M --hash sha512 --sve 384 --pmu", 2),
    ("--cpus 3 --memory 97M --add file --append word --disk disk", 3),
];
const TOKENS_PER_CPU: usize = 3;

/// Prints a random challenge and its token, in hex on one line, through configfs-tsm.
const ASK: &str = r#"
    report=/sys/kernel/config/tsm/report/$$
    mkdir $report
    head -c 64 /dev/urandom >/tmp/$$
    cat /tmp/$$ >$report/inblob
    echo $(xxd -p /tmp/$$ | tr -d '\n') $(xxd -p $report/outblob | tr -d '\n')
    rmdir $report
"#;

#[derive(Clone)]
pub struct Token {
    /// In hex.
    pub challenge: String,
    pub bytes: Vec<u8>,
}

impl Token {
    /// Boots a guest with `run`'s options, and asks it for one.
    pub fn of_run(sandbox: &Sandbox, options: &str) -> Self {
        Self::from_line(&sandbox.script(&format!("run {options}"), ASK))
    }

    fn from_line(line: &str) -> Self {
        let (challenge, token) = line.trim().split_once(' ').expect("the guest got no token");
        Self { challenge: challenge.to_owned(), bytes: hex::decode(token).unwrap() }
    }

    pub fn with_bytes(&self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { challenge: self.challenge.clone(), bytes: bytes.into() }
    }
}

pub struct Realm {
    pub options: &'static str,
    /// What `measure` printed.
    pub predicted: String,
    pub tokens: Vec<Token>,
}

pub struct Evidence {
    pub anchors: String,
    /// The owner's public key, in hex.
    pub owner_key: String,
    /// They ran side by side, and all their CPUs asked for tokens at once.
    pub realms: Vec<Realm>,
    /// From a throwaway copy of the machine, with the first realm's options.
    pub of_copy: Token,
}

pub static EVIDENCE: LazyLock<Evidence> = LazyLock::new(|| {
    let sandbox = Sandbox::new();
    sandbox.write("file", noise(5000));
    sandbox.write("disk", noise(4096));
    let names = ["a", "b", "c"];
    for (name, (options, _)) in names.iter().zip(REALMS) {
        let line = format!("start {name} --key key --host-cpus 2 --host-memory 3G {options}");
        sandbox.redoubt(&line, &[]).success();
    }
    let askers = names.iter().zip(REALMS).map(|(name, (_, cpus))| {
        let script = format!(
            r#"for cpu in $(seq 0 {last}); do
                for n in $(seq {TOKENS_PER_CPU}); do taskset -c $cpu sh -ec "$0"; done >/tmp/on$cpu &
            done
            wait; cat /tmp/on*"#,
            last = cpus - 1
        );
        sandbox.spawn(&format!("exec {name} --key key -- sh -ec"), &[&script, ASK])
    });
    let realms = Vec::from_iter(askers).into_iter().zip(REALMS).map(|(asker, (options, cpus))| {
        let tokens = Vec::from_iter(asker.finish().success().lines().map(Token::from_line));
        assert_eq!(tokens.len(), cpus * TOKENS_PER_CPU);
        let predicted = sandbox.redoubt(&format!("measure {options}"), &[]).success();
        Realm { options, predicted, tokens }
    });
    let realms = realms.collect();
    for name in names {
        sandbox.redoubt("stop", &[name]).success();
    }
    Evidence {
        anchors: sandbox.redoubt("anchors", &[]).success(),
        owner_key: hex::encode(Owner::open(Some(&sandbox.path("key"))).unwrap().public_key()),
        realms,
        of_copy: Token::of_run(&sandbox, ""),
    }
});

impl Evidence {
    /// A good token, where any will do.
    pub fn token(&self) -> &Token {
        &self.realms[0].tokens[0]
    }
}

/// Someone else, who has only the machine's anchors.
pub struct Verifier(pub Sandbox);

impl Verifier {
    pub fn new() -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("anchors", &EVIDENCE.anchors);
        Self(sandbox)
    }

    /// Runs `verify` for the token's own challenge, unless `options` say otherwise.
    pub fn verify(&self, token: &Token, options: &str) -> Outcome {
        self.0.write("token", &token.bytes);
        let line = format!("verify token --anchors anchors --challenge {}", token.challenge);
        self.0.redoubt(&format!("{line} {options}"), &[])
    }

    #[track_caller]
    pub fn claims(&self, token: &Token, options: &str) -> Value {
        serde_json::from_str(&self.verify(token, &format!("--json {options}")).success()).unwrap()
    }

    /// Requires that `check` fails, on stderr and in JSON, and that no claim is shown.
    #[track_caller]
    pub fn refuses(&self, token: &Token, options: &str, check: &str, cause: &str) {
        let plain = self.verify(token, options);
        plain.fails_naming(&[&format!("the {check} check failed"), cause]);
        assert!(plain.stdout.is_empty(), "{plain}");
        let json = self.verify(token, &format!("--json {options}")).exits(125);
        let json: Value = serde_json::from_str(&json).unwrap();
        assert_eq!(json["failed_check"], check);
        assert!(json["verified"] == false && json["realm"].is_null(), "{json}");
    }
}
