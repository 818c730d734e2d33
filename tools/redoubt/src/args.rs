//! The command line. The doc comments are the help.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::{
    Args, Parser, Subcommand, ValueHint,
    builder::{OsStringValueParser, TypedValueParser},
};
use redoubt_identity::{Hex, Owner, Vendor, VendorKey};
use redoubt_launcher::{
    Addition, CpuFeatures, Forward, GuestOptions, GuestRecord, HashAlgorithm, Images, LogStore,
    MachineFolder, MachineOptions, PreparedGuest, Probes, Root, Size, TraceFile,
};
use redoubt_layout::SealedPlan;

use crate::{
    authorize::Authorize,
    demo::Demo,
    image::ImageArgs,
    inspect::Inspect,
    keyserver::{Keyserver, LaunchArgs},
    runner::Runner,
    seal::Seal,
    trace::Trace,
    verify::Verify,
};

const STATUSES: &str = "\
Exit status: the command's own; 124 after a time-out; 125 if Redoubt fails or refuses;
126 or 127 if the command cannot be run or found.";

/// Options that only a guest has.
const GUEST_ONLY: [&str; 11] = [
    "normal", "hash", "sve", "pmu", "rootfs", "disk", "forward", "kernel", "initrd", "append",
    "image",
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
    /// Marks the background process that `start` leaves to hold its guest.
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
    #[arg(conflicts_with_all = ["on_host", "add", "command"])]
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

/// What to boot, on what, and for whom.
#[derive(Debug, Args)]
#[command(about = None, long_about = None)]
pub struct BootArgs {
    #[command(flatten)]
    pub guest: GuestArgs,
    #[command(flatten)]
    pub sealed: ImageArgs,
    #[command(flatten)]
    pub launch: LaunchArgs,
    #[command(flatten)]
    hardware: HardwareArgs,
    #[command(flatten)]
    pub identity: IdentityArgs,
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

/// Every verb on a machine takes both, so that a script can give them all the same options.
#[derive(Debug, Args)]
#[command(next_help_heading = "Identity", about = None, long_about = None)]
pub struct IdentityArgs {
    /// The vendor, who makes machines and signs firmware [default: $XDG_DATA_HOME/redoubt/vendor]
    #[arg(long, value_name = "DIR")]
    vendor: Option<PathBuf>,
    /// The key of the realm's owner [default: $XDG_DATA_HOME/redoubt/owner.key]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

impl IdentityArgs {
    pub fn vendor(&self) -> Result<Vendor> {
        Vendor::open(self.vendor.as_deref())
    }

    pub fn vendor_key(&self) -> Result<VendorKey> {
        VendorKey::open(self.vendor.as_deref())
    }

    pub fn vendor_path(&self) -> Option<PathBuf> {
        self.vendor.clone()
    }

    pub fn owner(&self) -> Result<Owner> {
        Owner::open(self.key.as_deref())
    }

    pub fn key_path(&self) -> Result<PathBuf> {
        self.key.clone().map_or_else(Owner::default_path, Ok)
    }
}

#[derive(Debug, Args)]
pub struct MachineChoice {
    /// The machine's folder [default: $XDG_DATA_HOME/redoubt/machine]
    #[arg(long, value_name = "DIR")]
    machine: Option<PathBuf>,
}

impl MachineChoice {
    pub fn path(&self) -> Result<PathBuf> {
        self.machine.clone().map_or_else(MachineFolder::default_path, Ok)
    }
}

#[derive(Debug, Args)]
pub struct IgnoredMachine {
    /// Ignored, so that a script can give every verb the same options
    #[arg(long = "machine", value_name = "DIR")]
    _machine: Option<PathBuf>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Guest")]
pub struct GuestArgs {
    /// Run the same guest as an ordinary VM, whose memory the host can read
    #[arg(long)]
    normal: bool,
    /// The algorithm of the realm's measurements [default: sha256]
    #[arg(long, value_name = "sha256|sha512", value_parser = hash, conflicts_with = "normal")]
    hash: Option<HashAlgorithm>,
    /// The guest's CPUs, 1 to 8 [default: 1]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    cpus: Option<u32>,
    /// Give the guest SVE, with vectors of up to this length: 128, 256, 384 and so on to 2048
    #[arg(long, value_name = "BITS", allow_hyphen_values = true)]
    sve: Option<u32>,
    /// Give the guest performance counters, for perf events
    #[arg(long)]
    pmu: bool,
    /// The guest's memory, such as 512M or 1.5G [default: 256M, or what --rootfs needs]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    pub memory: Option<Size>,
    /// Copy a file or folder in, by default to /. Repeatable
    #[arg(long, value_name = "SRC[:DEST]")]
    #[arg(value_parser = OsStringValueParser::new().map(|text| Addition::parse(&text)))]
    pub add: Vec<Addition>,
    /// Run commands in this root file system: a folder, a tar file or an OCI image archive
    #[arg(long, value_name = "PATH", conflicts_with = "initrd")]
    rootfs: Option<PathBuf>,
    /// Attach a raw disk image as /dev/vda, then /dev/vdb and so on. Repeatable
    #[arg(long, value_name = "FILE")]
    disk: Vec<PathBuf>,
    /// Forward a TCP port on 127.0.0.1 to the guest. Repeatable
    #[arg(long, value_name = "PORT[:GUESTPORT]")]
    forward: Vec<Forward>,
    /// Boot this arm64 Linux kernel, which may be compressed
    #[arg(long, value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// Boot this initrd. The guest then takes no command, and its console is stdin and stdout
    #[arg(long, value_name = "FILE")]
    initrd: Option<PathBuf>,
    /// Add to the guest kernel's command line. Repeatable
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    append: Vec<String>,
}

impl GuestArgs {
    pub fn options(&self) -> GuestOptions {
        let default = GuestOptions::default();
        GuestOptions {
            realm: !self.normal,
            hash: self.hash.unwrap_or(default.hash),
            cpus: self.cpus.unwrap_or(default.cpus),
            features: CpuFeatures { sve: self.sve, pmu: self.pmu },
            memory: self.memory.unwrap_or(default.memory),
            memory_grows: self.memory.is_none() && self.rootfs.is_some(),
            root: self.rootfs.clone().map(Root::Files),
            kernel: self.kernel.clone(),
            initrd: self.initrd.clone(),
            append: self.append.clone(),
            additions: self.add.clone(),
            disks: self.disk.clone(),
            forwards: self.forward.clone(),
        }
    }

    /// Refuses an option that says something else than a sealed image's `plan`.
    pub fn check_against(&self, plan: &SealedPlan) -> Result<()> {
        for (option, differs) in [
            ("hash", self.hash.is_some_and(|hash| hash != plan.hash())),
            ("cpus", self.cpus.is_some_and(|cpus| cpus != plan.cpus())),
            ("sve", self.sve.is_some() && self.sve != plan.features().sve),
            ("pmu", self.pmu && !plan.features().pmu),
            ("memory", self.memory.is_some_and(|size| size.bytes() >> 20 != plan.memory() >> 20)),
        ] {
            ensure!(!differs, "--{option} contradicts the image: `redoubt inspect` shows its own");
        }
        Ok(())
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Machine")]
struct HardwareArgs {
    /// The machine's CPUs, 1 to 8 [default: what suits the guest]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    host_cpus: Option<u32>,
    /// The machine's memory [default: 2G, or more if the guest needs it]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    host_memory: Option<Size>,
    /// Boot this flash image in place of Redoubt's monitor, with no root of trust
    #[arg(long, value_name = "FILE")]
    firmware: Option<PathBuf>,
    /// Use this qemu-system-aarch64
    #[arg(long, value_name = "FILE")]
    qemu: Option<PathBuf>,
    /// Count time in instructions, one per nanosecond
    #[arg(long)]
    icount: bool,
    /// Stop at reset, and print the command that attaches gdb with every layer's symbols
    #[arg(long)]
    gdb: bool,
    /// Record every call to the monitor, and every exit of a realm, for `redoubt trace`
    #[arg(long, value_name = "FILE", conflicts_with = "firmware")]
    #[arg(value_parser = OsStringValueParser::new().try_map(TraceFile::new))]
    trace: Option<TraceFile>,
}

impl BootArgs {
    pub fn prepare(&self, images: &Images) -> Result<PreparedGuest> {
        match &self.sealed.image {
            Some(path) => self.sealed.prepare(path, &self.guest),
            None => PreparedGuest::new(&self.guest.options(), images),
        }
    }

    pub fn machine_options(&self) -> MachineOptions {
        let hardware = &self.hardware;
        MachineOptions {
            qemu: hardware.qemu.clone(),
            firmware: hardware.firmware.clone(),
            vendor: self.identity.vendor.clone(),
            cpus: hardware.host_cpus,
            memory: hardware.host_memory,
            icount: hardware.icount,
            probes: Probes {
                gdb: hardware.gdb,
                logs: LogStore::of_user().ok(),
                trace: hardware.trace.clone(),
            },
        }
    }

    /// With no guest to size, `--cpus` and `--memory` size the machine.
    pub fn guestless_options(&self) -> Result<MachineOptions> {
        let options = self.machine_options();
        Ok(MachineOptions {
            cpus: either("cpus", self.guest.cpus, options.cpus)?,
            memory: either("memory", self.guest.memory, options.memory)?,
            ..options
        })
    }
}

fn either<T: PartialEq>(option: &str, plain: Option<T>, host: Option<T>) -> Result<Option<T>> {
    ensure!(
        plain.is_none() || host.is_none() || plain == host,
        "with no guest, --{option} and --host-{option} are the same option: give one"
    );
    Ok(host.or(plain))
}

pub fn name(text: &str) -> Result<String> {
    GuestRecord::check_name(text).map(|()| text.to_owned())
}

fn hash(text: &str) -> Result<HashAlgorithm> {
    match text.to_ascii_lowercase().as_str() {
        "sha256" | "sha-256" => Ok(HashAlgorithm::Sha256),
        "sha512" | "sha-512" => Ok(HashAlgorithm::Sha512),
        _ => bail!("it takes sha256 or sha512"),
    }
}

pub fn seconds(text: &str) -> Result<Duration> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).context("it takes a number of seconds above 0")
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, error::ErrorKind};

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
