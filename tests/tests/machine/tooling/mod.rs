//! Redoubt as a tool for other projects: installing it, looking after it, and scripting it.

mod help;
mod library;
mod scripting;
mod slow;
mod upkeep;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// The root of the checkout.
fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The Cargo that runs these tests, in the checkout, with the words of `line`.
fn cargo(line: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(line.split(' ')).current_dir(checkout());
    cargo
}

/// Runs a command, which must end with `status`. Returns its stdout and its stderr.
#[track_caller]
fn exits(status: i32, command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr];
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
    let arguments: Vec<_> = command.get_args().collect();
    assert_eq!(output.status.code(), Some(status), "{arguments:?}:\n{stdout}{stderr}");
    (stdout, stderr)
}

/// The stdout of a command that must succeed.
#[track_caller]
fn success(command: &mut Command) -> String {
    exits(0, command).0
}

#[track_caller]
fn json(text: &str) -> Value {
    let value: Value = serde_json::from_str(text).unwrap();
    assert_eq!(value["version"], 1, "{text}");
    value
}

/// The line called `name` in the report of `doctor --json`.
#[track_caller]
fn finding<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {report}"))
}
