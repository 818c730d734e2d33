//! Rust's standard library for a target that the toolchain lacks, built once from source.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cache::{Cache, Key};
use crate::{conda, files, rust, system};

const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// A crate with nothing in it, whose build leaves the standard library behind.
const MANIFEST: &str = r#"
[package]
name = "empty"
edition = "2024"
[lib]
path = "empty.rs"
[profile.release]
panic = "abort"
[workspace]
"#;

/// As in the official libraries: link-time optimization works, and their dependencies are hidden.
const FLAGS: &str = "-Cembed-bitcode=yes -Zforce-unstable-if-unmarked";

/// The sysroot to use for a target, or none if the toolchain has that target. `options` are
/// Cargo's for building its standard library.
pub fn for_target(cache: &Cache, triple: &str, options: &[&str]) -> Result<Option<PathBuf>> {
    let toolchain = PathBuf::from(ask_rustc("--print=sysroot")?);
    let libraries = format!("lib/rustlib/{triple}/lib");
    if toolchain.join(&libraries).exists() {
        return Ok(None);
    }
    let version = ask_rustc("--version")?;
    let key = Key::default().with(&version).with(toolchain.as_os_str().as_bytes());
    let key = key.with(MANIFEST).with(FLAGS).with_all(options);
    let title = format!("building Rust's library for {triple}");
    let sysroot = cache.result(triple, &key, &title, |step, out| {
        let work = cache.work(triple);
        files::make_empty_folder(&work)?;
        files::write(&work.join("Cargo.toml"), MANIFEST)?;
        files::write(&work.join("empty.rs"), "#![no_std]\n")?;
        step.run(
            rust::cargo()
                .args(["build", "--release", "--target", triple, "--target-dir=target"])
                .args(options)
                .current_dir(&work)
                .env("RUSTC", toolchain.join("bin/rustc"))
                .env("RUSTC_BOOTSTRAP", "1")
                .env("RUSTFLAGS", FLAGS)
                .env_remove("CARGO_ENCODED_RUSTFLAGS")
                .env("__CARGO_DEFAULT_LIB_METADATA", "sysroot")
                .env("__CARGO_TESTS_ONLY_SRC_ROOT", source(cache, &toolchain, &version)?),
        )?;
        for path in files::list(&work.join(format!("target/{triple}/release/deps")), "")? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with("lib") && !name.starts_with("libempty-") {
                files::copy(&path, &out.join(&libraries).join(&*name))?;
            }
        }
        // The linker is among the toolchain's files for this computer.
        let host = format!("lib/rustlib/{}", ask_rustc("--print=host-tuple")?);
        files::link(&toolchain.join(&host), &out.join(&host))?;
        files::remove(&work)
    })?;
    Ok(Some(sysroot))
}

/// The standard library's source: the toolchain's own, or else conda-forge's of that version.
fn source(cache: &Cache, toolchain: &Path, version: &str) -> Result<PathBuf> {
    if toolchain.join(LIBRARY).exists() {
        return Ok(toolchain.join(LIBRARY));
    }
    ensure!(
        system::is_on_path("micromamba"),
        "this Rust toolchain has neither the targets in rust-toolchain.toml nor rust-src. \
         Add either, or install micromamba, which can fetch rust-src"
    );
    let number = version.split(' ').nth(1).context("rustc gave no version")?;
    Ok(conda::get(cache, "rust-src", number)?.join(LIBRARY))
}

/// What the compiler prints for one option.
pub fn ask_rustc(question: &str) -> Result<String> {
    let rustc = std::env::var_os("RUSTC").unwrap_or("rustc".into());
    let output = Command::new(rustc).arg(question).output().context("cannot run rustc")?;
    ensure!(output.status.success(), "rustc failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim_end().to_owned())
}
