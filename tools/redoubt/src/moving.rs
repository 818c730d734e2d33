//! `redoubt suspend`, `resume` and `migrate`.

use std::{
    path::PathBuf,
    sync::{Arc, mpsc::Sender},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use redoubt_launcher::{
    Arrived, Departure, Forward, Guest, Images, MachineFolder, ResumeOptions, Step, StoredRealm,
    Transfer,
};
use serde_json::{Value, json};
use signal_hook::consts::SIGXFSZ;

use crate::{
    args::{HardwareArgs, IdentityArgs, MachineChoice, name, seconds},
    background::{Keeper, Report, Resolve},
    machine, named, progress, run,
    scope::{FAILURE, Scope},
    stdio,
};

#[derive(Debug, Args)]
pub struct Suspend {
    /// The realm, as `ps` names it
    #[arg(value_parser = name)]
    name: String,
    /// Where to write it. Only a file that can no longer be resumed is replaced
    file: PathBuf,
    /// Print its ticket and the figures of the transfer, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    machine: MachineChoice,
    #[command(flatten)]
    _identity: IdentityArgs,
}

#[derive(Debug, Args)]
pub struct Resume {
    /// What `suspend` or a failed `migrate` wrote
    file: PathBuf,
    /// What to call the realm [default: its last name]
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// Where its disks are now: give all of them, in order [default: where they were]
    #[arg(long, value_name = "FILE")]
    disk: Option<Vec<PathBuf>>,
    /// Forward these ports. Repeatable [default: those that it had]
    #[arg(long, value_name = "PORT[:GUESTPORT]")]
    forward: Option<Vec<Forward>>,
    /// Print its name, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    machine: MachineChoice,
    /// End with status 124 after this long. Before the commit point, that leaves the file usable
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_hyphen_values = true)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    hardware: HardwareArgs,
    #[command(flatten)]
    identity: IdentityArgs,
}

#[derive(Debug, Args)]
pub struct Migrate {
    /// The realm, as `ps` names it
    #[arg(value_parser = name)]
    name: String,
    /// The folder of the machine to move it to, which the options for a machine describe
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// Store the stream here, and keep it [default: NAME.realm in that folder, until it has arrived]
    #[arg(long, value_name = "FILE")]
    stream: Option<PathBuf>,
    /// Print the figures of the transfer, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    machine: MachineChoice,
    /// End with status 124 after this long. Before the hand-over, that leaves the realm where it was
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_hyphen_values = true)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    hardware: HardwareArgs,
    #[command(flatten)]
    identity: IdentityArgs,
}

pub fn suspend(scope: &Scope, args: &Suspend) -> Result<u8> {
    let suspend = || {
        let departure = depart(&args.name, &args.machine)?;
        let resolve = Resolve::default();
        let _working = shield(scope, &resolve);
        departure.suspend(&args.file, follow(&resolve, Step::HandOver))
    };
    let transfer = suspend().with_context(|| format!("cannot suspend {}", args.name))?;
    progress::clear();
    if args.json {
        stdio::print_json(describe(&transfer))?;
    }
    Ok(0)
}

/// The work of `resume`, which its keeper does.
pub fn resume(scope: &Scope, args: &Resume, keeper: Keeper) -> Result<u8> {
    let resume = |resolve: &Resolve| {
        let (path, user) = (args.machine.path()?, args.identity.owner()?);
        machine::existing(&path)?;
        progress::show("checking the file");
        let stored = StoredRealm::open(&args.file, &MachineFolder::create(&path)?)?;
        let name = args.name.clone().unwrap_or_else(|| stored.name().to_owned());
        let mut hardware = args.hardware.options(&args.identity);
        hardware.dram.encrypted |= stored.needs_encrypted_memory();
        let machine =
            run::get_machine(scope, Some(&path), &hardware, stored.needs(), &Images::get()?)?;

        let (disks, forwards) = (args.disk.clone(), args.forward.clone());
        let options = ResumeOptions { name: args.name.clone(), disks, forwards };
        let _working = shield(scope, resolve);
        let arrived = stored.resume(&machine, &options, &user, follow(resolve, Step::Commit))?;
        anyhow::Ok(hold(scope, arrived, args.json.then(|| json!({ "name": name }))))
    };
    let failed = || format!("cannot resume {}", args.file.display());
    keeper.release_after(scope, |resolve| resume(resolve).with_context(failed))?.wait().map(|()| 0)
}

