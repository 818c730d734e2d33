//! C for guests: the headers of their drivers, and the benchmark that needs them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::checkout::Checkout;
use crate::step::Step;
use crate::{files, linux, patches};

pub fn build_headers(checkout: &Checkout) -> Result<()> {
    let step = checkout.step("guest-headers", "taking the guest's headers from its patches")?;
    files::link(&extract(checkout, &step, "guest-headers")?, &checkout.images().join("include"))
}

pub fn build_grant_bench(checkout: &Checkout) -> Result<()> {
    let step = checkout.step("grant-bench", "building grant-bench")?;
    let headers = extract(checkout, &step, "grant-bench")?;
    files::make_folder(&checkout.images())?;
    let mut gcc = Command::new("aarch64-linux-gnu-gcc");
    gcc.args(["-O2", "-static", "-Wall", "-Wextra", "-Werror", "-I"]).arg(headers);
    gcc.arg(checkout.root.join("tests/grant-bench/main.c"));
    step.run(gcc.arg("-o").arg(checkout.images().join("grant-bench")))
}

/// Returns a folder of headers. Parts are built side by side, so each `part` gets its own.
fn extract(checkout: &Checkout, step: &Step, part: &str) -> Result<PathBuf> {
    let folder = checkout.target.join(part);
    files::make_empty_folder(&folder)?;
    let series = patches::series(&checkout.root, &[linux::GUEST_PATCHES])?;
    let mut git = Command::new("git");
    git.current_dir(&folder).args(["--git-dir=none", "apply", "--include=include/uapi/*"]);
    step.run(git.args(series.iter().map(|patch| &patch.path)))?;
    Ok(folder.join("include/uapi"))
}
