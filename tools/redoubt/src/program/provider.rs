//! `redoubt program offer`, `run` and `bill`. The doc comments are the help.

use std::{
    fs::File,
    io::{self, Seek, Write},
    path::{Path, PathBuf},
    process,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use redoubt_launcher::{Images, Machine, MachineOptions, Needs, Package, Results, Size};
use serde_json::json;

use super::Output;
use crate::{
    args::{self, HardwareArgs, IdentityArgs, IgnoredMachine, MachineChoice},
    machine, progress, run,
    scope::Scope,
    stdio,
};

#[derive(Debug, Args)]
pub struct Offer {
    #[command(flatten)]
    machine: MachineChoice,
    #[command(flatten)]
    identity: IdentityArgs,
}

#[derive(Debug, Args)]
pub struct Run {
    /// What `program seal` wrote
    package: PathBuf,
    /// Write the encrypted results here, and print the bill [default: open them, as their owner]
    #[arg(long, value_name = "RESULTS")]
    out: Option<PathBuf>,
    /// End everything after this long, boot included, with status 124 and no results
    #[arg(long, value_name = "SECONDS", value_parser = args::seconds, allow_hyphen_values = true)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    machine: MachineChoice,
    #[command(flatten)]
    hardware: HardwareArgs,
    #[command(flatten)]
    identity: IdentityArgs,
}

#[derive(Debug, Args)]
pub struct Bill {
    /// What `program run --out` wrote
    results: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    _machine: IgnoredMachine,
    #[command(flatten)]
    identity: IdentityArgs,
}

pub fn offer(scope: &Scope, args: &Offer) -> Result<u8> {
    let images = Images::get()?;
    let offer = join(scope, &args.machine, &args.identity, &images)?.offer(&images)?;
    progress::clear();
    stdio::print(offer.to_json()).map(|()| 0)
}

/// Only the monitor has tickets, so this boots a machine that is off.
pub fn join(
    scope: &Scope,
    choice: &MachineChoice,
    identity: &IdentityArgs,
    images: &Images,
) -> Result<Machine> {
    let options = MachineOptions { vendor: identity.vendor_path(), ..Default::default() };
    run::get_machine(scope, Some(&choice.path()?), &options, Needs::default(), images)
}

pub fn run(scope: &Scope, args: &Run, images: &Images) -> Result<u8> {
    let (package, user) = (Package::read(&args.package)?, args.identity.owner()?);
    ensure!(
        args.out.is_some() || package.owner() == user.public_key(),
        "only the package's owner can read its results: keep them for the owner with --out"
    );
    let folder = args.machine.path()?;
    let (prepared, preface) = package.prepare(&machine::existing(&folder)?, images)?;
    // A session cannot be had again, so the results' file must be sure before it starts.
    let key = args.identity.key_path()?;
    let begin = |path: &PathBuf| Output::begin(scope, path, [&args.package, &key]);
    let output = args.out.as_ref().map(begin).transpose()?;
    let kept = output.as_ref().map(|output| &output.file);
    let mut file = kept.map_or_else(tempfile::tempfile, File::try_clone).context(UNWRITABLE)?;
    file.write_all(&preface).context(UNWRITABLE)?;

    let options = args.hardware.options(&args.identity);
    let machine = run::get_machine(scope, Some(&folder), &options, prepared.needs(), images)?;
    let (name, (mut results, console)) = (format!("program-{}", process::id()), io::pipe()?);
    let guest = run::start_guest(scope, prepared, &machine, &name, &user, Some(console))?;
    progress::show("running the program");
    io::copy(&mut results, &mut file).context(UNWRITABLE)?;
    guest.wait()?;

    let Some((output, path)) = output.zip(args.out.as_ref()) else {
        file.rewind()?;
        let shown = Results::new(file).and_then(|results| super::owner::show(results, &user));
        return shown.context("cannot use the results");
    };
    output.finish()?;
    print_bill(path, &args.identity, false)
}

const UNWRITABLE: &str = "cannot write the results";

pub fn bill(args: &Bill) -> Result<u8> {
    print_bill(&args.results, &args.identity, args.json)
}

fn print_bill(path: &Path, identity: &IdentityArgs, json: bool) -> Result<u8> {
    let vendor = identity.vendor_key()?;
    let bill = super::with_results(path, |results| results.bill(&vendor))?;
    let (owner, package) = (hex::encode(bill.owner), hex::encode(bill.package));
    let (machine, ticket, cycles) = (bill.machine, bill.ticket, bill.cycles);
    let (memory, seconds) = (Size::from_bytes(bill.memory), bill.time().as_secs_f64());
    progress::clear();
    match json {
        true => stdio::print_json(json!({
            "owner": owner, "machine": machine, "ticket": ticket, "package": package,
            "memory_bytes": bill.memory, "cycles": cycles, "seconds": seconds,
        })),
        false => stdio::print(format_args!(
            "owner    {owner}\nmachine  {machine}\nticket   {ticket}\npackage  {package}\n\
            memory   {memory}\ncycles   {cycles}\nseconds  {seconds:.3}"
        )),
    }
    .map(|()| 0)
}
