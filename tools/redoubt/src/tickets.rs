//! `redoubt tickets`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use redoubt_launcher::{Images, MachineFolder, MachineOptions, Needs, Package, StoredRealm};
use serde_json::json;

use crate::{
    args::{IdentityArgs, MachineChoice},
    machine, progress, run,
    scope::Scope,
    stdio,
};

#[derive(Debug, Args)]
pub struct Tickets {
    /// Give up this ticket, or that of this file. Its realm or program can then never run. Repeatable
    #[arg(long, value_name = "TICKET|FILE")]
    cancel: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    machine: MachineChoice,
    #[command(flatten)]
    identity: IdentityArgs,
}

/// Only the monitor knows them, so this boots a machine that is off.
pub fn tickets(scope: &Scope, args: &Tickets) -> Result<u8> {
    let path = args.machine.path()?;
    let identity = machine::existing(&path)?;
    let folder = MachineFolder::create(&path)?;
    let ticket = |named: &PathBuf| match named.to_str().and_then(|text| text.parse().ok()) {
        Some(number) => Ok(number),
        None => Package::ticket_of(named, &identity)
            .transpose()
            .unwrap_or_else(|| StoredRealm::ticket_of(named, &folder))
            .with_context(|| format!("cannot read the ticket of {}", named.display())),
    };
    let unwanted = args.cancel.iter().map(ticket).collect::<Result<Vec<u64>>>()?;

    let options = MachineOptions { vendor: args.identity.vendor_path(), ..Default::default() };
    let machine =
        run::get_machine(scope, Some(&path), &options, Needs::default(), &Images::get()?)?;
    unwanted.into_iter().try_for_each(|ticket| machine.cancel_ticket(ticket))?;
    let tickets = machine.tickets()?;
    progress::clear();
    if args.json {
        stdio::print_json(json!({ "tickets": tickets }))?;
    } else if args.cancel.is_empty() {
        tickets.iter().try_for_each(stdio::print)?;
    }
    Ok(0)
}
