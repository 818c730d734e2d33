//! A machine's identity: where it shows, what it outlasts, and what is left on the user's computer.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{fs, thread};

use rustix::process::Signal;

use crate::sandbox::{Sandbox, images};
use crate::secure_boot::{assert_boots, machine, user};
use crate::update;

/// `TPM2_CreatePrimary` of the endorsement key, from template L-2 of the TCG's profile.
const CREATE_ENDORSEMENT_KEY: &str = "8002000000a3000001314000000b00000009400000090000000000\
    000400000000007a0023000b000300b20020\
    837197674484b3f81a90cc8d46a5d724fd52d76e06520b64f2a1da1b331469aa000600800043001000030010\
    00200000000000000000000000000000000000000000000000000000000000000000\
    00200000000000000000000000000000000000000000000000000000000000000000000000000000";
/// `TPM2_NV_Read` of that key's certificate, up to the size and the offset.
const READ_CERTIFICATE: &str = "8002000000230000014e01c0000a01c0000a00000009400000090000000000";

fn challenge() -> String {
    "5a".repeat(64)
}

/// Saves a realm's token as `token`.
fn attest(sandbox: &Sandbox, options: &str) {
    let outcome = sandbox.redoubt(&format!("run {options} redoubt-guest token"), &[&challenge()]);
    outcome.success();
    sandbox.write("token", outcome.stdout);
}

/// Whether the saved token verifies with these anchors.
fn fits(sandbox: &Sandbox, anchors: &str) -> bool {
    sandbox.write("anchors", anchors);
    sandbox.redoubt("verify token --anchors anchors --challenge", &[&challenge()]).status.success()
}

fn anchors(sandbox: &Sandbox, options: &str) -> String {
    sandbox.redoubt(&format!("anchors {options}"), &[]).success()
}

/// The mode and content of everything from `path` down.
fn tree(path: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let entry = (path.metadata().unwrap().mode() & 0o777, fs::read(path).unwrap_or_default());
    let below = fs::read_dir(path).into_iter().flatten().map(|entry| entry.unwrap().path());
    below.flat_map(|path| tree(&path)).chain([(path.to_owned(), entry)]).collect()
}

#[track_caller]
fn assert_private(path: &Path) {
    for (path, (mode, _)) in tree(path) {
        assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{}", path.display());
    }
}

