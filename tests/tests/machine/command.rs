//! A command in a guest or on the host: where it runs, and what passes in and out.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::sandbox::{Sandbox, figure, noise};

/// What Linux logs when it finds that it is in a realm.
pub const IN_A_REALM: &str = "RME: Using RSI version 1.0";

/// Requires that Linux has `mib` of RAM, less what it keeps for itself.
#[track_caller]
fn assert_memory(meminfo: &str, mib: u64) {
    let total = figure(meminfo, "MemTotal:") / 1024;
    assert!((mib * 3 / 4..=mib).contains(&total), "{total} MiB of {mib}");
}

#[test]
fn a_two_cpu_realm_uses_rsi_1_0() {
    let script =
        "nproc; for cpu in 0 1; do taskset -c $cpu cut -d' ' -f39 /proc/self/stat; done; dmesg";
    let output = Sandbox::new().script("run --cpus 2", script);
    assert!(output.starts_with("2\n0\n1\n"), "{output}");
    assert!(output.contains(IN_A_REALM), "{output}");
}

#[test]
fn an_ordinary_vm_is_the_same_guest_without_rsi() {
    let output = Sandbox::new().script("run --normal --cpus 2", "nproc; readlink /init; dmesg");
    assert!(output.starts_with("2\nbin/redoubt-guest\n"), "{output}");
    assert!(output.contains("Linux version") && !output.contains("RSI"), "{output}");
}

#[test]
fn the_default_guest_is_root_on_busybox_with_256_mib_and_its_mounts() {
    let script = "uname -sm; whoami; cut -d' ' -f2,3 /proc/mounts; cat /proc/meminfo";
    let output = Sandbox::new().script("run", script);
    assert!(output.starts_with("Linux aarch64\nroot\n"), "{output}");
    for mount in
        ["/proc proc", "/sys sysfs", "/dev devtmpfs", "/dev/shm tmpfs", "/tmp tmpfs", " configfs"]
    {
        assert!(output.lines().any(|line| line.ends_with(mount)), "{mount}: {output}");
    }
    assert_memory(&output, 256);
}

#[test]
fn binary_streams_and_the_status_pass_through_unchanged() {
    // Larger than every window on the way.
    let input = noise(3 << 19);
    let script = "tee /tmp/copy; tail -c 70000 /tmp/copy >&2; exit 42";
    for place in ["run", "run --on-host"] {
        let sandbox = Sandbox::new();
        let outcome = sandbox.spawn(place, &["--", "sh", "-c", script]).feed(&input).finish();
        outcome.exits(42);
        assert!(outcome.stdout == input, "{place}: stdout differs");
        assert!(outcome.stderr.ends_with(&input[input.len() - 70000..]), "{place}: stderr differs");
        sandbox.assert_nothing_is_left_running();
    }
}

#[test]
fn exec_passes_arguments_streams_and_every_kind_of_status() {
    let sandbox = Sandbox::new();
    sandbox.redoubt("start guest", &[]).success();
    let exec = |command: &[&str]| sandbox.redoubt("exec guest --", command);

    let words = ["", "two words", "$HOME;*", "'\"\\", "--help", "line\nbreak", "é"];
    let echoed = exec(&[&["printf", "<%s>"], &words[..]].concat()).success();
    assert_eq!(echoed, words.map(|word| format!("<{word}>")).concat());

    let input = noise(5000);
    let outcome = sandbox.spawn("exec guest -- sh -c", &["cat >&2"]).feed(&input).finish();
    assert_eq!(outcome.success(), "");
    assert!(outcome.stderr == input, "stderr differs");

    exec(&["sh", "-c", "exit 255"]).exits(255);
    exec(&["sh", "-c", "kill -9 $$"]).exits(128 + 9);
    exec(&["/etc/passwd"]).exits(126);
    exec(&["no-such-program"]).exits(127);
}

#[test]
fn add_copies_files_and_folders_with_their_modes_and_links() {
    let sandbox = Sandbox::new();
    sandbox.write("a file, really", noise(100_000));
    sandbox.write("my tools/deep/greet", "#!/bin/sh\necho hello\n");
    let executable = fs::Permissions::from_mode(0o750);
    fs::set_permissions(sandbox.path("my tools/deep/greet"), executable).unwrap();
    symlink("deep/greet", sandbox.path("my tools/link")).unwrap();
    let script = "/opt/new/link; stat -c %a /opt/new/deep/greet; readlink /opt/new/link; cat '/a file, really'";
    let options =
        ["--add", "a file, really", "--add", "my tools:/opt/new", "--", "sh", "-ec", script];
    for place in ["run", "run --on-host"] {
        let outcome = sandbox.redoubt(place, &options);
        outcome.success();
        let expected = [b"hello\n750\ndeep/greet\n", &noise(100_000)[..]].concat();
        assert!(outcome.stdout == expected, "{outcome}");
    }
}

#[test]
fn sizes_may_be_typed_in_several_ways() {
    let sandbox = Sandbox::new();
    sandbox.redoubt("start holder --normal --host-memory 3G", &[]).success();
    assert_memory(
        &sandbox.script("run --machine redoubt/machine --on-host", "cat /proc/meminfo"),
        3072,
    );
    for (size, mib) in [("512M", 512), ("512m", 512), ("512MiB", 512), ("1.5G", 1536)] {
        let line = format!("run --machine redoubt/machine --memory {size}");
        assert_memory(&sandbox.script(&line, "cat /proc/meminfo"), mib);
    }
}

#[test]
fn a_host_with_one_cpu_runs_a_realm_with_two() {
    assert_eq!(Sandbox::new().script("run --host-cpus 1 --cpus 2", "nproc"), "2\n");
}

#[test]
fn a_host_with_eight_cpus_runs_a_realm() {
    let sandbox = Sandbox::new();
    sandbox.redoubt("start guest --host-cpus 8", &[]).success();
    assert_eq!(
        sandbox.script("run --machine redoubt/machine --on-host", "test -c /dev/kvm; nproc"),
        "8\n"
    );
    assert!(sandbox.script("exec guest", "dmesg").contains(IN_A_REALM));
}

#[test]
fn a_realm_runs_under_icount() {
    assert!(Sandbox::new().script("run --icount", "sleep 1; dmesg").contains(IN_A_REALM));
}
