//! `cargo xtask`: builds what is stale, then tests, lints, measures or runs Redoubt.

mod bench;
mod busybox;
mod checkout;
mod cost_model;
mod dist;
mod export;
mod extensions;
mod fuzz;
mod guest_c;
mod lint;
mod linux;
mod mutants;
mod pals;
mod parts;
mod patches;
mod prove;
mod qemu;
mod reference;
#[cfg(test)]
mod reproducible;
mod rootfs;
mod runtime;
mod rust;
mod sizes;
mod source;
mod system;
mod test;
mod traced;
mod tree;
mod update;
mod workloads;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow, bail};
use redoubt_build::{cache, conda, step, sysroot, toolchain};
use redoubt_setup::{IMAGES_VARIABLE, files, spelling, tether};

use checkout::Checkout;
use parts::Part;

/// Redoubt's own failure, as opposed to that of a user's command or of a test.
const SET_UP_FAILED: u8 = 125;

const VERBS: [&str; 8] = ["build", "test", "lint", "prove", "fuzz", "mutants", "bench", "dist"];

const USAGE: &str = "\
Usage: cargo xtask VERB [ARGUMENTS]

  build [PART...]       build these parts, or all that `run` needs
  build --sizes         report the monitor's code size, stack depth and lines of code
  build --extensions    report what each of its extensions adds
  build --into DIR      put all images that a user can need in a folder of their own
  test [--all] [NAME]   run the quick tests, all tests, or those whose name holds NAME
  lint                  check the format of all code, and run its linters
  prove [--seed N]      check the proofs, and compare the monitor with their model
  fuzz [TARGET...]      fuzz the calls and the parsers, each for 600 or --seconds N
  mutants [FILE...]     change monitor/core in small ways, and report what its tests miss
  bench [GROUP...]      measure Redoubt against its targets; see `bench --help`
  dist [--contact WHO]  make an archive that runs with no compiler; WHO answers its offer of source

Any other verb builds what is stale, and then is `redoubt VERB`.
";

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    match dispatch(&arguments) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::from(SET_UP_FAILED)
        }
    }
}

/// Does what the arguments ask for, and tells whether all tests or checks passed.
fn dispatch(arguments: &[OsString]) -> Result<bool> {
    let checkout = Checkout::open()?;
    let _building = redoubt_setup::cache::hold_for_building(&redoubt_setup::cache::of_user()?)?;
    let words: Vec<_> = arguments.iter().map(|a| a.to_string_lossy()).collect();
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    match words[..] {
        ["build" | "test" | "lint" | "prove" | "fuzz" | "mutants" | "dist", "--help" | "-h"] => {
            eprintln!("{USAGE}");
            Ok(true)
        }
        [] | ["help" | "--help" | "-h"] => {
            eprintln!("{USAGE}");
            Err(become_redoubt(&checkout, &[Part::Redoubt], &["--help".into()]))
        }
        ["build"] => parts::build(&checkout, Part::MACHINE).map(|()| true),
        ["build", "--sizes"] => sizes::report(&checkout),
        ["build", "--extensions"] => extensions::report(&checkout).map(|()| true),
        ["build", "--into", _] => export::images(&checkout, arguments[2].as_ref()).map(|()| true),
        ["build", ref names @ ..] => {
            let wanted: Result<Vec<Part>> = names.iter().map(|name| name.parse()).collect();
            parts::build(&checkout, &wanted?).map(|()| true)
        }
        ["test", ref options @ ..] => test::run(&checkout, &test::Selection::parse(options)?),
        ["lint"] => lint::run(&checkout),
        ["lint", extra, ..] => bail!("`lint` takes no arguments, but got `{extra}`"),
        ["prove"] => prove::run(&checkout, "1"),
        ["prove", "--seed", seed] if seed.parse::<u64>().is_ok() => prove::run(&checkout, seed),
        ["prove", ..] => bail!("usage: cargo xtask prove [--seed NUMBER]"),
        ["fuzz", ref options @ ..] => fuzz::run(&checkout, fuzz::Selection::parse(options)?),
        ["mutants", ref sources @ ..] => mutants::run(&checkout, sources),
        ["bench", ..] => match bench::run(&checkout, &arguments[1..])? {},
        ["dist"] | ["dist", "--contact", _] => {
            println!("{}", dist::make(&checkout, words.get(2).copied())?.display());
            Ok(true)
        }
        ["dist", ..] => bail!("usage: cargo xtask dist [--contact WHO]"),
        [verb, ..] if spelling::closest(verb, VERBS).is_some() => {
            bail!("there is no verb `{verb}`{}", spelling::suggestion(verb, VERBS))
        }
        _ => Err(become_redoubt(&checkout, &Part::needed_by(&words), arguments)),
    }
}

/// Replaces this process, so that signals, stdin and the status need no relay.
fn become_redoubt(checkout: &Checkout, needed: &[Part], arguments: &[OsString]) -> anyhow::Error {
    if let Err(error) = parts::build(checkout, needed) {
        return error;
    }
    let program = checkout.redoubt();
    let error =
        Command::new(&program).args(arguments).env(IMAGES_VARIABLE, checkout.images()).exec();
    anyhow!(error).context(format!("cannot start {}", program.display()))
}

/// The argument that makes `make` or `ninja` use every core.
fn jobs() -> Result<String> {
    let cores = std::thread::available_parallelism().context("cannot count the cores")?;
    Ok(format!("-j{cores}"))
}
