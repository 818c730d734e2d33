//! What a user sees of secure boot.

use std::fs;
use std::mem::offset_of;

use redoubt_abi::boot::{Firmware, Manifest, REFUSAL_PREFIX, SECURITY_VERSION};
use redoubt_identity::{Machine, Vendor};

use crate::payloads::{SYSTEM_OFF, assemble};
use crate::sandbox::{Outcome, Sandbox, images};
use crate::update;

const GREETING: &str = "booted!\n";

/// A user with a payload that greets.
pub fn user() -> Sandbox {
    let sandbox = Sandbox::new();
    let greeting = u64::from_le_bytes(GREETING.as_bytes().try_into().unwrap());
    assemble(&sandbox, "payload", &format!("ldr x1, ={greeting}; print 1; {SYSTEM_OFF}"));
    sandbox
}

fn boot(sandbox: &Sandbox, options: &str) -> Outcome {
    sandbox.redoubt(&format!("run --payload payload {options}"), &[])
}

#[track_caller]
pub fn assert_boots(sandbox: &Sandbox, options: &str) {
    assert_eq!(boot(sandbox, options).success(), GREETING);
}

#[track_caller]
fn assert_refused(sandbox: &Sandbox, options: &str, reason: &[&str]) {
    let outcome = boot(sandbox, options);
    outcome.fails_naming(&[&[REFUSAL_PREFIX, "redoubt machine reflash"], reason].concat());
    assert!(outcome.stdout.is_empty(), "{outcome}");
}

pub fn machine(sandbox: &Sandbox, name: &str) -> Machine {
    Machine::open(&sandbox.path(name)).unwrap().unwrap()
}

#[test]
fn a_changed_or_truncated_flash_is_refused_until_it_is_reflashed() {
    let sandbox = user();
    assert_boots(&sandbox, "--machine m");
    let machine = machine(&sandbox, "m");
    let sound = machine.flash().unwrap();
    let changed = |at: usize| [&sound[..at], &[sound[at] ^ 2], &sound[at + 1..]].concat();
    let el3 = size_of::<Firmware>();
    for (flash, reason) in [
        (changed(el3 + 100), "the EL3 image has been changed"),
        (changed(sound.len() - 1), "the RMM image has been changed"),
        (changed(offset_of!(Manifest, security_version)), "signature is wrong"),
        (changed(size_of::<Manifest>() - 1), "signature is wrong"),
        (changed(offset_of!(Firmware, signature)), "signature is wrong"),
        (changed(offset_of!(Firmware, signer)), "signer is not this machine's vendor"),
        (sound[..sound.len() - 4096].to_vec(), "the RMM image has been changed"),
        (sound[..el3].to_vec(), "the EL3 image has been changed"),
        (Vec::new(), "no manifest"),
    ] {
        machine.write_flash(&flash).unwrap();
        assert_refused(&sandbox, "--machine m", &[reason]);
    }
    sandbox.redoubt("machine reflash m", &[]).success();
    assert_boots(&sandbox, "--machine m");
    assert_eq!(machine.rollback_counter().unwrap(), SECURITY_VERSION);
    sandbox.assert_nothing_is_left_running();
}

#[test]
fn every_way_to_boot_gives_the_reason_of_a_refusal() {
    let sandbox = user();
    assert_boots(&sandbox, "");
    machine(&sandbox, "redoubt/machine").write_flash(b"erased").unwrap();
    for line in ["run true", "run --on-host true", "run --machine redoubt/machine true", "start a"]
    {
        sandbox.redoubt(line, &[]).fails_naming(&[REFUSAL_PREFIX, "no manifest", "reflash"]);
    }
    sandbox.assert_nothing_is_left_running();
}

#[test]
fn another_signer_is_refused_and_going_back_heals_the_machine() {
    let sandbox = user();
    for machine in ["--machine m", ""] {
        assert_boots(&sandbox, machine);
        assert_refused(&sandbox, &format!("{machine} --vendor other"), &["signer", "--vendor"]);
        assert_boots(&sandbox, machine);
    }
    assert_boots(&sandbox, "--machine theirs --vendor other");
}

#[test]
fn a_version_below_one_that_has_booted_is_refused() {
    let sandbox = user();
    let vendor = Vendor::open(Some(&sandbox.path("redoubt/vendor"))).unwrap();
    let build = images().build().unwrap();
    let machine = Machine::create(&sandbox.path("redoubt/machine"), &vendor, &build, true).unwrap();
    let install = |version| {
        machine.write_flash(&vendor.sign(&build.clone().with_security_version(version))).unwrap()
    };
    let (itself, copy) = ("--machine redoubt/machine", "");

    // What a copy boots does not count.
    install(SECURITY_VERSION + 1);
    assert_boots(&sandbox, copy);
    install(SECURITY_VERSION);
    assert_boots(&sandbox, itself);

    install(SECURITY_VERSION + 1);
    assert_boots(&sandbox, itself);
    install(SECURITY_VERSION);
    for options in [itself, copy] {
        assert_refused(&sandbox, options, &["below the rollback counter", "newer firmware"]);
    }
    install(SECURITY_VERSION + 1);
    assert_boots(&sandbox, itself);
}

#[test]
fn with_secure_boot_off_any_signer_boots() {
    let sandbox = user();
    sandbox.redoubt("machine create m --no-secure-boot", &[]).success();
    assert_boots(&sandbox, "--machine m --vendor other");
    machine(&sandbox, "m").set_secure_boot(true).unwrap();
    assert_refused(&sandbox, "--machine m --vendor other", &["signer"]);
}

#[test]
fn a_rebuilt_monitor_is_installed_but_its_rom_is_not() {
    let sandbox = user();
    let files = || ["m/rom", "m/flash"].map(|name| fs::read(sandbox.path(name)).unwrap());
    assert_boots(&sandbox, "--machine m");
    let [rom, old] = files();
    assert_boots(&sandbox.with_images(update::images()), "--machine m");
    let [same_rom, new] = files();
    assert!(same_rom == rom);
    assert!(!fs::read(update::images().join("flash.bin")).unwrap().starts_with(&rom));
    let [old, new] = [&old, &new].map(|flash| Firmware::parse(flash).unwrap().1);
    assert!(old[0] != new[0] && old[1] != new[1], "the update changes both images");
}
