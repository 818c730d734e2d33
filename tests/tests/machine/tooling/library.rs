//! The launcher's example.

use std::process::Command;

use super::{cargo, exits, success};
use crate::sandbox::Sandbox;

#[test]
fn the_example_starts_a_realm_checks_its_token_and_runs_a_command() {
    // Naming this package too gives the dependencies the features that they are compiled with.
    let build = "build -p redoubt-launcher -p redoubt-tests --example=realm --message-format=json";
    let messages = success(&mut cargo(build));
    let program = messages.lines().find_map(|line| {
        let message: serde_json::Value = serde_json::from_str(line).unwrap();
        message["executable"].as_str().map(str::to_owned)
    });

    let sandbox = Sandbox::new();
    let mut example = Command::new(program.unwrap());
    example.env("XDG_DATA_HOME", sandbox.path("data"));
    let (stdout, stderr) = exits(7, example.args(["sh", "-c", "uname -m; echo late >&2; exit 7"]));
    assert_eq!(stdout, "aarch64\n");
    let measurement = sandbox.redoubt("measure", &[]).success();
    assert_eq!(stderr, format!("verified a realm with the measurement {measurement}late\n"));
}
