//! The user's own kernel, initrd and command line.

use std::fs;
use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use redoubt_launcher::cpio::Archive;

use crate::command::IN_A_REALM;
use crate::sandbox::{Sandbox, image, images};

/// Redoubt's kernel, gzipped.
pub fn gzipped_kernel() -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&fs::read(images().kernel()).unwrap()).unwrap();
    encoder.finish().unwrap()
}

/// An initrd with BusyBox, whose init is this script in place of the agent.
pub fn initrd(script: &str) -> Vec<u8> {
    let mut archive = Archive::new();
    archive.file("init", 0o755, format!("#!/bin/sh\n{script}\n").as_bytes()).unwrap();
    [fs::read(images().guest_initrd()).unwrap(), archive.finish()].concat()
}

#[test]
fn debians_unmodified_kernel_boots_as_a_realm() {
    let sandbox = Sandbox::new();
    sandbox.copy(&image("debian-kernel"), "vmlinuz");
    sandbox.write("initrd", initrd("uname -v; dmesg | grep RME; poweroff -f"));
    let console =
        sandbox.redoubt("run --kernel vmlinuz --initrd initrd --append quiet", &[]).success();
    assert!(console.contains("Debian") && console.contains(IN_A_REALM), "{console}");
}

#[test]
fn the_agent_serves_debians_kernel_in_an_ordinary_vm_but_cannot_attest_it() {
    let sandbox = Sandbox::new();
    sandbox.copy(&image("debian-kernel"), "vmlinuz");
    let refused = sandbox.redoubt("run --kernel vmlinuz -- true", &[]);
    refused.fails_naming(&["guest driver", "--initrd", "--normal"]);
    assert!(sandbox.script("run --normal --kernel vmlinuz", "uname -v").contains("Debian"));
}

#[test]
fn a_gzipped_kernel_boots_with_the_appended_arguments() {
    let sandbox = Sandbox::new();
    sandbox.write("my kernel, small.gz", gzipped_kernel());
    let append = "colour=blue note=\"a, b\"";
    let options = ["my kernel, small.gz", "--append", append, "--", "cat", "/proc/cmdline"];
    let output = sandbox.redoubt("run --kernel", &options).success();
    assert!(output.trim_end().ends_with(append), "{output}");
}

#[test]
fn with_an_own_initrd_the_console_is_stdin_and_stdout() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "my initrd, 2",
        initrd("dmesg | grep RME; echo name?; read name; echo hello $name; poweroff -f"),
    );
    let running = sandbox.spawn("run --initrd", &["my initrd, 2"]);
    running.wait_for("name?");
    let console = running.feed(b"world\n").finish().success();
    assert!(console.contains(IN_A_REALM) && console.contains("hello world"), "{console}");
    sandbox.assert_nothing_is_left_running();
}

#[test]
fn a_guest_that_panics_gives_125_and_the_panic() {
    let sandbox = Sandbox::new();
    // During the boot, with the agent and without it.
    let outcome = sandbox.redoubt("run --append rdinit=/bin/false -- true", &[]);
    outcome.fails_naming(&["panic", "Attempted to kill init"]);
    sandbox.write("initrd", initrd("exit 1"));
    sandbox.redoubt("run --initrd initrd", &[]).fails_naming(&["panic", "Attempted to kill init"]);
    // During the command.
    let script = "echo 1 >/proc/sys/vm/panic_on_oom; exec tail /dev/zero";
    let outcome = sandbox.redoubt("run --memory 64M -- sh -c", &[script]);
    outcome.fails_naming(&["panic", "Out of memory"]);
    sandbox.assert_nothing_is_left_running();
}
