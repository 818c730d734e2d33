//! KVM's interface for realms, driven on the host by the program in `tests/kvm-abi`.

use std::process::Command;

use crate::sandbox::Sandbox;

/// Runs these cases of `cases.c`, which prints the name of each that passes.
fn passes(cases: &str) {
    let sandbox = Sandbox::new();
    let compiled = Command::new("aarch64-linux-gnu-gcc")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/kvm-abi"))
        .args(["-static", "-Wall", "-Wextra", "-Werror", "cases.c", "vm.c", "guest.S", "-o"])
        .arg(sandbox.path("kvm-abi"))
        .status();
    assert!(compiled.unwrap().success());

    let passed = sandbox.script(
        "run --on-host --host-cpus 2 --host-memory 768M --add kvm-abi:/kvm-abi",
        &format!("/kvm-abi {cases}; dmesg | grep -E 'RMI_|WARNING|BUG' || true"),
    );
    assert_eq!(passed.lines().collect::<Vec<_>>(), cases.split(' ').collect::<Vec<_>>());
}

#[test]
fn kvm_builds_realms_of_every_width_and_refuses_bad_calls() {
    passes("widths measurement bad_calls");
}

#[test]
fn kvm_serves_a_realms_mmio_host_calls_and_power_cycles() {
    passes("mmio host_calls power_cycles");
}

#[test]
fn only_a_realms_shared_view_follows_the_vmms_mapping() {
    passes("views discards ripas");
}

#[test]
fn a_killed_or_starved_realm_returns_every_granule() {
    passes("kills exhaustion");
}

#[test]
fn root_is_refused_exactly_the_delegated_pages() {
    passes("touches");
}
