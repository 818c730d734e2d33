//! The guest's `/init`. It runs the commands that its owner sends, and never reads the console.
//!
//! Run by hand, it is the guest's [`tool`] for secrets, tokens and sealing.

mod approval;
mod disk;
mod driver;
mod grant;
mod identity;
mod link;
mod mapper;
mod orphan;
mod root;
mod seal;
mod sealed;
mod token;
mod tool;
mod ultracall;

use std::convert::Infallible;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use redoubt_channel::Purpose;
use redoubt_channel::agent::{Session, accept};
use redoubt_init::{command, network, system};
use redoubt_protocol::guest::GUEST_ADDRESS;
use redoubt_protocol::mux::Stream;
use redoubt_protocol::stream::Duplex;

use crate::identity::{Agent, Stay};

const NAME: &str = "redoubt-guest";
/// How many streams may be open and not yet the owner's. Each can hold a window of memory, and the
/// host is not to choose when the kernel kills a command for want of it.
const MAX_STRANGERS: usize = 64;

fn main() -> ExitCode {
    if system::is_init() {
        system::run(NAME, serve);
    }
    tool::run()
}

fn serve() -> Result<Infallible> {
    root::enter()?;
    let agent = Arc::new(Agent::establish()?);
    // A user's kernel may have no driver for the card, and commands run all the same.
    if let Err(error) = network::configure("eth0", GUEST_ADDRESS) {
        eprintln!("{NAME}: there is no network: eth0: {error}");
    }
    let uart = link::open_uart()?;
    link::serve(&uart, agent.is_movable, |has_moved| {
        let stay = Arc::new(Stay::new(Arc::clone(&agent), has_moved));
        move |stream: Stream| {
            // The peer may be the host, which is owed no reason. The owner has been told.
            let _ = handle(&stream, &stay);
            stream.close();
        }
    })
}

fn handle(stream: &Stream, stay: &Stay) -> Result<()> {
    static STRANGERS: AtomicUsize = AtomicUsize::new(0);
    let has_room = STRANGERS.fetch_add(1, Ordering::Relaxed) < MAX_STRANGERS;
    let session = has_room.then(|| accept(stream.clone(), stream, stay));
    STRANGERS.fetch_sub(1, Ordering::Relaxed);
    let Session { purpose, approval, reader, writer } = session.context("too many strangers")??;
    if let Some(approval) = approval {
        approval::keep(&approval);
    }
    match purpose {
        Purpose::Command => {
            sealed::admit_owner();
            let (reader, writer) = orphan::shelter(stream, reader, writer);
            command::serve_with_default(reader, writer, sealed::command_for_owner);
        }
        Purpose::Visit => command::serve_status(writer, sealed::command()?),
        Purpose::PowerOff => system::power_off(),
    }
    Ok(())
}
