//! `cargo xtask fuzz`: libFuzzer on the targets of `tests/fuzz`, one for each core at a time.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::checkout::Checkout;
use crate::{files, rust, spelling, system, tether};

const TARGETS: [&str; 9] = [
    "calls",
    "manifests",
    "operands",
    "tpm-replies",
    "tokens",
    "suspended-realms",
    "migration-streams",
    "pals",
    "programs",
];

/// What `cargo fuzz` passes for coverage. Without a sanitizer, stable Rust takes it.
const FLAGS: [&str; 5] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=4",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
];

/// Which targets to run, and for how many seconds each.
pub struct Selection<'a> {
    targets: Vec<&'a str>,
    seconds: u32,
}

impl<'a> Selection<'a> {
    /// Reads `[--seconds N] [TARGET...]`.
    pub fn parse(mut arguments: &[&'a str]) -> Result<Self> {
        let mut this = Self { targets: Vec::new(), seconds: 600 };
        while let Some(&argument) = arguments.split_off_first() {
            if argument == "--seconds" {
                let seconds = arguments.split_off_first().and_then(|text| text.parse().ok());
                this.seconds =
                    seconds.filter(|&it| it > 0).context("--seconds takes a number above 0")?;
            } else if !TARGETS.contains(&argument) {
                let guess = spelling::suggestion(argument, TARGETS);
                bail!(
                    "there is no target `{argument}`{guess}\nThe targets are: {}",
                    TARGETS.join(", ")
                );
            } else if !this.targets.contains(&argument) {
                this.targets.push(argument);
            }
        }
        if this.targets.is_empty() {
            this.targets = TARGETS.into();
        }
        Ok(this)
    }
}

/// Tells whether nothing was found.
pub fn run(checkout: &Checkout, Selection { targets, seconds }: Selection) -> Result<bool> {
    system::require(&checkout.cache, &[system::PROGRAM, system::RUN, system::FUZZ])?;
    let (program, waiting) = (build(checkout)?, Mutex::new(targets.into_iter()));
    let work = || {
        let next = || waiting.lock().ok()?.next();
        std::iter::from_fn(next).try_fold(true, |all, name| {
            anyhow::Ok(
                fuzz(&program, name, &checkout.target.join("fuzzing").join(name), seconds)? && all,
            )
        })
    };
    thread::scope(|scope| {
        let cores: Vec<_> =
            (0..thread::available_parallelism()?.get()).map(|_| scope.spawn(work)).collect();
        cores.into_iter().try_fold(true, |all, core| {
            Ok(core.join().map_err(|_| anyhow!("a run panicked"))?? && all)
        })
    })
}

fn build(checkout: &Checkout) -> Result<PathBuf> {
    let step = checkout.step("fuzz", "building the fuzzer")?;
    // With a target named, build scripts and macros are compiled without the flags.
    let triple =
        step.read(Command::new("rustc").args(["--print", "host-tuple"]))?.trim().to_owned();
    let mut cargo = rust::native(checkout, "build");
    cargo.args(["--profile=fuzz", "--package=redoubt-fuzz", "--target", &triple]);
    cargo.arg("--features=libfuzzer-sys/link_libfuzzer");
    step.run(cargo.env("CARGO_ENCODED_RUSTFLAGS", FLAGS.join("\x1f")))?;
    Ok(checkout.target.join(triple).join("fuzz/redoubt-fuzz"))
}

/// `folder` keeps the corpus for the next run, and any input that failed.
fn fuzz(program: &Path, name: &str, folder: &Path, seconds: u32) -> Result<bool> {
    files::make_folder(&folder.join("corpus"))?;
    let (log, mut command) = (folder.join("log"), Command::new(program));
    eprintln!("xtask: fuzzing {name} for {seconds} s");
    command.env("REDOUBT_FUZZ", name).current_dir(folder).stderr(File::create(&log)?);
    command.args(["corpus", "-timeout=10", &format!("-max_total_time={seconds}")]);
    let (has_passed, text) = (tether::run(&mut command)?.success(), files::read(&log)?);
    let text = String::from_utf8_lossy(&text);
    match text.lines().find_map(|line| line.split_once("\tDONE ")).filter(|_| has_passed) {
        Some((runs, state)) => {
            println!("{name:20}{:>10} runs  {}", runs.trim_start_matches('#'), state.trim())
        }
        None => {
            ensure!(!has_passed, "libFuzzer did not finish: see {}", log.display());
            println!("{name:20}FAILED. The input and the log are in {}", folder.display());
        }
    }
    Ok(has_passed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_targets_are_those_of_the_fuzzer() {
        let source =
            files::read_text(&Checkout::open().unwrap().root.join("tests/fuzz/src/lib.rs"));
        let source = source.unwrap();
        let rows = source.lines().filter(|line| line.starts_with("    of_"));
        assert_eq!(Vec::from_iter(rows.filter_map(|row| row.split('"').nth(1))), TARGETS);
    }

    #[test]
    fn a_selection_takes_targets_and_seconds_and_refuses_the_rest() {
        let Selection { targets, seconds } =
            Selection::parse(&["pals", "--seconds", "5", "pals"]).unwrap();
        assert_eq!((targets, seconds), (vec!["pals"], 5));
        assert_eq!(Selection::parse(&[]).unwrap().targets, TARGETS);
        for wrong in [&["--seconds"][..], &["--seconds", "0"], &["token"]] {
            assert!(Selection::parse(wrong).is_err(), "{wrong:?}");
        }
    }
}
