//! What the Rust toolchain says about itself, and the flags that keep its folders out of programs.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use redoubt_setup::path_from_env;

use crate::files;

/// Where the standard library's source is, in a toolchain or in what is laid out like one.
pub const SOURCE: &str = "lib/rustlib/src/rust";

/// The toolchain that builds the checkout.
pub struct Toolchain {
    /// Its folder.
    pub folder: PathBuf,
    /// Such as `1.95.0`.
    pub release: String,
    /// That of the compiler's source.
    pub commit: String,
    /// Rust's name for this computer.
    pub host: String,
}

impl Toolchain {
    /// Asks rustc.
    pub fn current() -> Result<Self> {
        let version = ask_rustc("-vV")?;
        let field = |name: &str| {
            let value =
                version.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
            value.map(str::to_owned).with_context(|| format!("rustc gave no {name}"))
        };
        Ok(Self {
            folder: ask_rustc("--print=sysroot")?.into(),
            release: field("release")?,
            commit: field("commit-hash")?,
            host: field("host")?,
        })
    }

    /// Panics name their source files, and a measurement covers those names. So these flags give
    /// the same ones on every computer to the crates, and to the standard library in `library`.
    ///
    /// The checkout needs none: Cargo names its files from its root.
    pub fn neutral_paths(&self, library: &Path) -> Result<Vec<String>> {
        // There is a folder for each registry or mirror, once a crate has been fetched from it.
        let registries = files::list(&cargo_home()?.join("registry/src"), "")?;
        let flag = |from: &Path, to: &str| format!("--remap-path-prefix={}={to}", from.display());
        let mut flags: Vec<_> = registries.iter().map(|folder| flag(folder, "/crates")).collect();
        flags.push(flag(&library.join(SOURCE), &format!("/rustc/{}", self.commit)));
        Ok(flags)
    }
}

/// The Cargo that started this program, or else the one in `PATH`.
pub fn cargo() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// Where Cargo keeps the crates that it has fetched.
pub fn cargo_home() -> Result<PathBuf> {
    let usual = std::env::home_dir().map(|home| home.join(".cargo"));
    path_from_env("CARGO_HOME")?.or(usual).context("there is no home folder: set CARGO_HOME")
}

fn ask_rustc(question: &str) -> Result<String> {
    let rustc = std::env::var_os("RUSTC").unwrap_or("rustc".into());
    let output = Command::new(rustc).arg(question).output().context("cannot run rustc")?;
    ensure!(output.status.success(), "rustc failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim_end().to_owned())
}
