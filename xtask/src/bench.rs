//! `cargo xtask bench`: builds `tools/bench` and the parts that it asks for, and becomes it.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::checkout::Checkout;
use crate::parts::{self, Part};
use crate::rust;

/// The package, and its program.
pub const PACKAGE: &str = "redoubt-bench";

/// Returns only if the benchmarks cannot be started.
pub fn run(checkout: &Checkout, arguments: &[OsString]) -> Result<Infallible> {
    let step = checkout.step("bench", "building the benchmarks")?;
    step.run(rust::native(checkout, "build").args(["--package", PACKAGE]))?;
    drop(step);
    let bench = || {
        let mut command = Command::new(checkout.target.join("debug").join(PACKAGE));
        command.envs(checkout.variables());
        command
    };

    // For `--help` or a wrong argument there is no list, and the real run says why at once.
    let list = bench().arg("--list-parts").args(arguments).stderr(Stdio::null()).output()?;
    if let Some(names) = String::from_utf8_lossy(&list.stdout).strip_prefix("parts:") {
        let wanted: Result<Vec<Part>> = names.split_whitespace().map(str::parse).collect();
        parts::build(checkout, &wanted?)?;
    }
    Err(bench().args(arguments).exec()).context("cannot start the benchmarks")
}
