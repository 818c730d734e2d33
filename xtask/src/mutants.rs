//! `cargo xtask mutants`: `cargo-mutants` changes `monitor/core` in one small way at a time, and a
//! test has to notice.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cache::Key;
use crate::checkout::Checkout;
use crate::parts::{self, Part};
use crate::{files, rust, system, tether};

const VERSION: &str = "27.1.0";
const SOURCE: &str = "monitor/core/src";
/// The mutants that change no behaviour, under the reason why: how many, and their name.
const EQUIVALENT: &str = "monitor/core/equivalent-mutants.txt";
const TARGET_PERCENT: usize = 95;
// Exit statuses of `cargo-mutants`.
const MISSED: i32 = 2;
const HUNG: i32 = 3;

/// The options of each round, which gets only the survivors of the one before. Only the second
/// uses `inspect.rs`. Races between real threads are left out: they catch a mutant only by luck.
const ROUNDS: [&str; 2] = [
    "--timeout=20 --exclude=inspect.rs --features=trace --cargo-arg=--test=fake_machine -- -- --skip=racing",
    "--timeout=90 --iterate --test-package=redoubt-tie -- -- slow::",
];

/// Tells whether the tests catch enough, and miss only equivalent mutants. `sources` are files of
/// [`SOURCE`]; none means all.
pub fn run(checkout: &Checkout, sources: &[&str]) -> Result<bool> {
    for name in sources {
        let is_source = checkout.root.join(SOURCE).join(name).is_file();
        ensure!(is_source, "{SOURCE} has no file `{name}`. Usage: cargo xtask mutants [FILE...]");
    }
    system::require(&checkout.cache, &[system::PROGRAM, system::RUN])?;
    parts::build(checkout, &[Part::Model])?;
    let (program, mut caught, mut missed) = (install(checkout)?, 0, String::new());
    let list = |name| checkout.target.join("mutants.out").join(name);
    for options in ROUNDS {
        let mut command = Command::new(&program);
        command.args(["mutants", "--package=redoubt-core", &crate::jobs()?, "--output"]);
        command.arg(&checkout.target).envs(checkout.variables()).current_dir(&checkout.root);
        command.args(sources.iter().map(|name| format!("--file={SOURCE}/{name}")));
        command.args(options.split(' ')).args(["-Zunstable-options", "--fail-fast"]);
        // Each of its copies of the checkout needs a target folder of its own.
        command.env_remove("CARGO_TARGET_DIR");
        // `--fail-fast` is unstable, and a backtrace takes longer than most tests.
        command.env("RUSTC_BOOTSTRAP", "1").env("RUST_BACKTRACE", "0");
        let status = tether::run(&mut command)?;
        ensure!(matches!(status.code(), Some(0 | MISSED | HUNG)), "cargo-mutants: {status}");

        // A test that hangs has noticed, so the next round need not.
        let noticed =
            files::read_text(&list("caught.txt"))? + &files::read_text(&list("timeout.txt"))?;
        files::write(&list("caught.txt"), &noticed)?;
        (caught, missed) =
            (caught + noticed.lines().count(), files::read_text(&list("missed.txt"))?);
        if missed.is_empty() {
            break;
        }
    }
    let equivalent = files::read_text(&checkout.root.join(EQUIVALENT))?;
    let (report, has_passed) = judge(caught, &missed, &equivalent);
    print!("{report}");
    Ok(has_passed)
}

fn install(checkout: &Checkout) -> Result<PathBuf> {
    let (key, title) = (Key::default().with(VERSION), "building cargo-mutants");
    let folder = checkout.cache.result("cargo-mutants", &key, title, |step, out| {
        let mut cargo = rust::native(checkout, "install");
        cargo.args(["--locked", "--debug", "--version", VERSION, "cargo-mutants", "--root"]);
        step.run(cargo.arg(out).env_remove("CARGO_TARGET_DIR"))
    })?;
    Ok(folder.join("bin/cargo-mutants"))
}

/// A mutant's name without its line and column, which any edit would change.
fn lasting_name(name: &str) -> String {
    let (place, change) = name.split_once(": ").unwrap_or_default();
    let file = place.split(':').next().unwrap_or_default();
    format!("{}: {change}", file.trim_start_matches(SOURCE).trim_start_matches('/'))
}

fn judge(caught: usize, missed: &str, equivalent: &str) -> (String, bool) {
    // One function can have mutants of the same name that do matter, so a line excuses only so many.
    let rows = equivalent.lines().filter_map(|line| line.split_once(' '));
    let mut excuses: BTreeMap<&str, usize> =
        rows.filter_map(|(count, name)| Some((name, count.parse().ok()?))).collect();
    let mut is_excused = |name| {
        let left = excuses.get_mut(&*lasting_name(name)).filter(|left| **left > 0);
        left.map(|left| *left -= 1).is_some()
    };
    let missed = Vec::from_iter(missed.lines());
    let gaps: Vec<_> = missed.iter().filter(|name| !is_excused(name)).collect();
    let viable = caught + missed.len();
    let report = format!(
        "{}The tests caught {caught} of {viable} viable mutants: {:.1}%. {} of the others are equivalent.\n",
        gaps.iter().map(|name| format!("Missed: {name}\n")).collect::<String>(),
        100.0 * caught as f64 / viable.max(1) as f64,
        missed.len() - gaps.len(),
    );
    (report, gaps.is_empty() && 100 * caught >= TARGET_PERCENT * viable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn enough_must_be_caught_and_each_survivor_known_to_be_equivalent() {
        let missed = "monitor/core/src/run/gic.rs:8:26: replace | with ^\n";
        let known = "# The bits are apart.\n1 run/gic.rs: replace | with ^\n";
        let (report, has_passed) = judge(19, missed, known);
        assert!(has_passed && report.contains("19 of 20 viable mutants: 95.0%. 1 of"), "{report}");
        assert!(!judge(18, missed, known).1);
        assert!(!judge(99, &missed.repeat(2), known).1);
        let (report, has_passed) = judge(99, missed, "1 run/debug.rs: replace | with ^");
        assert!(!has_passed && report.starts_with(&format!("Missed: {missed}")), "{report}");
    }
}
