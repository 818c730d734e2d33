//! A realm's way in. Everything that can fail comes before the commit, which spends the ticket.

use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail, ensure};
use redoubt_protocol::message::{receive, receive_first};
use redoubt_protocol::transfer::Part;
use redoubt_protocol::transfer::import::{Arrival, Word};

use super::state::HostPart;
use super::{refuse, reply};
use crate::machine::Machine;

/// Fills the paused machine that `build` makes with the realm that `peer` sends, and starts it.
pub fn arrive(
    mut peer: UnixStream,
    build: impl FnOnce(&Arrival) -> Result<Machine>,
) -> Result<Machine> {
    let arrival = receive_first(&mut peer).context(CUT_SHORT);
    let machine = arrival.and_then(|arrival| build(&arrival));
    let machine = machine.and_then(|machine| fill(&mut peer, &machine).map(|()| machine));
    let machine = machine.inspect_err(|error| refuse(&mut peer, error))?;
    machine.resume();
    // This is the only copy of the realm, so it runs whether or not the launcher hears of that.
    let _ = reply(&mut peer, ());
    Ok(machine)
}

const CUT_SHORT: &str = "the realm did not arrive";

fn fill(peer: &mut UnixStream, machine: &Machine) -> Result<()> {
    reply(peer, ())?;
    // Whether the last part has come. A refusal waits here for the launcher to listen.
    let mut is_whole: Result<bool> = Ok(false);
    loop {
        match receive(peer).context(CUT_SHORT)? {
            Word::Part(part) => is_whole = is_whole.and_then(|ended| take(machine, part, ended)),
            Word::CatchUp => {
                is_whole = Ok(is_whole?);
                reply(peer, ())?;
            }
            Word::Prepare => {
                require_whole(is_whole)?;
                is_whole = Ok(true);
                reply(peer, ())?;
            }
            Word::Commit(closing) => {
                require_whole(is_whole)?;
                return machine.vm.commit_import(closing);
            }
        }
    }
}

fn require_whole(is_whole: Result<bool>) -> Result<()> {
    ensure!(is_whole?, "the stream lacks the state of the realm's devices");
    Ok(())
}

/// Returns whether that was the last part.
fn take(machine: &Machine, part: Part, has_ended: bool) -> Result<bool> {
    match part {
        _ if has_ended => bail!("the stream goes on after the state of the realm's devices"),
        Part::Records(records) => machine.vm.import_records(records).map(|()| false),
        Part::Host(bytes) => match HostPart::decode(&bytes)? {
            HostPart::Shared(pages) => pages.restore(machine.memory).map(|()| false),
            HostPart::State(state) => state.restore(machine).map(|()| true),
        },
    }
}
