//! `redoubt-guest seal` and `unseal`: who can open sealed data, and who cannot.

use crate::channel::assert_unattested;
use crate::hostile_host::MACHINE;
use crate::kernels::initrd;
use crate::sandbox::{Sandbox, images};
use crate::update;

const SECRET: &str = "the secret";
const WRONG_KEY: &str = "the key does not fit";

/// What a realm has left with its host, in base64.
struct Stored {
    for_owner: String,
    for_guest: String,
    approval: String,
}

impl Stored {
    fn by_a_default_guest(sandbox: &Sandbox) -> Self {
        let script = format!(
            "for kind in '' --this-guest; do
                echo {SECRET} | redoubt-guest seal $kind >/tmp/sealed
                if grep -q '{SECRET}' /tmp/sealed; then exit 1; fi
                base64 -w0 /tmp/sealed; echo
            done
            base64 -w0 /run/redoubt/approval"
        );
        let output = sandbox.script("run", &script);
        let words: Vec<_> = output.split_whitespace().map(str::to_owned).collect();
        let [for_owner, for_guest, approval] = words.try_into().unwrap();
        Self { for_owner, for_guest, approval }
    }

    /// A script that prints one line for each kind of key: the secret, or the refusal.
    fn unsealing(&self) -> String {
        let Self { for_owner, for_guest, .. } = self;
        format!(
            "for data in {for_owner} {for_guest}; do
                echo $data | base64 -d | redoubt-guest unseal 2>&1 || true
            done"
        )
    }

    #[track_caller]
    fn assert_unseals(&self, sandbox: &Sandbox, line: &str, expected: [&str; 2]) {
        assert_lines(&sandbox.script(line, &self.unsealing()), &expected);
    }
}

#[track_caller]
pub fn assert_lines(output: &str, expected: &[&str]) {
    let is_as_expected = output.lines().zip(expected).all(|(line, part)| line.contains(part));
    assert!(is_as_expected && output.lines().count() == expected.len(), "{output}");
}

#[test]
fn sealed_data_opens_only_on_its_machine_in_guests_that_its_owner_runs() {
    let sandbox = Sandbox::new();
    let stored = Stored::by_a_default_guest(&sandbox);
    stored.assert_unseals(&sandbox, "run --machine another --host-cpus 1", [WRONG_KEY; 2]);

    sandbox.redoubt("start rebooted --host-cpus 1", &[]).success();
    stored.assert_unseals(&sandbox, "exec rebooted", [SECRET; 2]);
    let joining = |options| format!("run --machine {MACHINE} {options}");
    stored.assert_unseals(&sandbox, &joining("--append new=guest"), [SECRET, "by another guest"]);
    stored.assert_unseals(&sandbox, &joining("--key other.key"), [WRONG_KEY; 2]);
    stored.assert_unseals(&sandbox, &joining("--normal"), ["not a realm"; 2]);
    the_hosts_code_under_the_owners_name_opens_nothing(&sandbox, &stored);
    labels_kinds_and_sizes_are_held_to(&sandbox);
    sandbox.redoubt("stop rebooted", &[]).success();

    stored.assert_unseals(&sandbox.with_images(update::images()), "run", [SECRET; 2]);
}

/// A realm with an initrd of its own has the owner's personalization value and no approval, which
/// is all that the host can arrange.
fn the_hosts_code_under_the_owners_name_opens_nothing(sandbox: &Sandbox, stored: &Stored) {
    let (unsealing, approval) = (stored.unsealing(), &stored.approval);
    let script = format!(
        "mount -t devtmpfs none /dev; mkdir /run/redoubt; echo BEGIN
        {unsealing}
        echo {approval} | base64 -d >/run/redoubt/approval
        {unsealing}
        echo its own | redoubt-guest seal --this-guest | redoubt-guest unseal
        echo END; poweroff -f"
    );
    sandbox.write("the host's", initrd(&script));
    let options = ["--machine", MACHINE, "--initrd", "the host's"];
    let outcome = sandbox.redoubt("run --append quiet", &options);
    assert_unattested(&outcome, Some("--initrd"));
    let console = outcome.success();
    let shown = console.split_once("BEGIN").and_then(|(_, rest)| rest.split_once("END"));
    let expected = ["has not approved", WRONG_KEY, "monitor refuses", WRONG_KEY, "its own"];
    assert_lines(shown.unwrap_or_else(|| panic!("{console}")).0.trim(), &expected);
}

fn labels_kinds_and_sizes_are_held_to(sandbox: &Sandbox) {
    let script = "cd /tmp
        refused() { if redoubt-guest \"$@\" 2>&1 >out || test -s out; then exit 1; fi; }
        head -c 1000000 /dev/urandom >data
        redoubt-guest seal --label disk <data >sealed
        redoubt-guest unseal --label disk <sealed | cmp - data
        refused unseal <sealed
        refused unseal --label disk --this-guest <sealed
        head -c 900000 sealed | refused unseal --label disk
        refused unseal <data
        refused seal </dev/zero
        refused token abcd";
    let expected = [
        WRONG_KEY,
        "without --this-guest",
        "damaged",
        "not sealed",
        "64 MiB",
        "needs 64 bytes",
        "--help",
    ];
    assert_lines(&sandbox.script("exec rebooted", script), &expected);
}

#[test]
fn without_a_root_of_trust_nothing_is_sealed_and_stderr_says_unattested() {
    let sandbox = Sandbox::new();
    sandbox.copy(&images().firmware(), "flash");
    let script = "for kind in '' --this-guest; do redoubt-guest seal $kind 2>&1; done";
    sandbox.redoubt("start realm --firmware flash --host-cpus 1", &[]).success();
    let outcome = sandbox.redoubt("exec realm -- sh -c", &[script]);
    assert_lines(&outcome.exits(1), &["no root of trust"; 2]);
    assert_unattested(&outcome, Some("--firmware"));
    sandbox.redoubt("start unwitting", &[]).fails_naming(&["repeat the --firmware"]);
}