/// The work of `migrate`, which the realm's next keeper does.
pub fn migrate(scope: &Scope, args: &Migrate, keeper: Keeper) -> Result<u8> {
    let migrate = |resolve: &Resolve| {
        let (departure, owner) = (depart(&args.name, &args.machine)?, args.identity.owner()?);
        departure.check_destination(&args.to, &owner)?;
        let mut hardware = args.hardware.options(&args.identity);
        hardware.vendor.get_or_insert(departure.vendor()?.to_owned());
        hardware.dram.encrypted |= departure.needs_encrypted_memory();
        let to =
            run::get_machine(scope, Some(&args.to), &hardware, departure.needs(), &Images::get()?)?;

        let (_working, watch) = (shield(scope, resolve), follow(resolve, Step::HandOver));
        let (arrived, transfer) = departure.migrate(&to, &owner, args.stream.as_deref(), watch)?;
        anyhow::Ok(hold(scope, arrived, args.json.then(|| describe(&transfer))))
    };
    let failed = || format!("cannot migrate {}", args.name);
    keeper.release_after(scope, |resolve| migrate(resolve).with_context(failed))?.wait().map(|()| 0)
}

/// Makes a limit on the size of files fail a write, as a full disk does, and not kill us.
pub fn survive_size_limit() -> Result<()> {
    Ok(signal_hook::flag::register(SIGXFSZ, Arc::default()).map(drop)?)
}

fn depart(name: &str, machine: &MachineChoice) -> Result<Departure> {
    survive_size_limit()?;
    let guest = named::find(name, machine).map_err(|error| match name.starts_with("run-") {
        true => anyhow!(
            "{error:#}\nA throwaway machine has no tickets, so its guest cannot move: use \
            `redoubt start NAME --movable`"
        ),
        false => error,
    });
    guest?.depart()
}

/// Lets an interrupted move undo itself, or finish, before the process ends.
fn shield(scope: &Scope, resolve: &Resolve) -> Sender<()> {
    let resolve = resolve.clone();
    scope.await_work(move || {
        resolve.give_up();
    })
}

/// Shows a move's progress, and fails it if it is given up before the step of `no_return`.
fn follow(resolve: &Resolve, no_return: Step) -> impl FnMut(Step) -> Result<()> {
    move |step| {
        if step == no_return {
            resolve.see_through();
        }
        ensure!(!resolve.is_given_up(), "it was interrupted");
        match step {
            Step::Copy { bytes } => progress::show(&format!("copied {} MiB", bytes >> 20)),
            Step::Commit => progress::show("attesting the realm"),
            _ => {}
        }
        Ok(())
    }
}

/// Keeps a realm until the process ends, whatever else has failed.
fn hold(scope: &Scope, arrived: Arrived, json: Option<Value>) -> (Arc<Guest>, Report) {
    let guest = Arc::new(arrived.guest);
    let held = Arc::clone(&guest);
    scope.defer(move || held.stop());
    for trouble in &arrived.troubles {
        let _ = stdio::note(format_args!("the realm has arrived, but: {trouble:#}"));
    }
    let status = if arrived.troubles.is_empty() { 0 } else { FAILURE };
    (guest, Report { output: json.map(stdio::json_output).unwrap_or_default(), status })
}

fn describe(transfer: &Transfer) -> Value {
    json!({
        "ticket": transfer.ticket,
        "bytes": transfer.bytes,
        "passes": transfer.passes,
        "total_seconds": transfer.total.as_secs_f64(),
        "pause_seconds": transfer.pause.as_secs_f64(),
    })
}
