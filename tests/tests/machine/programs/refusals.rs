//! What cannot be sealed or run gets a message that says why, before a session is spent on it.

use std::fs;
use std::process::Command;

use super::{User, sandbox};

#[test]
fn a_dynamic_foreign_or_damaged_program_is_refused_and_no_machine_boots() {
    let sandbox = sandbox();
    sandbox.write("main.c", "int main() {}");
    for options in ["-o dynamic", "-c -o object", "-shared -nostdlib -o library"] {
        let mut compile = Command::new("aarch64-linux-gnu-gcc");
        compile.args(options.split(' ')).arg("main.c").current_dir(sandbox.path(""));
        assert!(compile.status().unwrap().success());
    }
    let whole = fs::read(sandbox.path("program")).unwrap();
    let for_machine = |machine| [&whole[..18], &[machine], &whole[19..]].concat();
    sandbox.write("x86", for_machine(62));
    sandbox.write("arm32", for_machine(40));
    sandbox.write("half", &whole[..whole.len() / 2]);
    sandbox.write("stub", &whole[..20]);
    sandbox.write("script", "#!/bin/sh\n");
    sandbox.write("empty", "");
    for (line, cause) in [
        ("dynamic", "dynamically linked"),
        ("x86", "wrong architecture: it is for x86-64"),
        ("arm32", "32-bit Arm"),
        ("half", "damaged"),
        ("stub", "damaged"),
        ("object", "object file"),
        ("library", "shared library"),
        ("script", "script"),
        ("main.c", "not an ELF program"),
        ("empty", "is empty"),
        ("missing", "cannot read"),
        ("--memory 5M busybox", "memory"),
        ("--add missing busybox", "missing"),
    ] {
        let line = format!("program seal --out package {line}");
        sandbox.redoubt(&line, &[]).fails_naming(&[cause]);
    }
    sandbox.redoubt("program seal --out busybox busybox", &[]).fails_naming(&["would replace"]);
    assert!(!sandbox.path("package").exists() && sandbox.logs().is_empty());
}

#[test]
fn a_damaged_package_or_an_unwritable_result_spends_no_session() {
    let user = User::new("");
    let run = |line: &str| user.sandbox.redoubt(&format!("program run {line}"), &[]);
    user.seal("busybox echo whole");
    let whole = fs::read(user.sandbox.path("package")).unwrap();
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 2], &whole[at + 1..]].concat();
    for (damaged, cause) in [
        (flipped(0), "not from `redoubt program seal`"),
        (flipped(8), "format 3"),
        (flipped(32), "has not signed"),
        (flipped(whole.len() / 2), "damaged"),
        (whole[..100].to_vec(), "cut off"),
        (whole[..whole.len() - 1].to_vec(), "cut off"),
    ] {
        user.sandbox.write("damaged", damaged);
        run("damaged").fails_naming(&[cause]);
    }
    run("package --out missing/results").fails_naming(&["missing"]);
    run("package --out package").fails_naming(&["would replace"]);
    assert_eq!(run("package").success(), "whole\n");

    user.seal("busybox true");
    user.sandbox.redoubt("tickets --cancel package", &[]).success();
    run("package").fails_naming(&["used or cancelled"]);
}
