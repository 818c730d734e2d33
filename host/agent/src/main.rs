//! The KVM host's `/init`. It starts guests for the launcher, and relays streams to them.
//!
//! Run by hand, it is the attacker of the isolation demonstration. Run by the launcher, it runs a PAL.

mod agent_link;
mod disks;
mod guest;
mod launch;
mod memory;
mod network;
mod pal;
mod port;
mod requests;
mod search;
mod swap;
mod tickets;
mod tpm;
mod upload;
mod vmm;

use std::convert::Infallible;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use redoubt_init::system;
use redoubt_protocol::mux::Listener;

use crate::requests::Host;

const NAME: &str = "redoubt-host";

const USAGE: &str = "\
usage: redoubt-host search-memory HEX

Searches all the host's RAM for 16 to 256 bytes, given in hexadecimal.";

fn main() -> ExitCode {
    if system::is_init() {
        system::run(NAME, serve);
    }
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let report = match &arguments[..] {
        [verb, hex] if verb == "search-memory" => search::search_ram(&hex.to_string_lossy()),
        [verb] if verb == redoubt_protocol::pal::COMMAND[1] => {
            return pal::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match report {
        Ok(report) => {
            println!("{report}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{NAME}: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn serve() -> Result<Infallible> {
    memory::return_freed_buffers();
    swap::turn_on()?;
    let host = Arc::new(Host::new()?);
    let port = port::open().context("cannot open the launcher's port")?;
    let listener = Listener::new(port.try_clone()?, port).context("cannot greet the launcher")?;
    system::serve(&listener, move |stream| host.handle(&stream))
}