/// Runs a script on this computer, in the sandbox. Returns its output if it succeeds.
fn shell(sandbox: &Sandbox, script: &str) -> Option<String> {
    let mut shell = Command::new("sh");
    let output = shell.args(["-ec", script]).current_dir(sandbox.path("")).output().unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

#[test]
fn a_machine_is_the_same_in_a_copy_and_after_a_reboot_and_an_update() {
    let sandbox = Sandbox::new();
    let (ours, another) = (anchors(&sandbox, ""), anchors(&sandbox, "--machine another"));
    let updated = sandbox.with_images(update::images());
    let itself = "--machine redoubt/machine";
    for (sandbox, options) in [(&sandbox, itself), (&updated, itself), (&sandbox, "")] {
        attest(sandbox, options);
        assert!(fits(sandbox, &ours) && !fits(sandbox, &another), "{options}");
        assert_eq!(anchors(sandbox, ""), ours);
    }
    assert_private(&sandbox.path("redoubt"));
    sandbox.assert_nothing_is_left_running();
}

#[test]
fn secure_boot_off_changes_the_keys_and_on_restores_them() {
    let sandbox = Sandbox::new();
    let on = anchors(&sandbox, "");
    let machine = machine(&sandbox, "redoubt/machine");
    let on_id = machine.anchor().unwrap().instance_id();
    machine.set_secure_boot(false).unwrap();
    let off_id = machine.anchor().unwrap().instance_id();

    attest(&sandbox, "");
    let token = redoubt_verifier::Token::parse(&fs::read(sandbox.path("token")).unwrap()).unwrap();
    assert!(token.unverified_claims().platform.instance_id == off_id && off_id != on_id);
    assert!(!fits(&sandbox, &on) && !fits(&sandbox, &anchors(&sandbox, "")));
    machine.set_secure_boot(true).unwrap();
    assert_eq!(anchors(&sandbox, ""), on);
}

#[test]
fn the_vendor_certifies_the_keys_that_the_machine_and_its_copies_have() {
    let sandbox = Sandbox::new();
    sandbox.redoubt("machine create redoubt/machine", &[]).success();
    sandbox.redoubt("machine create theirs --vendor other", &[]).success();
    let hex =
        |command: String| shell(&sandbox, &format!("{command} | od -An -v -tx1 | tr -d ' \\n'"));
    let key = |certificate: &str, size| {
        let key = format!("openssl x509 -in {certificate}.pem -noout -pubkey");
        hex(format!("{key} | openssl pkey -pubin -outform der | tail -c {size}")).unwrap()
    };
    for name in ["endorsement", "attestation", "processor"] {
        let verify = |vendor| {
            let root = format!("-x509_strict -CAfile {vendor}/certificate.pem");
            shell(&sandbox, &format!("openssl verify {root} redoubt/machine/{name}.pem"))
        };
        assert!(verify("redoubt/vendor").is_some() && verify("other").is_none(), "{name}");
    }
    let anchor = machine(&sandbox, "redoubt/machine").anchor().unwrap();
    assert_eq!(key("redoubt/machine/attestation", 97), hex::encode(anchor.public_key()));

    let certificate = hex("openssl x509 -in redoubt/machine/endorsement.pem -outform der".into());
    let certificate = certificate.unwrap();
    let point = |machine| {
        let point = key(&format!("{machine}/endorsement"), 64);
        format!("0020{}0020{}", &point[..64], &point[64..])
    };
    let script = format!(
        "exec 3<>/dev/tpmrm0
        for command in {CREATE_ENDORSEMENT_KEY} {READ_CERTIFICATE}{:04x}0000; do
            echo $command | xxd -r -p >/tmp/command; dd bs=4096 if=/tmp/command >&3
            dd bs=4096 count=1 <&3 | xxd -p | tr -d '\\n'; echo
        done",
        certificate.len() / 2
    );
    for line in ["run --on-host --machine redoubt/machine", "run --on-host"] {
        let answers = sandbox.script(line, &script);
        assert!(answers.contains(&certificate), "{line}: {answers}");
        let answers = answers.lines().next().unwrap();
        assert!(answers.contains(&point("redoubt/machine")), "{line}: {answers}");
        assert!(!answers.contains(&point("theirs")));
    }
}

#[test]
fn a_copy_boots_beside_its_machine_and_leaves_nothing_when_it_is_killed() {
    let sandbox = user();
    let wait = ["--", "sh", "-c", "echo up; read line"];
    let itself = sandbox.spawn("run --on-host --machine redoubt/machine", &wait);
    itself.wait_for("up");
    let all_but_logs = || {
        let mut files = tree(&sandbox.path(""));
        files.retain(|path, _| !path.starts_with(sandbox.path("redoubt/logs")));
        files
    };
    let before = all_but_logs();
    let copy = sandbox.spawn("run --on-host", &wait);
    copy.wait_for("up");

    let tpms = sandbox.running("swtpm").into_iter().map(|id| {
        let files = fs::read_dir(format!("/proc/{}/fd", id.as_raw_nonzero())).unwrap();
        let files = files.filter_map(|file| fs::read_link(file.unwrap().path()).ok());
        let on_disk =
            |file: &PathBuf| file.is_absolute() && file.exists() && !file.starts_with("/dev");
        files.into_iter().any(|file| on_disk(&file))
    });
    let mut on_disk: Vec<bool> = tpms.collect();
    on_disk.sort();
    assert_eq!(on_disk, [false, true], "only the machine's own TPM has files");

    copy.signal(Signal::KILL);
    copy.finish();
    assert!(all_but_logs() == before);
    itself.signal(Signal::KILL);
    itself.finish();
    sandbox.assert_nothing_is_left_running();
    assert_boots(&sandbox, "--machine redoubt/machine");
}

/// Kills `redoubt LINE` at moments that spread over the time that it takes. `next` follows each run.
pub fn kill_at_many_moments(sandbox: &Sandbox, line: &str, moments: u32, mut next: impl FnMut()) {
    let start = Instant::now();
    assert!(sandbox.command(line, &[]).output().unwrap().status.success());
    let duration = start.elapsed();
    next();
    for moment in 0..moments {
        let running = sandbox.spawn(line, &[]);
        // What is written, is written early.
        thread::sleep(duration * moment.pow(2) / moments.pow(2));
        running.signal(Signal::KILL);
        running.finish();
        next();
    }
    sandbox.assert_nothing_is_left_running();
}

#[test]
fn kill_9_during_first_use_loses_nothing() {
    let sandbox = user();
    let lasting = || {
        ["vendor/key", "machine/fuses"]
            .map(|name| fs::read(sandbox.path("redoubt").join(name)).ok())
    };
    kill_at_many_moments(&sandbox, "anchors", 24, || {
        let before = lasting();
        anchors(&sandbox, "");
        assert!(
            before.iter().zip(lasting()).all(|(before, now)| before.is_none() || *before == now)
        );
        assert_boots(&sandbox, "");
        assert_private(&sandbox.path("redoubt"));
        fs::remove_dir_all(sandbox.path("redoubt")).unwrap();
    });
}

#[test]
fn kill_9_during_an_update_loses_nothing() {
    let sandbox = user();
    let ours = anchors(&sandbox, "--machine m");
    let flash = machine(&sandbox, "m").flash().unwrap();
    let updated = sandbox.with_images(update::images());
    kill_at_many_moments(&updated, "run --payload payload --machine m", 24, || {
        assert_boots(&sandbox, "--machine m");
        assert!(machine(&sandbox, "m").flash().unwrap() == flash);
        assert_eq!(anchors(&sandbox, "--machine m"), ours);
    });
    assert_private(&sandbox.path("m"));
}

#[test]
fn a_qemu_without_the_device_runs_realms_but_gives_them_no_identity() {
    let sandbox = Sandbox::new();
    let ours = anchors(&sandbox, "");
    std::os::unix::fs::symlink(images().qemu(), sandbox.path("real")).unwrap();
    // Our QEMU, as it would answer without the patch.
    let script = r#"#!/bin/sh
        case "$*" in
            "-device help") ./real "$@" | grep -v root-of-trust; exit;;
            *root-of-trust*) echo "not a valid device model name"; exit 1;;
        esac
        exec ./real "$@""#;
    sandbox.write("script", script);
    shell(&sandbox, "install script unpatched").unwrap();
    for (qemu, has_identity) in [("./unpatched", false), ("./real", true)] {
        attest(&sandbox, &format!("--qemu {qemu}"));
        assert_eq!(fits(&sandbox, &ours), has_identity, "{qemu}");
    }
}

#[test]
fn another_firmware_gets_no_root_of_trust_and_no_tpm() {
    let sandbox = Sandbox::new();
    sandbox.copy(&images().firmware(), "flash");
    sandbox.script("run --on-host --firmware flash", "test ! -e /dev/tpm0");
    assert!(!sandbox.path("redoubt/machine").exists() && !sandbox.path("redoubt/vendor").exists());
}
