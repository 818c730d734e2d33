//! Retiring, several values of PCR 6, and `authorize` under `kill -9` and in a crowd.

use redoubt_abi::boot::digest;
use redoubt_abi::esm::Failure;
use redoubt_identity::{Machine, VendorKey};

use crate::sealed::lockboxes::{export, machines};
use crate::sealed::{IMAGE, assert_opens, assert_refused, authorize, seal, user};
use crate::slow::identity::kill_at_many_moments;

const KEEP_UP: &str = "start keeper --machine m --normal --memory 64M --host-cpus 1";

#[test]
fn a_retired_machine_opens_no_lockbox_that_it_kept_until_it_is_authorized_anew() {
    let sandbox = user();
    seal(&sandbox, "", "true");
    sandbox.redoubt("retire --machine m", &[]).fails_naming(&["no machine"]);
    sandbox.redoubt(KEEP_UP, &[]).success();
    let before = export(&sandbox, "m", "before.json");
    authorize(&sandbox, "--machine m");
    sandbox.redoubt("retire --machine m", &[]).fails_naming(&["is up"]);
    assert_opens(&sandbox, "--machine m");
    sandbox.redoubt("stop keeper --machine m", &[]).success();

    kill_at_many_moments(&sandbox, "retire --machine m", 24, || {
        let after = export(&sandbox, "m", "after.json");
        assert_ne!(after.storage_key, before.storage_key);
        assert_eq!(after.endorsement_certificate, before.endorsement_certificate);
    });
    sandbox.redoubt(KEEP_UP, &[]).success();
    assert_refused(&sandbox, "--machine m", &[Failure::OtherMachine.text()]);
    authorize(&sandbox, "--machine m");
    assert_opens(&sandbox, "--machine m");
}

#[test]
fn a_tpm_that_unverified_firmware_took_gets_no_lockbox_until_it_has_a_new_seed() {
    let sandbox = user();
    seal(&sandbox, "", "true");
    sandbox.redoubt("machine create m --no-secure-boot", &[]).success();
    sandbox.script("run --on-host --machine m", "true");
    Machine::open(&sandbox.path("m")).unwrap().unwrap().set_secure_boot(true).unwrap();
    let refusal = sandbox.redoubt(&format!("authorize {IMAGE} --machine m"), &[]);
    refusal.fails_naming(&["taken while secure boot was off"]);
    sandbox.redoubt("retire --machine m", &[]).success();
    authorize(&sandbox, "--machine m");
    assert_opens(&sandbox, "--machine m");
}

#[test]
fn a_lockbox_opens_under_each_of_its_values_of_pcr_6_and_no_other() {
    let sandbox = user();
    seal(&sandbox, "", "true");
    sandbox.redoubt(KEEP_UP, &[]).success();
    let vendor = VendorKey::open(Some(&sandbox.path("redoubt/vendor"))).unwrap();
    let first = export(&sandbox, "m", "m.json").check(&vendor).unwrap().pcr6;
    let second = digest(&[first, [0; 32]].concat());
    let values = [[1; 32], second, [2; 32], [3; 32], [4; 32], [5; 32], [6; 32], first];
    let options = values.map(|value| format!(" --pcr6 {}", hex::encode(value))).concat();
    authorize(&sandbox, &format!("--machine m {options}"));

    let extend =
        format!("80020000004100000182000000060000000940000009000000000000000001000b{:064}", 0);
    let extend = format!("echo {extend} | xxd -r -p >/dev/tpm0");
    for _ in [first, second] {
        assert_opens(&sandbox, "--machine m");
        sandbox.script("run --on-host --machine m", &extend);
    }
    assert_refused(&sandbox, "--machine m", &[Failure::Pcr.text()]);
}

#[test]
fn authorize_loses_nothing_when_it_is_killed_or_runs_many_times_at_once() {
    let sandbox = user();
    seal(&sandbox, "", "true");
    let serial = |name: &str| export(&sandbox, name, "file").serial().unwrap().to_string();
    let names = ["a", "b", "c", "d", "e", "f"];
    let mut all = names.map(serial).to_vec();
    all.sort();
    let start = |name| sandbox.spawn(&format!("authorize {IMAGE} --machine {name}"), &[]);
    for running in names.map(start) {
        running.finish().success();
    }
    assert_eq!(machines(&sandbox), all);

    let again = format!("authorize {IMAGE} --machine a");
    kill_at_many_moments(&sandbox, &again, 40, || assert_eq!(machines(&sandbox), all));
    assert_opens(&sandbox, "--machine a");
    authorize(&sandbox, "--machine b --remove");
}
