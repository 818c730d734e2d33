//! `redoubt run`.

use std::{
    io::{self, PipeWriter},
    path::Path,
    process,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use redoubt_launcher::{
    Debugger, Emulator, Guest, Images, Machine, MachineFolder, MachineOptions, Needs, Owner,
    PreparedGuest, Unattested,
};

use crate::{args::Run, background, image::Task, progress, scope::Scope, session, stdio};

pub fn run(scope: &Scope, args: &Run) -> Result<u8> {
    let images = Images::get()?;
    match &args.payload {
        Some(payload) => run_payload(scope, args, &images, payload),
        None if args.on_host => run_on_host(scope, args, &images),
        None => run_guest(scope, args, &images),
    }
}

fn run_payload(scope: &Scope, args: &Run, images: &Images, payload: &Path) -> Result<u8> {
    let options = args.boot.guestless_options()?;
    let folder = args.machine.as_deref().map(MachineFolder::create).transpose()?;
    let hardware = options.hardware_of(folder.as_ref(), Needs::default(), images)?;
    let probes =
        folder.as_ref().map_or(options.probes.clone(), |at| options.probes.for_machine(at));
    let claim = |folder: MachineFolder| {
        let path = folder.path().display();
        let up = || format!("the machine {path} is already up, so it cannot boot a payload");
        folder.claim()?.with_context(up)
    };
    let claim = folder.map(claim).transpose()?;
    let emulator = Arc::new(Emulator::boot_payload_with(&hardware, payload, &probes)?);
    let running = Arc::clone(&emulator);
    scope.defer(move || {
        running.kill();
        drop(claim);
        Ok(())
    });
    invite(emulator.debugger())?;
    session::attach_console(scope, emulator.uart()?, Some(emulator.uart()?))?;
    emulator.wait().map(|()| 0)
}

fn run_on_host(scope: &Scope, args: &Run, images: &Images) -> Result<u8> {
    let options = args.boot.guestless_options()?;
    let machine = get_machine(scope, args.machine.as_deref(), &options, Needs::default(), images)?;
    machine.add(&args.boot.guest.add, images)?;
    session::run_command(scope, machine.connect_agent()?, &args.command, |error| {
        machine.explain(error)
    })
}

fn run_guest(scope: &Scope, args: &Run, images: &Images) -> Result<u8> {
    let mut prepared = args.boot.prepare(images)?;
    let has_agent = prepared.has_agent();
    ensure!(
        has_agent || args.command.is_empty(),
        "with --initrd the guest has no agent, so it cannot be given a command"
    );
    let owner = args.boot.identity.owner()?;
    let task = Task::choose(&prepared, &owner, &args.command)?;
    let options = args.boot.machine_options();
    let machine = get_machine(scope, args.machine.as_deref(), &options, prepared.needs(), images)?;
    args.boot.launch.fetch_lockbox(&mut prepared, &machine, &owner)?;
    let name = format!("run-{}", process::id());

    if has_agent {
        let guest = start_guest(scope, prepared, &machine, &name, &owner, None)?;
        task.run(scope, &guest, &args.command)
    } else if let Task::Visit = task {
        let guest = start_guest(scope, prepared, &machine, &name, &owner, None)?;
        session::warn_if_unattested(Some(Unattested::OwnInitrd))?;
        guest.wait().map(|()| 0)
    } else {
        let (screen, console) = io::pipe()?;
        let guest = start_guest(scope, prepared, &machine, &name, &owner, Some(console))?;
        session::warn_if_unattested(Some(Unattested::OwnInitrd))?;
        // A guest that has ended already takes no input, but its output still counts.
        session::attach_console(scope, screen, guest.connect_console().ok())?;
        guest.wait().map(|()| 0)
    }
}

/// Joins the machine in `folder`, or boots a throwaway one, until the process ends.
pub fn get_machine(
    scope: &Scope,
    folder: Option<&Path>,
    options: &MachineOptions,
    needs: Needs,
    images: &Images,
) -> Result<Machine> {
    progress::show("booting the machine");
    let machine = match folder.map(MachineFolder::create).transpose()? {
        Some(folder) => Machine::join(&folder, options, needs, images, background::supervisor)?,
        None => Machine::throwaway(options, needs, images)?,
    };
    let held = machine.clone();
    scope.defer(move || {
        held.leave();
        Ok(())
    });
    invite(machine.debugger())?;
    Ok(machine)
}

/// Tells the user how to reach a machine that waits for a debugger.
fn invite(debugger: Option<&Debugger>) -> Result<()> {
    let Some(command) = debugger.map(Debugger::command) else { return Ok(()) };
    stdio::note(format_args!("the machine waits at reset until gdb continues it:\n  {command}"))
}

/// Starts a guest that lasts until the process ends.
pub fn start_guest(
    scope: &Scope,
    prepared: PreparedGuest,
    machine: &Machine,
    name: &str,
    owner: &Owner,
    console: Option<PipeWriter>,
) -> Result<Arc<Guest>> {
    let guest = Arc::new(prepared.start(machine, name, owner, console)?);
    let held = Arc::clone(&guest);
    scope.defer(move || held.stop());
    progress::show("booting the guest");
    Ok(guest)
}
