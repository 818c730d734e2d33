//! The monitor without some of its extensions, which are the features of `monitor/core`.

use std::env;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::checkout::Checkout;
use crate::sizes::{self, row};
use crate::step::Step;
use crate::{parts, spelling};

pub const ALL: [&str; 8] =
    ["ranges", "sealing", "esm", "movable", "disks", "pal", "engine", "programs"];

/// Names the extensions of the monitor that xtask builds, with commas between. Unset, it has all.
const VARIABLE: &str = "REDOUBT_EXTENSIONS";

/// The ROM, EL3 and the standard RMM must have fewer lines of our own.
const LINE_LIMIT: u64 = 10_000;

/// Cargo's options for a monitor with only these extensions, and those that they need.
pub fn options(names: &[&str]) -> Vec<String> {
    let features = names.iter().map(|name| format!("--features=redoubt-core/{name}"));
    ["--no-default-features".to_owned()].into_iter().chain(features).collect()
}

/// Cargo's options for the user's choice.
pub fn chosen() -> Result<Vec<String>> {
    env::var_os(VARIABLE)
        .map_or(Ok(Vec::new()), |list| Ok(options(&parse(&list.to_string_lossy())?)))
}

fn parse(list: &str) -> Result<Vec<&str>> {
    let names: Vec<_> = list.split([',', ' ']).filter(|name| !name.is_empty()).collect();
    for name in &names {
        ensure!(
            ALL.contains(name),
            "{VARIABLE} names `{name}`, which is no extension{}\nThe extensions are: {}",
            spelling::suggestion(name, ALL),
            ALL.join(", ")
        );
    }
    Ok(names)
}

fn build(checkout: &Checkout, step: &Step, names: &[&str]) -> Result<PathBuf> {
    parts::build_variant(checkout, step, "extensions", &options(names))
}

fn step(checkout: &Checkout) -> Result<Step> {
    checkout.step("extensions", "building the monitor without extensions")
}

/// Fills `standard` in the folder of images: the same images, but for a flash with no extension.
pub fn build_standard(checkout: &Checkout) -> Result<()> {
    let step = step(checkout)?;
    let built = build(checkout, &step, &[])?;
    let [lines, _] = sizes::totals(checkout, &step, &built)?;
    ensure!(
        lines < LINE_LIMIT,
        "the standard monitor has {lines} lines, and {LINE_LIMIT} is too many"
    );
    parts::place_machine(checkout, &step, &built, "standard")
}

/// `cargo xtask build --extensions`.
pub fn report(checkout: &Checkout) -> Result<()> {
    let step = step(checkout)?;
    let totals = |names: &[&str]| sizes::totals(checkout, &step, &build(checkout, &step, names)?);
    let standard = totals(&[])?;
    let mut table = row("Monitor", ["Our lines", "Code"]) + &row("Standard", standard);
    for name in ALL {
        let with_it = totals(&[name])?;
        let added = [0, 1]
            .map(|at| format!("{:+}", with_it[at].cast_signed() - standard[at].cast_signed()));
        table += &row(name, added);
    }
    print!("{table}{}", row("All", totals(&ALL)?));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files;

    #[test]
    fn the_list_is_that_of_the_monitors_features() {
        let manifest = Checkout::open().unwrap().root.join("monitor/core/Cargo.toml");
        let mut sorted = ALL;
        sorted.sort_unstable();
        assert!(files::read_text(&manifest).unwrap().contains(&format!("\nall = {sorted:?}\n")));
    }

    #[test]
    fn a_choice_may_be_empty_and_a_misspelt_one_is_refused() {
        assert_eq!([parse("").unwrap(), parse("pal, esm").unwrap()], [vec![], vec!["pal", "esm"]]);
        let error = parse("pal,moveable").unwrap_err().to_string();
        assert!(error.contains("`moveable`") && error.contains("`movable`"), "{error}");
    }
}
