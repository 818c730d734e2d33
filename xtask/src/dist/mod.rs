//! `cargo xtask dist`: an archive that runs with no compiler, wherever it is unpacked.

mod licences;

use std::env::consts::ARCH;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::checkout::Checkout;
use crate::parts::{self, Part};
use crate::{export, files, system};

/// Makes the archive, and returns its path. `contact` is who answers the offer of source.
pub fn make(checkout: &Checkout, contact: Option<&str>) -> Result<PathBuf> {
    licences::check_sources()?;
    let name = format!("redoubt-{}-{ARCH}-linux", env!("CARGO_PKG_VERSION"));
    let folder = checkout.target.join("dist");
    let (root, archive) = (folder.join(&name), folder.join(format!("{name}.tar.gz")));
    let step = checkout.step("dist", "making the archive")?;
    files::make_empty_folder(&root)?;

    parts::build(checkout, &[Part::Redoubt])?;
    files::copy(&checkout.redoubt(), &root.join("lib/redoubt"))?;
    export::images(checkout, &root.join("lib/images"))?;
    let script = root.join("bin/redoubt");
    files::write(&script, with_packages(include_str!("redoubt.sh")))?;
    fs::set_permissions(&script, Permissions::from_mode(0o755))?;
    files::write(&root.join("README.md"), with_packages(include_str!("readme.md")))?;
    copy_source(checkout, &root.join("source"))?;
    licences::gather(checkout, &step, &root, contact)?;

    let draft = archive.with_added_extension("draft");
    let mut tar = Command::new("tar");
    tar.args(["--create", "--gzip", "--sort=name", "--mode=u+rw,go=rX"]);
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "--file"]).arg(&draft);
    step.run(tar.arg(&name).current_dir(&folder))?;
    files::rename(&draft, &archive)?;
    files::remove(&root)?;
    Ok(archive)
}

fn with_packages(template: &str) -> String {
    template.replace("@PACKAGES@", &system::names(&[system::RUN, system::LIBRARIES]).join(" "))
}

/// Of the files that git does not track, only those that a build reads: the rest may be private.
fn copy_source(checkout: &Checkout, to: &Path) -> Result<()> {
    let tracked = checkout.files(&["--cached"])?;
    let new = checkout.files(&["--others", "*.patch", "*.rs", "*Cargo.toml"])?;
    let copy = |name: &String| files::copy(&checkout.root.join(name), &to.join(name));
    tracked.iter().chain(&new).try_for_each(copy)
}
