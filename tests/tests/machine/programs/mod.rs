//! Encrypted programs, as their owner and their provider use them.

mod attacks;
mod refusals;
mod results;

use std::collections::BTreeSet;
use std::process::Command;
use std::time::UNIX_EPOCH;

use sha2::{Digest, Sha256};

use crate::hostile_host::MACHINE;
use crate::sandbox::{Outcome, Running, Sandbox, image, noise};

const RUST_PROGRAM: &str = r#"
use std::collections::HashMap;

fn main() {
    let mut counts = HashMap::<String, u32>::new();
    for line in std::io::stdin().lines() {
        *counts.entry(line.unwrap()).or_default() += 1;
    }
    let wanted = std::fs::read_to_string(std::env::args().nth(1).unwrap()).unwrap();
    println!("{} {:.2}", counts[&wanted], 2f64.sqrt());
    eprintln!("{}", std::env::var("NOTE").unwrap());
    assert!(std::thread::Builder::new().spawn(|| ()).is_err());
    assert!(std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))).is_err());
    std::process::exit(7);
}
"#;

/// One user in both roles, whose machine stays up. They have `tests/program` and BusyBox.
struct User {
    sandbox: Sandbox,
    _holder: Running,
}

impl User {
    fn new(options: &str) -> Self {
        Self::in_sandbox(sandbox(), options)
    }

    fn in_sandbox(sandbox: Sandbox, options: &str) -> Self {
        let line =
            format!("run --machine {MACHINE} --host-memory 768M {options} --on-host -- sh -c");
        let holder = sandbox.spawn(&line, &["echo began; cat"]);
        holder.wait_for("began");
        Self { sandbox, _holder: holder }
    }

    /// Makes the file `package` of the options and the command in `line`.
    #[track_caller]
    fn seal(&self, line: &str) {
        self.sandbox
            .redoubt(&format!("program seal --memory 32M --out package {line}"), &[])
            .success();
    }

    #[track_caller]
    fn run(&self, line: &str) -> Outcome {
        self.seal(line);
        self.sandbox.redoubt("program run package", &[])
    }
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile("program");
    sandbox.copy(&image("busybox"), "busybox");
    sandbox
}

fn compile_rust(sandbox: &Sandbox) {
    sandbox.write("count.rs", RUST_PROGRAM);
    let mut rustc = Command::new("rustc");
    rustc.args(["--target=aarch64-unknown-linux-gnu", "-Clinker=aarch64-linux-gnu-gcc"]);
    rustc.args(["-Ctarget-feature=+crt-static", "--edition=2024", "--out-dir"]);
    rustc.args([sandbox.path(""), sandbox.path("count.rs")]);
    if image("sysroot").exists() {
        rustc.arg("--sysroot").arg(image("sysroot"));
    }
    assert!(rustc.status().unwrap().success(), "{rustc:?}");
}

#[test]
fn programs_in_rust_and_c_and_busybox_run_with_their_data() {
    let user = User::new("");
    let sandbox = &user.sandbox;
    compile_rust(sandbox);
    sandbox.write("fruit", "pear\napple\npear\nfig\n");
    sandbox.write("wanted", "pear");
    let rust = user.run("--stdin fruit --add wanted --env NOTE=noted count wanted");
    assert_eq!((rust.exits(7).as_str(), &rust.stderr[..]), ("2 1.41\n", &b"noted\n"[..]));

    sandbox.write("data/one", "first");
    sandbox.write("data/two", "second");
    let start = UNIX_EPOCH.elapsed().unwrap().as_secs();
    let date: u64 = user.run("--add data program tour").success().trim().parse().unwrap();
    assert!((start..=UNIX_EPOCH.elapsed().unwrap().as_secs()).contains(&date), "{date}");

    assert_eq!(user.run("--stdin fruit busybox sort").success(), "apple\nfig\npear\npear\n");
    let large = noise(3 << 20);
    sandbox.write("large", &large);
    let digest = hex::encode(Sha256::digest(&large));
    assert_eq!(user.run("--add large busybox sha256sum large").success(), digest + "  large\n");
    assert!(user.run("--stdin large busybox cat").stdout == large);
}

#[test]
fn the_calls_that_the_docs_list_exist_and_no_argument_crashes_the_runtime() {
    let user = User::new("");
    let page = include_str!("../../../../docs/programs.md");
    let table = page.split_once("## System calls").unwrap().1.split_once("\n## ").unwrap().0;
    let rows = table.lines().filter_map(|row| row.strip_prefix("| `")?.split_once(" |"));
    let names = rows.flat_map(|(cell, _)| cell.split(['`', ',', ' '])).filter(|it| !it.is_empty());
    let numbers: String = names.map(|name| format!("printf(\"%d\\n\", SYS_{name});")).collect();
    let source = format!("#include <stdio.h>\n#include <sys/syscall.h>\nint main() {{{numbers}}}");
    user.sandbox.write("listed.c", source);
    let mut compile = Command::new("aarch64-linux-gnu-gcc");
    compile.args(["-static", "-o", "listed", "listed.c"]).current_dir(user.sandbox.path(""));
    assert!(compile.status().unwrap().success());

    let [listed, served] = ["listed", "program served"].map(|line| user.run(line).success());
    assert_eq!(BTreeSet::from_iter(listed.lines()), BTreeSet::from_iter(served.lines()));
    user.run("program abuse").success();
}

#[test]
fn a_program_reaches_neither_the_runtime_nor_the_host_nor_the_monitor() {
    let user = User::new("");
    user.run("program read 400000").success();
    for (order, signal, cause) in [
        // The runtime, the buffer that it shares, and the VMM's registers.
        ("read ffffff8080000000", 11, "SIGSEGV"),
        ("read ffffff8040000000", 11, "SIGSEGV"),
        ("read ffffff8009030020", 11, "SIGSEGV"),
        ("patch", 11, "SIGSEGV"),
        ("smc", 4, "SIGILL"),
        ("eat", 9, "--memory"),
    ] {
        let outcome = user.run(&format!("program {order}"));
        outcome.exits(128 + signal);
        assert!(String::from_utf8_lossy(&outcome.stderr).contains(cause), "{outcome}");
    }
}

mod slow {
    use super::*;

    #[test]
    fn a_program_runs_on_a_machine_that_was_off_with_encrypted_memory() {
        let sandbox = sandbox();
        sandbox.write("large", noise(24 << 20));
        let seal = "program seal --out package --stdin large busybox sha256sum";
        sandbox.redoubt(seal, &[]).success();
        let digest = sandbox.redoubt("program run package --encrypt-memory", &[]).success();
        assert_eq!(digest, hex::encode(Sha256::digest(noise(24 << 20))) + "  -\n");
        sandbox.redoubt("program run package", &[]).fails_naming(&["runs once"]);
        sandbox.assert_nothing_is_left_running();
    }

    #[test]
    fn a_time_out_leaves_no_results_and_nothing_running() {
        let sandbox = sandbox();
        sandbox.redoubt("program seal --out package busybox sleep 9999", &[]).success();
        sandbox.redoubt("program run package --out results --timeout 15", &[]).exits(124);
        assert!(!sandbox.path("results").exists());
        sandbox.assert_nothing_is_left_running();
    }
}
