//! `redoubt runner`: runs a program that Cargo built as if the realm were this computer.
//!
//! The program and its package lie at the same paths there, because tests have those compiled in.

mod libraries;

use std::{
    env,
    ffi::OsString,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::{Args, ValueHint};
use redoubt_launcher::{Addition, Images, PreparedGuest};

use crate::{
    args::{self, BootArgs},
    run,
    scope::Scope,
    session,
};

/// The starts of the names of the variables that the program gets.
const PASSED: [&str; 4] = ["CARGO", "RUST_", "OUT_DIR", "NEXTEST"];
/// Among those, the ones that may hold a registry's token.
const WITHHELD: &str = "CARGO_REGISTR";
/// The agent starts every command in `/`.
const IN_FOLDER: &str = r#"mkdir -p "$0" && cd "$0" && exec "$@""#;

#[derive(Debug, Args)]
pub struct Runner {
    /// The program on this computer, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    #[arg(conflicts_with_all = ["initrd", "image"])]
    command: Vec<OsString>,
    /// Also pass this variable of the environment on. Repeatable
    #[arg(long, value_name = "NAME")]
    env: Vec<OsString>,
    /// Join or boot the machine in this folder [default: a throwaway copy of the default one]
    #[arg(long, value_name = "DIR")]
    machine: Option<PathBuf>,
    /// End everything after this long, boot included, with status 124
    #[arg(long, value_name = "SECONDS", value_parser = args::seconds, allow_hyphen_values = true)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    boot: BootArgs,
}

pub fn run(scope: &Scope, args: &Runner) -> Result<u8> {
    let given = Path::new(&args.command[0]);
    let program =
        given.canonicalize().with_context(|| format!("cannot run {}", given.display()))?;
    let mut guest = args.boot.guest.options();
    guest.memory_grows = args.boot.guest.memory.is_none();
    // The user's own come last, and so win.
    guest.additions.splice(..0, additions(&program, guest.root.is_none())?);

    let images = Images::get()?;
    let prepared = PreparedGuest::new(&guest, &images)?;
    let (owner, options) = (args.boot.identity.owner()?, args.boot.machine_options());
    let folder = args.machine.as_deref();
    let machine = run::get_machine(scope, folder, &options, prepared.needs(), &images)?;
    let name = format!("run-{}", process::id());
    let guest = run::start_guest(scope, prepared, &machine, &name, &owner, None)?;

    let mut argv = Vec::from(["sh", "-c", IN_FOLDER].map(OsString::from));
    argv.extend([env::current_dir()?.into(), program.into()]);
    argv.extend_from_slice(&args.command[1..]);
    let environment = env::vars_os().filter(|(name, _)| {
        let starts = |start: &str| name.as_bytes().starts_with(start.as_bytes());
        args.env.contains(name) || PASSED.into_iter().any(starts) && !starts(WITHHELD)
    });
    let (agent, explain) = (guest.connect_agent()?, |error| guest.explain(error));
    session::run_with_environment(scope, agent, &argv, environment.collect(), explain)
}

/// The program, the package's other programs, their libraries and the package's files.
fn additions(program: &Path, with_libraries: bool) -> Result<Vec<Addition>> {
    let is_program = |name: &OsString| name.as_bytes().starts_with(b"CARGO_BIN_EXE_");
    let others = env::vars_os().filter(|(name, _)| is_program(name)).map(|(_, path)| path.into());
    let mut programs: Vec<PathBuf> = others.filter(|path: &PathBuf| path.is_file()).collect();
    programs.push(program.to_owned());

    let mut files = programs.clone();
    if let Some(package) = env::var_os("CARGO_MANIFEST_DIR") {
        list_sources(package.as_ref(), program, &mut files)?;
    }
    files.extend(env::var_os("OUT_DIR").map(PathBuf::from).filter(|path| path.is_dir()));
    // A test in `target/TRIPLE/PROFILE/deps` has `CARGO_TARGET_TMPDIR` only compiled in.
    let scratch = program.ancestors().nth(3).map(|build| build.join("tmp"));
    files.extend(
        scratch.filter(|path| path.with_file_name("CACHEDIR.TAG").exists() && path.is_dir()),
    );
    let same_place = |path: PathBuf| Addition { source: path.clone(), destination: path };
    let mut additions: Vec<_> = files.into_iter().map(same_place).collect();
    if with_libraries {
        additions.extend(libraries::needed_by(&programs)?);
    }
    Ok(additions)
}

/// Lists the files and empty folders in `folder`, but for what Git and Cargo keep there.
fn list_sources(folder: &Path, program: &Path, list: &mut Vec<PathBuf>) -> Result<()> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    if entries.is_empty() {
        list.push(folder.to_owned());
    }
    for entry in entries {
        let path = entry.path();
        // A link counts as what it leads to, and a broken one is left out.
        let Ok(real) = path.canonicalize() else { continue };
        let is_build = program.starts_with(&real) || real.join("CACHEDIR.TAG").exists();
        if is_build || entry.file_name() == ".git" || folder.starts_with(&real) {
            continue;
        }
        if entry.file_type()?.is_dir() {
            list_sources(&path, program, list)?;
        } else if real.is_file() || real.is_dir() {
            list.push(path);
        }
    }
    Ok(())
}
