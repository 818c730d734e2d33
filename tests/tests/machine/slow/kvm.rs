//! KVM's interface for realms, driven on the host by the program in `tests/kvm-abi`.

use crate::command::IN_A_REALM;
use crate::sandbox::Sandbox;

/// Runs these cases of `cases.c`, which prints the name of each that passes.
fn passes(cases: &str) {
    passes_with("", cases);
}

fn passes_with(options: &str, cases: &str) {
    let sandbox = Sandbox::new();
    sandbox.compile("kvm-abi");
    let passed = sandbox.script(
        &format!("run --on-host --host-cpus 2 --host-memory 768M --add kvm-abi:/kvm-abi {options}"),
        &format!("/kvm-abi {cases}; dmesg | grep -E 'RMI_|WARNING|BUG' || true"),
    );
    assert_eq!(passed.lines().collect::<Vec<_>>(), cases.split(' ').collect::<Vec<_>>());
}

#[test]
fn kvm_builds_realms_of_every_width_and_refuses_bad_calls() {
    passes("widths measurement bad_calls features");
}

#[test]
fn kvm_loads_pages_unmeasured_or_moves_them_out_of_the_hosts_memory() {
    passes("load_flags");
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
fn a_fault_maps_a_block_that_the_realm_can_split_or_less_without_ultracalls() {
    passes("blocks");
}

#[test]
fn only_a_realm_that_consented_is_paged_and_its_calls_and_ripas_changes_lose_nothing() {
    passes_with("--host-swap 64M", "paging");
}

#[test]
fn linux_boots_attested_and_gives_its_memory_back_without_ultracalls() {
    let sandbox = Sandbox::new();
    let script = "echo N >/sys/module/kvm/parameters/realm_ultracalls; echo began; cat
        grep RealmMemory /proc/meminfo; dmesg | grep RMI_ || true";
    let host = sandbox.spawn("run --machine shared --on-host -- sh -ec", &[script]);
    host.wait_for("began");
    assert!(sandbox.script("run --machine shared", "dmesg").contains(IN_A_REALM));
    let report = host.finish().success();
    assert_eq!(Vec::from_iter(report.split_whitespace()), ["began", "RealmMemory:", "0", "kB"]);
}

#[test]
fn a_killed_or_starved_realm_returns_every_granule() {
    passes("kills exhaustion");
}

#[test]
fn root_is_refused_exactly_the_delegated_pages() {
    passes("touches");
}
