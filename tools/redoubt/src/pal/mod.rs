//! `redoubt pal`. The doc comments are the help.

pub mod password;
mod project;
mod run;
mod verify;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Error, Result, ensure};
use clap::{Args, Subcommand};
use redoubt_launcher::{Images, Machine, MachineFolder, Needs, Pal, Unattested};
use redoubt_protocol::hex;
use redoubt_setup::spelling;
use redoubt_verifier::PalInput;

use crate::{
    args::{HardwareArgs, IdentityArgs, seconds},
    progress,
    scope::{self, Scope},
    session, stdio,
};

const STATUSES: &str = "\
Exit status: the PAL's own, which is 0, 1 for no, 2 if it failed or 3 if it is unfinished;
124 if its time was up; 125 if Redoubt fails or refuses.";

#[derive(Debug, Subcommand)]
pub enum PalVerb {
    /// Make a Rust project for a PAL, with its own copy of the SDK
    New {
        /// Its folder, which is missing or empty
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Compile such a project, and print the path of its PAL
    Build {
        /// Its folder
        #[arg(value_name = "DIR", default_value = ".")]
        folder: PathBuf,
    },
    /// Run a PAL on the host, verify its quote, and print its output
    #[command(after_help = STATUSES)]
    #[command(override_usage = "redoubt pal run PAL [OPTIONS] [-- ARGUMENTS...]")]
    Run(run::Run),
    /// Check that a quote proves which output a PAL made of which input
    #[command(after_help = STATUSES)]
    Verify(verify::Verify),
    /// Encrypt the password on stdin to the attested `password` PAL, which hashes or checks it
    #[command(after_help = STATUSES)]
    Password(password::Password),
    /// List the PALs whose latest state a machine remembers
    Slots {
        /// First forget this PAL, or this identity in hex. None of its fresh states opens again
        #[arg(long, value_name = "PAL")]
        forget: Option<PathBuf>,
        #[command(flatten)]
        host: HostArgs,
    },
}

/// The machine on whose host a PAL runs.
#[derive(Debug, Args)]
#[command(about = None, long_about = None)]
pub struct HostArgs {
    /// The machine's folder [default: the default one; with no state to keep, a throwaway copy]
    #[arg(long, value_name = "DIR")]
    machine: Option<PathBuf>,
    /// End everything after this long, boot included, with status 124
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_hyphen_values = true)]
    timeout: Option<Duration>,
    #[command(flatten)]
    hardware: HardwareArgs,
    #[command(flatten)]
    identity: IdentityArgs,
}

/// A PAL's input.
#[derive(Debug, Args)]
#[command(about = None, long_about = None)]
struct InputArgs {
    /// The PAL's data, from a file or - for stdin. With the arguments, up to 32 KiB
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The PAL's arguments
    #[arg(last = true)]
    arguments: Vec<String>,
}

pub fn enter(verb: PalVerb) -> ! {
    match verb {
        PalVerb::New { folder } => scope::finish(project::new(&folder)),
        PalVerb::Build { folder } => scope::finish(project::build(&folder)),
        PalVerb::Verify(args) => scope::enter(None, move |_| verify::verify(&args)),
        PalVerb::Run(args) => {
            scope::enter(args.host.timeout(), move |scope| run::run(scope, &args))
        }
        PalVerb::Password(args) => {
            scope::enter(args.host.timeout(), move |scope| password::run(scope, &args))
        }
        PalVerb::Slots { forget, host } => {
            scope::enter(host.timeout(), move |scope| slots(scope, forget.as_deref(), &host))
        }
    }
}

impl HostArgs {
    /// The first build of the images must not count against it.
    fn timeout(&self) -> Option<Duration> {
        Images::get().map_or_else(|error| scope::finish(Err(error)), |_| self.timeout)
    }

    /// A throwaway copy would not remember which state is the latest.
    fn get(&self, scope: &Scope, keeps_state: bool) -> Result<Machine> {
        let default = keeps_state.then(MachineFolder::default_path);
        let folder = self.machine.clone().map(Ok).or(default).transpose()?;
        let (options, images) = (self.hardware.options(&self.identity), Images::get()?);
        let machine =
            crate::run::get_machine(scope, folder.as_deref(), &options, Needs::default(), &images)?;
        session::warn_if_unattested(match machine.anchor() {
            Some(anchor) if !anchor.secure_boot() => Some(Unattested::SecureBootOff),
            _ if machine.debugger().is_some() => Some(Unattested::Debugged),
            _ => machine.trace().map(|_| Unattested::Traced),
        })?;
        Ok(machine)
    }
}

impl InputArgs {
    fn data(&self) -> Result<Vec<u8>> {
        let read = |path| crate::verify::read("input", path, PalInput::MAX_SIZE);
        self.input.as_deref().map_or(Ok(Vec::new()), read).map_err(Error::msg)
    }
}

/// The PAL that a user names: a project's, one that comes with Redoubt, or a file.
fn find(name: &Path) -> Result<Pal> {
    let text = name.to_string_lossy();
    if project::is_project(name) {
        let file = project::product(name)?;
        ensure!(file.exists(), "{text} is not built yet: run `redoubt pal build {text}`");
        return Pal::open(&file);
    }
    if Pal::BUILT_IN.contains(&&*text) {
        return Pal::built_in(&text, &Images::get()?);
    }
    ensure!(
        name.exists(),
        "there is no PAL `{text}`{}\nGive a file, a project's folder, or one of: {}",
        spelling::suggestion(&text, Pal::BUILT_IN),
        Pal::BUILT_IN.join(", ")
    );
    Pal::open(name)
}

/// The identity that a user gives in hex, or else that of the PAL which they name.
fn identity(name: &Path) -> Result<[u8; 32]> {
    hex::decode_array(&name.to_string_lossy()).or_else(|_| Ok(find(name)?.identity()))
}

fn slots(scope: &Scope, forget: Option<&Path>, host: &HostArgs) -> Result<u8> {
    let unwanted = forget.map(identity).transpose()?;
    let identities = host.get(scope, true)?.pal_slots(unwanted).context("cannot use the slots")?;
    progress::clear();
    identities.iter().try_for_each(|identity| stdio::print(::hex::encode(identity))).map(|()| 0)
}
