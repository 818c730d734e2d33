//! The PALs that come with Redoubt, and the SDK that `redoubt pal new` copies.

use std::path::Path;

use anyhow::{Context, Result};

use crate::checkout::Checkout;
use crate::{files, rust};

/// The SDK, and the workspace's crates that it needs.
const SDK: [&str; 3] = ["abi", "guest/pal", "protocol/pal"];

/// Fills `pals` in the folder of images. The tests' probe goes in the target folder.
pub fn build(checkout: &Checkout) -> Result<()> {
    let step = checkout.step("pals", "building the PALs")?;
    let built = rust::PALS.build(checkout, &step, rust::PALS.packages)?;
    let place = |program: &Path, to: &Path| {
        let name = program.file_stem().context("a PAL has no name")?;
        files::write(&to.join(name).with_extension("pal"), files::read(&built.join(name))?)
    };
    for source in files::list(&checkout.root.join("guest/pals/src/bin"), "")? {
        place(&source, &checkout.images().join("pals"))?;
    }
    place(Path::new("probe"), &checkout.target)
}

/// Fills `pal-sdk` in the folder of images, as a workspace of its own.
pub fn copy_sdk(checkout: &Checkout) -> Result<()> {
    let _turn = checkout.step("pal-sdk", "copying the SDK")?;
    let sdk = checkout.images().join("pal-sdk");
    for path in SDK.into_iter().chain(["Cargo.lock"]) {
        files::mirror(&checkout.root.join(path), &sdk.join(path), files::read)?;
    }
    let manifest = files::read_text(&checkout.root.join("Cargo.toml"))?;
    let shared = manifest.find("[workspace.package]").zip(manifest.find("[profile."));
    let (start, end) = shared.context("Cargo.toml has an unexpected form")?;
    let head = format!("[workspace]\nresolver = \"3\"\nmembers = {SDK:?}\n\n");
    files::write(&sdk.join("Cargo.toml"), head + &manifest[start..end])
}
