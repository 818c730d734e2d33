//! `redoubt runner`, under a real `cargo test`.

use std::env;
use std::process::Command;

use crate::sandbox::{Sandbox, image};

const TARGET: &str = "aarch64-unknown-linux-gnu";

const LIBRARY: &str = r#"
//! ```
//! assert!(sample::is_in_a_realm());
//! ```
pub fn is_in_a_realm() -> bool {
    let token = std::process::Command::new("redoubt-guest").args(["token", &"07".repeat(64)]).output();
    token.unwrap().status.success()
}
"#;

const TESTS: &str = r#"
use std::{env, fs, path::Path, process::Command};

#[test]
fn good_runs_in_a_realm_with_shared_libraries() {
    assert!(sample::is_in_a_realm());
    assert!(fs::read_to_string("/proc/self/maps").unwrap().contains("libc.so.6"));
}

#[test]
fn good_reads_its_package() {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    assert_eq!(fs::read_to_string("data/a file").unwrap(), "fixture");
    assert_eq!(fs::read_to_string(package.join("data/a file")).unwrap(), "fixture");
    assert!(!package.join("target/CACHEDIR.TAG").exists());
    fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join("scratch"), "").unwrap();
    fs::write("data/a file.new", "").unwrap();
}

#[test]
fn good_has_cargos_environment_and_no_other() {
    assert_eq!(env::var("CARGO_PKG_NAME").unwrap(), "sample");
    assert_eq!(env::var("WANTED").unwrap(), "a b");
    assert!(env::var("UNWANTED").is_err() && env::var("CARGO_REGISTRY_TOKEN").is_err());
}

#[test]
fn good_starts_the_packages_program() {
    assert_eq!(Command::new(env!("CARGO_BIN_EXE_sample")).status().unwrap().code(), Some(7));
}

#[test]
fn bad() {
    panic!("as it should");
}
"#;

const PROGRAM: &str = r#"
fn main() {
    println!("{:?}", std::env::args().skip(1).collect::<Vec<_>>());
    std::process::exit(7)
}
"#;

fn package() -> Sandbox {
    let (sandbox, redoubt) = (Sandbox::new(), env::var("REDOUBT_BIN").unwrap());
    let sysroot = Some(image("sysroot")).filter(|sysroot| sysroot.exists());
    let flags: Vec<_> =
        sysroot.iter().map(|path| format!("--sysroot={}", path.display())).collect();
    let config = format!(
        "[target.{TARGET}]\nlinker = 'aarch64-linux-gnu-gcc'\n\
        runner = [{redoubt:?}, 'runner', '--timeout=600', '--env', 'WANTED']\n\
        rustflags = {flags:?}\nrustdocflags = {flags:?}\n"
    );
    sandbox.write("sample/.cargo/config.toml", config);
    sandbox.write("sample/Cargo.toml", "[package]\nname = 'sample'\nedition = '2024'\n[workspace]");
    sandbox.write("sample/src/lib.rs", LIBRARY);
    sandbox.write("sample/src/main.rs", PROGRAM);
    sandbox.write("sample/tests/all.rs", TESTS);
    sandbox.write("sample/data/a file", "fixture");
    sandbox
}

/// Runs `cargo VERB` for arm64, which must end with `status`. Returns its stdout.
#[track_caller]
fn cargo(sandbox: &Sandbox, verb: &str, rest: &[&str], status: i32) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([verb, "--offline", "--target", TARGET, "--target-dir=target"]).args(rest);
    cargo.current_dir(sandbox.path("sample")).env("XDG_DATA_HOME", sandbox.path(""));
    cargo.envs(["WANTED", "UNWANTED", "CARGO_REGISTRY_TOKEN"].map(|name| (name, "a b")));
    let output =
        cargo.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS").output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{stdout}{stderr}");
    stdout
}

#[test]
fn cargo_test_runs_a_crates_tests_in_a_realm() {
    let sandbox = package();
    let report = cargo(&sandbox, "test", &["--test", "all", "--", "--skip", "bad"], 0);
    assert!(!sandbox.path("sample/data/a file.new").exists());
    assert!(report.contains("4 passed; 0 failed; 0 ignored; 0 measured; 1 filtered"), "{report}");
}

#[test]
fn the_runner_refuses_what_is_no_arm64_program() {
    let sandbox = Sandbox::new();
    sandbox.write("script", "#!/bin/sh\n");
    sandbox.redoubt("runner script", &[]).fails_naming(&["not a program for arm64"]);
    sandbox.redoubt("runner missing", &[]).fails_naming(&["missing", "No such file"]);
}

mod slow {
    use super::*;

    #[test]
    fn cargo_sees_failures_doctests_arguments_and_statuses() {
        let sandbox = package();
        let report = cargo(&sandbox, "test", &["--test", "all", "bad"], 101);
        assert!(
            report.contains("as it should") && report.contains("0 passed; 1 failed"),
            "{report}"
        );

        let report = cargo(&sandbox, "test", &["--doc"], 0);
        assert!(report.contains("1 passed; 0 failed"), "{report}");

        let printed = cargo(&sandbox, "run", &["--", "--help", "--", "a b", "$0", ""], 7);
        assert_eq!(printed, "[\"--help\", \"--\", \"a b\", \"$0\", \"\"]\n");
    }
}
