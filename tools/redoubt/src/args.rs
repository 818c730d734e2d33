//! The command line. The doc comments are the help.

mod groups;

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand, ValueHint};
use redoubt_identity::Hex;
use redoubt_launcher::GuestRecord;

pub use self::groups::{
    BootArgs, GuestArgs, HardwareArgs, IdentityArgs, IgnoredMachine, MachineChoice,
};
use crate::{
    authorize::Authorize, demo::Demo, inspect::Inspect, keyserver::Keyserver, runner::Runner,
    seal::Seal, trace::Trace, verify::Verify,
};

const STATUSES: &str = "\
Exit status: the command's own; 124 after a time-out; 125 if Redoubt fails or refuses;
126 or 127 if the command cannot be run or found.";

/// Options that only a guest has.
const GUEST_ONLY: [&str; 12] = [
    "normal", "hash", "sve", "pmu", "rootfs", "disk", "forward", "kernel", "initrd", "append",
    "image", "movable",
];

/// Runs Linux guests in Arm CCA realms, on an emulated machine.
#[derive(Debug, Parser)]
#[command(
    name = "redoubt",
    version,
    subcommand_value_name = "VERB",
    subcommand_help_heading = "Verbs"
)]
#[command( after_help = STATUSES, args_override_self = true)]
pub struct Cli {
    /// Marks the background process that `start`, `resume` or `migrate` leaves to hold its guest.
    #[arg(long, hide = true)]
    pub keeper: bool,
    #[command(subcommand)]
    pub verb: Verb,
}

#[derive(Debug, Subcommand)]
pub enum Verb {
    /// Boot a guest in a realm, run a command in it, and end it
    #[command(after_help = STATUSES, override_usage = "redoubt run [OPTIONS] [-- COMMAND...]")]
    Run(Run),
    /// Boot a guest that runs on in the background
    Start(Start),
    /// Run a command in a running guest
    #[command(after_help = STATUSES)]
    #[command(override_usage = "redoubt exec NAME [OPTIONS] [-- COMMAND...]")]
    Exec(Exec),
    /// Run a program that Cargo built, in a realm: set this as the target's `runner`
    #[command(after_help = STATUSES)]
    #[command(override_usage = "redoubt runner [OPTIONS] PROGRAM [ARGUMENTS...]")]
    Runner(Runner),
    /// List a machine's guests
    Ps {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        machine: MachineChoice,
        #[command(flatten)]
        _identity: IdentityArgs,
    },
    /// End a guest. The machine powers off with its last one
    Stop {
        /// The guest, as `ps` names it
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        machine: MachineChoice,
        #[command(flatten)]
        _identity: IdentityArgs,
    },
    /// Write a --movable realm to a file, and end it
    Suspend(crate::moving::Suspend),
    /// Run a suspended realm again, or complete a migration. A file and its copies do so once
    Resume(crate::moving::Resume),
    /// Move a --movable realm to another machine while it runs
    Migrate(crate::moving::Migrate),
    /// List the tickets of the realms that can be resumed on a machine, or give some up
    Tickets(crate::tickets::Tickets),
    /// Copy a --movable realm's memory and registers to a file that only its owner can read
    Dump(crate::dump::MakeDump),
    /// Decrypt a dump, and make a core file of it for gdb
    Core(crate::dump::MakeCore),
    /// Fetch and verify the monitor's log of what it has refused a realm's host
    Audit(crate::audit::Audit),
    /// Show each layer's console, from a machine that is up or from the last run
    Logs(crate::logs::Logs),
    /// List, sum up or export the calls that --trace has recorded
    Trace(Trace),
    /// Print the initial measurement that `run` with these options would have
    #[command(override_usage = "redoubt measure [OPTIONS] [-- COMMAND...]")]
    Measure {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        run: Run,
    },
    /// Seal a guest with its secrets, as an image that opens only on authorized machines
    #[command(
        override_usage = "redoubt seal [OPTIONS] --secret NAME=FILE... --out IMAGE [-- COMMAND...]"
    )]
    Seal(Seal),
    /// Show what a sealed image holds, and which machines it is for
    Inspect(Inspect),
    /// Let a sealed image open on a machine, or end that
    Authorize(Authorize),
    /// Encrypt a static program for one run on one machine, run it with no guest kernel, and bill it
    #[command(subcommand)]
    Program(crate::program::Program),
    /// Change a machine's TPM seed, so that no lockbox made for it so far opens again
    Retire {
        #[command(flatten)]
        machine: MachineChoice,
        #[command(flatten)]
        _identity: IdentityArgs,
    },
    /// Run a key server, which makes lockboxes just before launch. With a verb, ask one
    Keyserver(Keyserver),
    /// Print the vendor's signed list of firmware keys, for a key server
    FirmwareKeys {
        /// The SHA-256 of each public key to list [default: the vendor's own]
        #[arg(value_name = "HEX")]
        keys: Vec<Hex<32>>,
        #[command(flatten)]
        identity: IdentityArgs,
    },
    /// Check an attestation token, and print its claims
    #[command(after_help = "Exit status: 0 if every check passes, and otherwise 125.")]
    Verify(Verify),
    /// Print a machine's trust anchor, as JSON for a verifier
    Anchors {
        #[command(flatten)]
        machine: MachineChoice,
        #[command(flatten)]
        identity: IdentityArgs,
    },
    /// Write, run or verify a PAL: one function, which the host runs and cannot read
    #[command(subcommand)]
    Pal(crate::pal::PalVerb),
    /// Make, export or repair a machine
    #[command(subcommand)]
    Machine(MachineVerb),
    /// Show what Redoubt can do. With no name, list the demos
    Demo {
        /// The demo to run
        name: Option<Demo>,
        /// Print the list as JSON
        #[arg(long, conflicts_with = "name")]
        json: bool,
    },
    /// Say what this computer lacks, and how to get it
    Doctor(crate::doctor::Doctor),
    /// Build the images if need be, and print their folder
    Images,
    /// Free the cache of downloads and builds
    Clean(crate::cache::Clean),
    /// Print the script that lets a shell complete these verbs and options
    Completions(crate::completions::Completions),
    /// Be the background process that runs a shared machine.
    #[command(hide = true)]
    Supervise,
}

