//! `redoubt start`, `exec`, `ps` and `stop`.

use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use redoubt_launcher::{Forward, GuestRecord, Images, MachineFolder, NamedGuest, Size, Unattested};
use redoubt_setup::spelling;
use serde_json::json;

use crate::{
    args::{Exec, MachineChoice, Start},
    background::{Keeper, Report},
    image::Task,
    progress, run,
    scope::Scope,
    session, stdio,
};

const HEADINGS: [&str; 6] = ["NAME", "KIND", "CPUS", "MEMORY", "UP", "PORTS"];

/// The work of `start`, which its keeper does: boots the guest, and holds it until it ends.
pub fn keep(scope: &Scope, args: &Start, keeper: Keeper) -> Result<u8> {
    let guest = keeper.release_after(scope, |_| {
        let images = Images::get()?;
        let mut prepared = args.boot.prepare(&images)?;
        let owner = args.boot.identity.owner()?;
        let (task, has_agent) = (Task::choose(&prepared, &owner, &[])?, prepared.has_agent());
        let (folder, options) = (args.machine.path()?, args.boot.machine_options());
        let machine = run::get_machine(scope, Some(&folder), &options, prepared.needs(), &images)?;
        args.boot.launch.fetch_lockbox(&mut prepared, &machine, &owner)?;
        let guest = run::start_guest(scope, prepared, &machine, &args.name, &owner, None)?;
        session::warn_if_unattested(match has_agent {
            true => task.begin(&guest)?,
            false => Some(Unattested::OwnInitrd),
        })?;
        Ok((guest, Report::default()))
    })?;
    guest.wait().map(|()| 0)
}

pub fn exec(scope: &Scope, args: &Exec) -> Result<u8> {
    let guest = find(&args.name, &args.machine)?;
    let agent = guest.connect_agent(&args.identity.owner()?)?;
    session::run_command(scope, agent, &args.command, |error| guest.explain(error))
}

pub fn stop(name: &str, machine: &MachineChoice) -> Result<u8> {
    progress::show("stopping the guest");
    let folder = folder_of(name, machine)?;
    folder.stop(name).map(|()| 0).map_err(|error| suggest(error, name, &folder))
}

pub fn ps(machine: &MachineChoice, json: bool) -> Result<u8> {
    let folder = MachineFolder::open(&machine.path()?)?;
    let guests = folder.as_ref().map_or(Ok(Vec::new()), MachineFolder::guests)?;
    if json {
        let describe = |guest| describe(guest, folder.as_ref().and_then(|it| it.swapped(guest)));
        stdio::print_json(json!({ "guests": guests.iter().map(describe).collect::<Vec<_>>() }))?;
    } else if !guests.is_empty() {
        let rows = [HEADINGS.map(String::from)].into_iter().chain(guests.iter().map(row));
        stdio::print(table(&rows.collect::<Vec<_>>()))?;
    }
    Ok(0)
}

/// The running guest of this name.
pub fn find(name: &str, machine: &MachineChoice) -> Result<NamedGuest> {
    let folder = folder_of(name, machine)?;
    folder.guest(name).map_err(|error| suggest(error, name, &folder))
}

fn folder_of(guest: &str, machine: &MachineChoice) -> Result<MachineFolder> {
    let path = machine.path()?;
    MachineFolder::open(&path)?.with_context(|| {
        format!("no guest named {guest} is running: there is no machine in {}", path.display())
    })
}

/// Adds to a failure the running guest whose name is close to `name`, if there is one.
fn suggest(error: Error, name: &str, folder: &MachineFolder) -> Error {
    let guests = folder.guests().unwrap_or_default();
    anyhow!("{error:#}{}", spelling::suggestion(name, guests.iter().map(|guest| &*guest.name)))
}

fn describe(guest: &GuestRecord, swapped: Option<Size>) -> serde_json::Value {
    let port =
        |forward: &Forward| json!({ "port": forward.port, "guest_port": forward.guest_port });
    json!({
        "name": guest.name,
        "kind": kind(guest),
        "cpus": guest.cpus,
        "memory_bytes": guest.memory.bytes(),
        "swapped_bytes": swapped.map(Size::bytes),
        "up_seconds": guest.age().as_secs(),
        "forwards": guest.forwards.iter().map(port).collect::<Vec<_>>(),
    })
}

fn kind(guest: &GuestRecord) -> &'static str {
    if guest.realm { "realm" } else { "normal" }
}

fn row(guest: &GuestRecord) -> [String; HEADINGS.len()] {
    [
        guest.name.clone(),
        kind(guest).to_owned(),
        guest.cpus.to_string(),
        guest.memory.to_string().replace(' ', ""),
        clock(guest.age()),
        guest.forwards.iter().map(Forward::to_string).collect::<Vec<_>>().join(","),
    ]
}

pub fn clock(duration: Duration) -> String {
    let seconds = duration.as_secs();
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let line = |row: &[String; N]| {
        let pad = |(column, cell)| format!("{cell:0$}  ", width(column).unwrap_or(0));
        row.iter().enumerate().map(pad).collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_with_no_trailing_spaces() {
        let rows = [["NAME", "UP", "PORTS"], ["café-1", &clock(Duration::from_secs(3725)), ""]];
        let rows = rows.map(|row| row.map(String::from));
        assert_eq!(table(&rows), "NAME    UP       PORTS\ncafé-1  1:02:05");
    }
}
