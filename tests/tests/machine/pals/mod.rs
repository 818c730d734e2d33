//! PALs, as a user sees them from `redoubt pal` and a programmer from the host's driver.

mod applications;
mod driver;
mod quotes;
mod slow;
mod states;

use std::path::Path;
use std::{env, fs};

use crate::hostile_host::MACHINE;
use crate::sandbox::{Outcome, Running, Sandbox};

/// The PAL's exit statuses.
const NEGATIVE: i32 = 1;
const FAILURE: i32 = 2;
const UNFINISHED: i32 = 3;

/// A user who has the tests' own PAL as `probe.pal`.
fn user() -> Sandbox {
    let sandbox = Sandbox::new();
    let program = env::var_os("REDOUBT_BIN").unwrap();
    sandbox.copy(&Path::new(&program).with_file_name("../probe.pal"), "probe.pal");
    sandbox
}

/// A user's default machine, which stays up so that one boot serves many launches.
struct Host<'a> {
    sandbox: &'a Sandbox,
    holder: Running,
}

impl<'a> Host<'a> {
    fn boot(sandbox: &'a Sandbox) -> Self {
        let line = format!("run --on-host --machine {MACHINE} --cpus 1 -- sh -c");
        let holder = sandbox.spawn(&line, &["echo up; cat"]);
        holder.wait_for("up");
        Self { sandbox, holder }
    }

    /// `redoubt pal VERB`, on this machine, with the words of `rest`.
    fn spawn(&self, verb: &str, rest: &str) -> Running {
        self.sandbox.spawn(&format!("pal {verb} --machine {MACHINE} {rest}"), &[])
    }

    fn run(&self, line: &str) -> Outcome {
        self.spawn("run", line).finish()
    }

    #[track_caller]
    fn script(&self, script: &str) -> String {
        self.sandbox.script(&format!("run --on-host --machine {MACHINE}"), script)
    }

    fn power_off(self) {
        self.holder.finish().success();
        self.sandbox.assert_nothing_is_left_running();
    }
}

/// Requires the PAL's own failure for this `reason`, and no output.
#[track_caller]
fn assert_fails(outcome: Outcome, reason: &str) {
    assert_eq!(outcome.exits(FAILURE), "");
    assert!(String::from_utf8_lossy(&outcome.stderr).contains(reason), "{outcome}");
}

/// Makes `to` a copy of `from` with the byte changed that `place` finds.
fn change_a_byte(sandbox: &Sandbox, from: &str, to: &str, place: impl Fn(&[u8]) -> usize) {
    let mut bytes = fs::read(sandbox.path(from)).unwrap();
    let at = place(&bytes);
    bytes[at] ^= 1;
    sandbox.write(to, bytes);
}

#[test]
fn a_malformed_pal_or_input_is_refused_before_any_boot() {
    let sandbox = user();
    let good = fs::read(sandbox.path("probe.pal")).unwrap();
    let with_word =
        |at: usize, word: u32| [&good[..at], &word.to_le_bytes(), &good[at + 4..]].concat();
    for (file, cause) in [
        (Vec::new(), "empty"),
        (b"#!/bin/sh\n".to_vec(), "does not start with a PAL's header"),
        (good[..good.len() - 1].to_vec(), "not as long as its header says"),
        (vec![0; 513 << 10], "larger than 512 KiB"),
        (with_word(8, 2), "format is unknown"),
        (with_word(16, u32::MAX), "entry is not an instruction"),
        (with_word(20, u32::MAX), "work pages"),
        (with_word(24, u32::MAX), "stack pages"),
    ] {
        sandbox.write("bad.pal", file);
        sandbox.redoubt("pal run bad.pal", &[]).fails_naming(&["bad.pal", cause]);
    }
    sandbox.write("notes", "my notes");
    for (line, cause) in [
        ("pal run facter", "did you mean `factor`"),
        ("pal run probe.pal --input /dev/zero", "limited to 32 KiB"),
        ("pal run probe.pal --state notes", "no PAL's state"),
        ("pal run probe.pal --quote quote", "--nonce"),
        ("pal build", "no PAL's project"),
        ("pal new .", "not empty"),
        ("pal new 7up", "cannot name a crate"),
    ] {
        sandbox.redoubt(line, &[]).fails_naming(&[cause]);
    }
    assert!(sandbox.logs().is_empty());
}