#[derive(Debug, Subcommand)]
pub enum MachineVerb {
    /// Make a machine without booting it
    Create {
        /// Its folder, which is missing or empty
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// Let it boot any firmware. Verifiers then refuse its tokens
        #[arg(long)]
        no_secure_boot: bool,
        /// Describe the machine in JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        identity: IdentityArgs,
    },
    /// Print a machine's public enrolment data, from which its lockboxes are made
    Export {
        /// The machine's folder [default: $XDG_DATA_HOME/redoubt/machine]
        #[arg(value_name = "DIR")]
        folder: Option<PathBuf>,
        /// The same, as other verbs take it
        #[arg(long, value_name = "DIR")]
        machine: Option<PathBuf>,
        #[command(flatten)]
        identity: IdentityArgs,
    },
    /// Sign the monitor and install it, whatever the machine's flash holds
    Reflash {
        /// The machine's folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// Describe the machine in JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        identity: IdentityArgs,
    },
}

#[derive(Debug, Args)]
pub struct Run {
    /// The program and its arguments [default: a shell]
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
    /// Run the command on the KVM host, with no guest
    #[arg(long, conflicts_with_all = GUEST_ONLY)]
    pub on_host: bool,
    /// Boot a raw normal-world binary in place of Linux. Its UART is stdin and stdout
    #[arg(long, value_name = "FILE", conflicts_with_all = GUEST_ONLY)]
    #[arg(conflicts_with_all = ["on_host", "host_swap", "add", "command"])]
    pub payload: Option<PathBuf>,
    /// Join or boot the machine in this folder [default: a throwaway copy of the default one]
    #[arg(long, value_name = "DIR")]
    pub machine: Option<PathBuf>,
    /// End everything after this long, boot included, with status 124
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_hyphen_values = true)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub boot: BootArgs,
}

#[derive(Debug, Args)]
pub struct Start {
    /// What to call the guest
    #[arg(value_parser = name)]
    pub name: String,
    #[command(flatten)]
    pub machine: MachineChoice,
    /// Give up, with status 124, if the guest is not up after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_hyphen_values = true)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub boot: BootArgs,
}

#[derive(Debug, Args)]
pub struct Exec {
    /// The guest, as `ps` names it
    #[arg(value_parser = name)]
    pub name: String,
    /// The program and its arguments [default: a shell]
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub machine: MachineChoice,
    /// Kill the command after this long, with status 124
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_hyphen_values = true)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub identity: IdentityArgs,
}

pub fn name(text: &str) -> Result<String> {
    GuestRecord::check_name(text).map(|()| text.to_owned())
}

pub fn seconds(text: &str) -> Result<Duration> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).context("it takes a number of seconds above 0")
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, error::ErrorKind};
    use redoubt_launcher::Size;

    use super::*;

    fn parse(line: &str) -> Result<Verb, ErrorKind> {
        let words = ["redoubt"].into_iter().chain(line.split(' '));
        Cli::try_parse_from(words).map(|cli| cli.verb).map_err(|error| error.kind())
    }

    fn run(line: &str) -> Run {
        match parse(&format!("run {line}")) {
            Ok(Verb::Run(run)) => run,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn the_definition_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn the_commands_own_options_are_left_alone() {
        for line in ["--cpus 2 -- ls --normal -- x", "--cpus 2 ls --normal -- x"] {
            let run = run(line);
            assert_eq!(run.command, ["ls", "--normal", "--", "x"]);
            assert!(run.boot.guest.options().realm);
        }
        assert_eq!(parse("run --nromal").unwrap_err(), ErrorKind::UnknownArgument);
    }

    #[test]
    fn exec_takes_options_after_the_name() {
        let Ok(Verb::Exec(exec)) = parse("exec web --machine m -- ls -l") else { panic!() };
        assert_eq!(exec.machine.path().unwrap(), PathBuf::from("m"));
        assert_eq!(exec.command, ["ls", "-l"]);
    }

    #[test]
    fn an_option_that_would_be_ignored_is_refused() {
        for line in [
            "--on-host --disk d",
            "--on-host --normal",
            "--on-host --sve 256",
            "--payload p --pmu",
            "--payload p -- ls",
            "--payload p --kernel k",
        ] {
            assert_eq!(parse(&format!("run {line}")).unwrap_err(), ErrorKind::ArgumentConflict);
        }
    }

    #[test]
    fn without_a_guest_either_spelling_sizes_the_machine() {
        let options =
            run("--payload p --cpus 4 --host-memory 1G").boot.guestless_options().unwrap();
        assert_eq!((options.cpus, options.memory), (Some(4), Some(Size::from_mib(1024))));
        assert!(run("--payload p --cpus 4 --host-cpus 2").boot.guestless_options().is_err());
    }

    #[test]
    fn a_time_out_is_a_positive_number() {
        assert_eq!(seconds("1.5").unwrap(), Duration::from_millis(1500));
        for text in ["", "0", "-1", "nan", "inf", "1e30", "soon"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }
}
