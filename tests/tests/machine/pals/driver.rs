//! The driver in `host-kernel-patches`, driven by the program in `tests/pal-driver`.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::sandbox::Sandbox;

/// Runs these cases on one host, each in a process of its own.
#[track_caller]
pub fn run_cases(names: &str) {
    let (sandbox, tests) = (Sandbox::new(), Path::new(env!("CARGO_MANIFEST_DIR")));
    let patches = fs::read_dir(tests.join("../host-kernel-patches")).unwrap();
    let mut patches: Vec<_> = patches.map(|entry| entry.unwrap().path()).collect();
    patches.retain(|path| path.to_string_lossy().contains("redoubt-pal"));
    patches.sort();
    let mut apply = Command::new("git");
    apply.args(["--git-dir=none", "apply", "--include=include/uapi/*"]).args(patches);
    let mut compile = Command::new("aarch64-linux-gnu-gcc");
    compile.args(["-static", "-Wall", "-Wextra", "-Werror", "-Iinclude/uapi", "-o", "cases"]);
    compile.args(["cases.c", "pals.S"].map(|file| tests.join("pal-driver").join(file)));
    for mut step in [apply, compile] {
        assert!(step.current_dir(sandbox.path("")).status().unwrap().success(), "{step:?}");
    }

    let script = format!("for name in {names}; do echo $name >&2; /cases $name; done; dmesg");
    let log = sandbox.script("run --on-host --cpus 2 --memory 768M --add cases", &script);
    assert!(!log.contains("redoubt-pal:") && !log.contains("Call trace"), "{log}");
}

#[test]
fn many_pals_run_at_once_and_one_that_loops_or_loses_its_process_is_killed() {
    run_cases("refusals loops slices many death unprivileged");
}

#[test]
fn root_finds_no_secret_of_a_running_a_suspended_or_a_killed_pal() {
    run_cases("secrecy");
}
