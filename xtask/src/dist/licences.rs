//! The licences of all that an archive holds, and the offer of source that the GPL asks for.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::checkout::Checkout;
use crate::source::{Project, Source};
use crate::step::Step;
use crate::toolchain::Toolchain;
use crate::{busybox, files, linux, qemu, rust};

/// The notices of the C library that the host's and the guest's programs are linked with.
const GLIBC: &str = "/usr/share/doc/libc6-dev-arm64-cross";
/// The texts that Debian's copyright files refer to.
const COMMON: &str = "/usr/share/common-licenses";
/// How the names of a crate's notices start.
const NOTICES: &[&str] = &["LICEN", "UNLICEN", "COPYING", "COPYRIGHT", "NOTICE", "AUTHORS"];

/// Refuses sources that the offer could not name exactly.
pub fn check_sources() -> Result<()> {
    for project in [&qemu::PROJECT, &linux::PROJECT, &busybox::PROJECT] {
        if !matches!(Source::of(project)?, Source::Debian(_)) {
            let variable = project.variable;
            bail!("an archive offers Debian's sources, so make it on Debian, without {variable}");
        }
    }
    Ok(())
}

/// Fills `licences`, and writes `SOURCE-OFFER.md`, in the folder `root`.
pub fn gather(checkout: &Checkout, step: &Step, root: &Path, contact: Option<&str>) -> Result<()> {
    let to = root.join("licences");
    let fetched = |project: &Project| project.debian.fetch(&checkout.cache);
    let (qemu, linux) = (fetched(&qemu::PROJECT)?, fetched(&linux::PROJECT)?);
    let take = |folder: &Path, suffix, members: &[&str], name| {
        extract(step, &files::find(folder, suffix)?, members, &to.join(name))
    };
    take(&qemu, ".orig.tar.xz", &["*/COPYING", "*/COPYING.LIB", "*/LICENSE"], "qemu")?;
    take(&qemu, ".debian.tar.xz", &["debian/changelog", "debian/copyright"], "qemu")?;
    let terms =
        ["*/COPYING", "*/LICENSES/exceptions/Linux-syscall-note", "*/LICENSES/preferred/GPL-2.0"];
    take(&linux.join("usr/src"), ".tar.xz", &terms, "linux")?;

    let mut offer = include_str!("offer.md").to_owned();
    let notices = |package: PathBuf| files::find(&package.join("usr/share/doc"), "");
    for (name, folder, changelog) in [
        ("qemu", to.join("qemu"), "changelog"),
        ("linux", notices(linux)?, "changelog.Debian.gz"),
        ("busybox", notices(fetched(&busybox::PROJECT)?)?, "changelog.Debian.gz"),
        ("glibc", GLIBC.into(), "changelog.Debian.gz"),
    ] {
        files::copy(&folder.join("copyright"), &to.join(name).join("copyright"))?;
        let mut parse = Command::new("dpkg-parsechangelog");
        parse.args(["--show-field=Version", "--file"]).arg(folder.join(changelog));
        let package = format!("`{name}` {}", step.read(&mut parse)?.trim());
        offer = offer.replace(&format!("@{name}@"), &package);
    }
    let offer = offer.replace("@CONTACT@", contact.unwrap_or("whoever gave you this archive"));
    files::write(&root.join("SOURCE-OFFER.md"), offer)?;

    copy_notices(Path::new(COMMON), &[""], &to.join("common-licenses"))?;
    copy_notices(&checkout.root, NOTICES, &to.join("redoubt"))?;
    let rust = Toolchain::current()?.folder.join("share/doc/rust");
    files::copy(&rust.join("COPYRIGHT-library.html"), &to.join("rust/COPYRIGHT-library.html"))?;
    copy_notices(&rust.join("licenses"), &[""], &to.join("rust/licenses"))?;
    crates(checkout, step, &to)
}

/// Takes members out of a tarball's one folder, and reads no further than it must.
fn extract(step: &Step, tarball: &Path, members: &[&str], to: &Path) -> Result<()> {
    files::make_folder(to)?;
    let mut tar = Command::new("tar");
    tar.args(["--extract", "--occurrence", "--strip-components=1", "--file"]).arg(tarball);
    step.run(tar.args(["--wildcards", "--no-wildcards-match-slash"]).args(members).current_dir(to))
}

/// The notices of each crate that the workspace uses on this computer or on the machine.
fn crates(checkout: &Checkout, step: &Step, to: &Path) -> Result<()> {
    let mut cargo = rust::native(checkout, "metadata");
    cargo.args(["--locked", "--format-version=1"]);
    let host = Toolchain::current()?.host;
    for triple in [&host, rust::LINUX.triple, rust::BARE_METAL.triple] {
        cargo.args(["--filter-platform", triple]);
    }
    let metadata: Value = serde_json::from_str(&step.read(&mut cargo)?)?;
    let packages = metadata["packages"].as_array().context("Cargo listed no packages")?;

    let mut list = String::from(
        "# Rust crates\n\nSome of these only build or test Redoubt. Each one's own notices are in \
         `crates/`, and its source is on crates.io.\nWhere it has none, `common-licenses` or \
         `rust/licenses` has its licence.\n\n| Crate | Licence | Authors |\n|---|---|---|\n",
    );
    for package in packages.iter().filter(|package| !package["source"].is_null()) {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let name = format!("{}-{}", field("name"), field("version"));
        let authors = package["authors"].as_array().into_iter().flatten();
        let authors: Vec<&str> = authors.filter_map(Value::as_str).collect();
        list += &format!("| {name} | {} | {} |\n", field("license"), authors.join(", "));
        let folder = Path::new(field("manifest_path")).parent().context("a crate has no folder")?;
        copy_notices(folder, NOTICES, &to.join("crates").join(name))?;
    }
    files::write(&to.join("crates.md"), list)
}

/// Copies the entries of `from` whose names, in capitals, start with one of `starts`.
fn copy_notices(from: &Path, starts: &[&str], to: &Path) -> Result<()> {
    for path in files::list(from, "")? {
        let name = path.strip_prefix(from)?;
        let capitals = name.to_string_lossy().to_uppercase();
        match starts.iter().any(|start| capitals.starts_with(start)) {
            true if path.is_dir() => copy_notices(&path, &[""], &to.join(name))?,
            true => files::copy(&path, &to.join(name))?,
            false => {}
        }
    }
    Ok(())
}
