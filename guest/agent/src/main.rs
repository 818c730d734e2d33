//! The guest's `/init`. It runs the commands that its owner sends, and never reads the console.
//!
//! Run by hand, it is the guest's [`tool`] for tokens and sealing.

mod approval;
mod driver;
mod identity;
mod link;
mod seal;
mod token;
mod tool;

use std::convert::Infallible;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use redoubt_channel::Purpose;
use redoubt_channel::agent::{Session, accept};
use redoubt_init::{command, network, system};
use redoubt_protocol::guest::GUEST_ADDRESS;
use redoubt_protocol::mux::Stream;
use redoubt_protocol::stream::Duplex;

use crate::identity::Agent;

const NAME: &str = "redoubt-guest";

fn main() -> ExitCode {
    if system::is_init() {
        system::run(NAME, serve);
    }
    tool::run()
}

fn serve() -> Result<Infallible> {
    let agent = Arc::new(Agent::establish()?);
    // A user's kernel may have no driver for the card, and commands run all the same.
    if let Err(error) = network::configure("eth0", GUEST_ADDRESS) {
        eprintln!("{NAME}: there is no network: eth0: {error}");
    }
    let uart = link::open_uart()?;
    system::serve(&link::listen(&uart)?, move |stream| {
        // The peer may be the host, which is owed no reason. The owner has been told.
        let _ = handle(&stream, &agent);
        stream.close();
    })
}

fn handle(stream: &Stream, agent: &Agent) -> Result<()> {
    let Session { purpose, approval, reader, writer } = accept(stream.clone(), stream, agent)?;
    if let Some(approval) = approval {
        approval::keep(&approval);
    }
    match purpose {
        Purpose::Command => command::serve(reader, writer),
        Purpose::PowerOff => system::power_off(),
    }
    Ok(())
}
