//! A firmware update for the tests: the monitor, built from a copy of its source with a changed `hal`.

use std::path::Path;

use anyhow::{Context, Result};

use crate::checkout::Checkout;
use crate::{files, parts, rust};

/// Every stage links `hal`, so this changes them all.
const CHANGE: &str = "\n#[used]\nstatic UPDATED: [u8; 24] = *b\"this hal has been edited\";\n";
const CHANGED_FILE: &str = "hal/src/lib.rs";

/// Fills `updated` in the folder of images: the same images, but for the flash.
pub fn build(checkout: &Checkout) -> Result<()> {
    let step = checkout.step("updated-monitor", "building an updated monitor")?;
    let target = checkout.target.join("updated");
    let copy = Checkout { root: target.join("source"), target, ..checkout.clone() };
    for path in ["Cargo.lock", "abi", "hal", "monitor"] {
        files::mirror(&checkout.root.join(path), &copy.root.join(path), read_changed)?;
    }
    let manifest = files::read_text(&checkout.root.join("Cargo.toml"))?;
    let manifest = monitor_only(&manifest).context("Cargo.toml has an unexpected form")?;
    files::write(&copy.root.join("Cargo.toml"), manifest)?;

    // The checkout's own build folder has the dependencies' objects already.
    let mut cargo = parts::stages_builder(&copy, checkout, &step)?;
    step.run(cargo.env("CARGO_BUILD_BUILD_DIR", &checkout.target))?;
    parts::place_machine(checkout, &step, &rust::monitor(checkout).output(&copy), "updated")
}

/// The manifest of the copy. Another version keeps its objects apart from those of the original.
fn monitor_only(manifest: &str) -> Option<String> {
    let (_, rest) = manifest.split_once("[workspace.package]\nversion = ")?;
    let (_, rest) = rest.split_once('\n')?;
    Some(format!(
        "[workspace]\nresolver = \"3\"\nmembers = [\"monitor/*\"]\n\
         [workspace.package]\nversion = \"0.0.0-updated\"\n{rest}"
    ))
}

fn read_changed(path: &Path) -> Result<Vec<u8>> {
    let change = if path.ends_with(CHANGED_FILE) { CHANGE } else { "" };
    Ok([&files::read(path)?, change.as_bytes()].concat())
}
