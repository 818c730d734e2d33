//! `redoubt pal new` and `build`.
//!
//! A project has its own copy of the SDK. So an upgrade of Redoubt leaves its PAL's identity alone,
//! and with it all that the PAL has sealed.

use std::{
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use redoubt_build::{
    cache::Cache,
    sysroot::{self, BARE_METAL, BARE_METAL_LIBRARY},
    toolchain::{Toolchain, cargo},
};
use redoubt_launcher::{Images, Pal};
use redoubt_setup::{cache, files};
use serde_json::Value;

use crate::stdio;

const MANIFEST: &str = include_str!("project.toml");
const MAIN: &str = include_str!("../../../../guest/pals/src/bin/hello.rs");

/// The SDK's linker script, and hashes without SIMD, which this target does not have.
const FLAGS: [&str; 2] = ["-Clink-arg=-Tpal.ld", "--cfg=sha2_backend=\"soft\""];

pub fn new(folder: &Path) -> Result<u8> {
    ensure!(files::list(folder, "")?.is_empty(), "{} is not empty", folder.display());
    let name = name(folder)?;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    ensure!(
        name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(is_allowed),
        "`{name}` cannot name a crate: start with a letter, and use letters, digits, - and _"
    );
    let sdk = Images::get()?.pal_sdk();
    // The versions that Redoubt was tested with.
    files::write(&folder.join("Cargo.lock"), files::read(&sdk.join("Cargo.lock"))?)?;
    files::mirror(&sdk, &folder.join("sdk"), files::read)?;
    files::remove(&folder.join("sdk/Cargo.lock"))?;
    files::write(&folder.join("Cargo.toml"), MANIFEST.replace("NAME", &name))?;
    files::write(&folder.join("src/main.rs"), MAIN)?;
    files::write(&folder.join(".gitignore"), "/target\n")?;
    let folder = folder.display();
    stdio::note(format_args!(
        "edit {folder}/src/main.rs, and then:\n  \
         redoubt pal build {folder}\n  redoubt pal run {folder} -- world"
    ))?;
    Ok(0)
}

pub fn build(folder: &Path) -> Result<u8> {
    ensure!(is_project(folder), "{} is no PAL's project: see `redoubt pal new`", folder.display());
    let toolchain = Toolchain::current().context("a PAL is built with Rust")?;
    let cache = cache::of_user()?;
    let _building = cache::hold_for_building(&cache)?;
    let sysroot =
        sysroot::for_target(&Cache::new(&cache), &toolchain, BARE_METAL, BARE_METAL_LIBRARY)?;

    // The flags name the folders that crates are fetched to.
    run(&mut cargo_in(folder, "fetch"))?;
    let mut flags = toolchain.neutral_paths(&toolchain.folder)?;
    flags.extend(sysroot.map(|path| format!("--sysroot={}", path.display())));
    flags.extend(FLAGS.map(String::from));
    let mut build = cargo_in(folder, "build");
    build.args(["--release", "--message-format=json-render-diagnostics"]);
    // The user's own flags are meant for this computer, and would change the identity.
    build.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env("CARGO_INCREMENTAL", "0");
    let messages = run(&mut build)?;

    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let programs = messages.filter_map(|message| message["executable"].as_str().map(PathBuf::from));
    let [program] = &programs.collect::<Vec<_>>()[..] else {
        bail!("a PAL's project must have exactly one program")
    };
    let identity = Pal::open(program).context("it needs `redoubt_pal::pal!(main);`")?.identity();
    let product = product(folder)?;
    files::write(&product, files::read(program)?)?;
    stdio::note(format_args!("its identity is {}", hex::encode(identity)))?;
    stdio::print(product.display()).map(|()| 0)
}

pub fn is_project(folder: &Path) -> bool {
    let manifest = files::read_text(&folder.join("Cargo.toml"));
    manifest.is_ok_and(|text| text.contains("redoubt-pal"))
}

/// Where [`build`] leaves the PAL.
pub fn product(folder: &Path) -> Result<PathBuf> {
    Ok(folder.join(format!("{}.pal", name(folder)?)))
}

fn name(folder: &Path) -> Result<String> {
    let path = folder.canonicalize().or_else(|_| path::absolute(folder))?;
    Ok(path.file_name().context("the folder has no name")?.display().to_string())
}

fn cargo_in(folder: &Path, verb: &str) -> Command {
    let mut command = cargo();
    command.args([verb, "--target", BARE_METAL, "--manifest-path"]).arg(folder.join("Cargo.toml"));
    command
}

/// Returns its stdout. Cargo itself tells the user what is wrong.
fn run(cargo: &mut Command) -> Result<String> {
    let output = cargo.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    ensure!(output.status.success(), "the build failed");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
