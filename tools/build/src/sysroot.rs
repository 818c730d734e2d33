//! Rust's standard library for a target that the toolchain lacks, built once from source.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cache::{Cache, Key};
use crate::toolchain::{SOURCE, Toolchain, cargo};
use crate::{conda, files};

/// Rust's name for the machine's bare metal.
pub const BARE_METAL: &str = "aarch64-unknown-none-softfloat";
/// Cargo's options for building its standard library.
pub const BARE_METAL_LIBRARY: &[&str] =
    &["-Zbuild-std=core,alloc", "-Zbuild-std-features=compiler-builtins-mem"];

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
const FLAGS: [&str; 2] = ["-Cembed-bitcode=yes", "-Zforce-unstable-if-unmarked"];

/// They let build scripts have flags of their own.
const HOST_OPTIONS: [&str; 2] = ["-Zhost-config", "-Ztarget-applies-to-host"];

/// The sysroot to use for a target, or none if the toolchain has that target. `options` are
/// Cargo's for building its standard library.
pub fn for_target(
    cache: &Cache,
    toolchain: &Toolchain,
    triple: &str,
    options: &[&str],
) -> Result<Option<PathBuf>> {
    let libraries = format!("lib/rustlib/{triple}/lib");
    if toolchain.folder.join(&libraries).exists() {
        return Ok(None);
    }
    let key = Key::default().with(&toolchain.commit).with(toolchain.folder.as_os_str().as_bytes());
    let key = key.with(MANIFEST).with_all(FLAGS).with_all(HOST_OPTIONS).with_all(options);
    let title = format!("building Rust's library for {triple}");
    let sysroot = cache.result(triple, &key, &title, |step, out| {
        let work = cache.work(triple);
        files::make_empty_folder(&work)?;
        let package = work.join("empty");
        files::write(&package.join("Cargo.toml"), MANIFEST)?;
        files::write(&package.join("empty.rs"), "#![no_std]\n")?;
        // Cargo hashes the library's path into its symbols, but only the part below the sysroot.
        // So the source goes in one, which must also serve the library's build scripts.
        let (around, host) = (work.join("sysroot"), format!("lib/rustlib/{}", toolchain.host));
        files::link(&source(cache, toolchain, triple)?.join(SOURCE), &around.join(SOURCE))?;
        files::link(&toolchain.folder.join(&host), &around.join(&host))?;
        let mut host_flags = toolchain.neutral_paths(&around)?;
        host_flags.push(format!("--remap-path-prefix={}=/empty", package.display()));
        host_flags.push(format!("--sysroot={}", around.display()));
        let flags = [&host_flags[..], &FLAGS.map(String::from)].concat();
        step.run(
            cargo()
                .args(["build", "--release", "--target", triple, "--target-dir=target"])
                .args(options)
                .args(HOST_OPTIONS)
                .arg(format!("--config=host.rustflags={}", json!(host_flags)))
                .current_dir(&package)
                .env("RUSTC", toolchain.folder.join("bin/rustc"))
                .env("RUSTC_BOOTSTRAP", "1")
                .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
                .env("CARGO_INCREMENTAL", "0")
                .env("CARGO_BUILD_BUILD_DIR", package.join("target"))
                .env("__CARGO_DEFAULT_LIB_METADATA", "sysroot")
                .env("__CARGO_TESTS_ONLY_SRC_ROOT", around.join(SOURCE).join("library")),
        )?;
        for path in files::list(&package.join(format!("target/{triple}/release/deps")), "")? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with("lib") && !name.starts_with("libempty-") {
                files::copy(&path, &out.join(&libraries).join(&*name))?;
            }
        }
        // The linker is among the toolchain's files for this computer.
        files::link(&toolchain.folder.join(&host), &out.join(&host))?;
        files::remove(&work)
    })?;
    Ok(Some(sysroot))
}

/// The folder that has the [`SOURCE`]: the toolchain's own, or else conda-forge's of that release.
fn source(cache: &Cache, toolchain: &Toolchain, triple: &str) -> Result<PathBuf> {
    if toolchain.folder.join(SOURCE).join("library").exists() {
        return Ok(toolchain.folder.clone());
    }
    ensure!(
        redoubt_setup::find_program("micromamba").is_some(),
        "this Rust toolchain has neither the target {triple} nor rust-src. \
         Add either, or install micromamba, which can fetch rust-src"
    );
    conda::get(cache, "rust-src", &toolchain.release)
}
