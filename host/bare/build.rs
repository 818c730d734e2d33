//! Lists the tests, for the bare host and for the package that runs them under `cargo test`.
//!
//! Each top-level `pub fn` in `src/suite/MODULE.rs` becomes `MODULE { NAME: CPUS, }` in a call of
//! the macro `catalog!`, which each of the two packages defines for itself.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut bare = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    if env::var("CARGO_PKG_NAME")? == "redoubt-bare" {
        println!("cargo::rustc-link-arg-bins=-T{}", bare.join("image.ld").display());
        println!("cargo::rerun-if-changed=image.ld");
    } else {
        bare.push("../host/bare");
    }
    let suite = bare.join("src/suite");
    println!("cargo::rerun-if-changed={}", suite.display());

    let mut catalog = String::from("catalog! {\n");
    for line in fs::read_to_string(suite.join("mod.rs"))?.lines() {
        let Some(module) = line.strip_prefix("mod ").and_then(|rest| rest.strip_suffix(';')) else {
            continue;
        };
        writeln!(catalog, "{module} {{")?;
        let source = fs::read_to_string(suite.join(module).with_extension("rs"))?;
        for function in source.split("\npub fn ").skip(1) {
            let (name, cpus) = signature(function).ok_or(format!("a bad test in {module}"))?;
            writeln!(catalog, "    {name}: {cpus},")?;
        }
        writeln!(catalog, "}}")?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("catalog.rs"), catalog + "}\n")?)
}

/// The name and the number of CPUs in `name()` or `name(cpus: Cpus<N>)`.
fn signature(function: &str) -> Option<(&str, u32)> {
    let (name, rest) = function.split_once('(')?;
    let cpus = match rest.split_once(')')?.0.split_once("Cpus<") {
        Some((_, count)) => count.split_once('>')?.0.parse().ok()?,
        None => 1,
    };
    Some((name, cpus))
}
