//! Puts the workspace's source into this crate, so that a program can build its images after the
//! checkout has gone.
//!
//! Every edit of the monitor would then recompile the launcher and all above it. So xtask's
//! `redoubt`, and debug builds in the checkout, carry nothing.

#[allow(dead_code)]
#[path = "src/packages.rs"]
mod packages;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// All that xtask builds from. Whatever else lies in a checkout may be private.
const CARRIED: &[&str] = &[
    ".cargo/config.toml",
    "Cargo.lock",
    "Cargo.toml",
    "abi",
    "guest",
    "guest-kernel-patches",
    "hal",
    "host",
    "host-kernel-patches",
    "monitor",
    "proof",
    "protocol",
    "qemu-patches",
    "rust-toolchain.toml",
    "tests",
    "tools",
    "xtask",
];

/// `.cargo/config.toml` sets this to the checkout.
const CHECKOUT: &str = "REDOUBT_CHECKOUT";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-env-changed={CHECKOUT}");
    if !variable("CARGO_FEATURE_CHECK_LIBRARIES").is_empty() {
        check_libraries();
    }
    let root = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?;
    let mut files = Vec::new();
    if carries_source(&root) {
        for name in CARRIED {
            println!("cargo::rerun-if-changed={}", root.join(name).display());
            list(&root, Path::new(name), &mut files)?;
        }
    }
    files.sort();

    // The hash only tells a user's own versions apart.
    let (mut hash, mut table) = (DefaultHasher::new(), String::new());
    for name in files {
        let path = root.join(&name);
        (&name, fs::read(&path)?).hash(&mut hash);
        table += &format!("({name:?}, include_bytes!({path:?})),\n");
    }
    println!("cargo::rustc-env=SOURCE_HASH={:016x}", hash.finish());
    fs::write(Path::new(&variable("OUT_DIR")).join("source.rs"), format!("&[{table}]"))
}

/// The crates that link these libraries do not say which packages have them. Cargo runs this script
/// before theirs, because more crates wait for it.
fn check_libraries() {
    let missing = packages::missing(&[packages::PROGRAM]);
    if !missing.is_empty() {
        println!("cargo::error=Redoubt needs some system packages. To get them:");
        println!("cargo::error=    {}", packages::how_to_install(&missing));
    }
}

fn carries_source(root: &Path) -> bool {
    let in_checkout = fs::canonicalize(variable(CHECKOUT)).is_ok_and(|found| found == root);
    let is_edited = in_checkout && variable("PROFILE") == "debug";
    // `cargo vendor` takes a crate out of its workspace.
    let has_workspace = root.join("qemu-patches").exists();
    has_workspace && !is_edited && variable("CARGO_FEATURE_WITHOUT_SOURCE").is_empty()
}

fn list(root: &Path, name: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    let path = root.join(name);
    if path.is_file() {
        files.push(name.to_owned());
    } else if path.is_dir() && !name.ends_with("target") {
        for entry in fs::read_dir(path)? {
            list(root, &name.join(entry?.file_name()), files)?;
        }
    }
    Ok(())
}

fn variable(name: &str) -> std::ffi::OsString {
    env::var_os(name).unwrap_or_default()
}
