//! Lists the tests, for the bare host and for the package that runs them under `cargo test`.
//!
//! The `pub fn`s of `src/suite/MODULE.rs`, and of a `pub mod slow` at its end, become
//! `MODULE { NAME: CPUS, } slow { NAME: CPUS, }` in a call of the macro `catalog!`, which each of
//! the two packages defines for itself.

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
        let source = fs::read_to_string(suite.join(module).with_extension("rs"))?;
        let (quick, slow) = source.split_once("\npub mod slow {").unwrap_or((&source, ""));
        for (group, text, start) in [(module, quick, "\npub fn "), ("slow", slow, "\n    pub fn ")]
        {
            writeln!(catalog, "{group} {{")?;
            for function in text.split(start).skip(1) {
                let (name, cpus) = signature(function).ok_or(format!("a bad test in {module}"))?;
                writeln!(catalog, "    {name}: {cpus},")?;
            }
            writeln!(catalog, "}}")?;
        }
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
