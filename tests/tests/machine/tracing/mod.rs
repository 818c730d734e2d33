//! `--trace`, and `redoubt trace`.

mod model;
mod payloads;
mod realms;

use serde_json::Value;

use crate::sandbox::Sandbox;

/// The events in the file `trace` that these options select.
#[track_caller]
fn events(sandbox: &Sandbox, options: &str) -> Vec<Value> {
    list(sandbox, &format!("--json {options}"), "events")
}

/// The list called `name` in the JSON that `redoubt trace` prints.
#[track_caller]
fn list(sandbox: &Sandbox, options: &str, name: &str) -> Vec<Value> {
    let text = sandbox.redoubt(&format!("trace trace {options}"), &[]).success();
    serde_json::from_str::<Value>(&text).unwrap()[name].as_array().unwrap().clone()
}

/// The listing, without the columns that differ from run to run.
#[track_caller]
fn story(sandbox: &Sandbox, options: &str) -> Vec<String> {
    let text = sandbox.redoubt(&format!("trace trace {options}"), &[]).success();
    text.lines().skip(1).map(|line| line.rsplit("  ").next().unwrap().to_owned()).collect()
}
