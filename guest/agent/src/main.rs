//! The guest's `/init`. It runs the commands that the launcher sends, and never reads the console.

mod link;

use std::convert::Infallible;
use std::process::ExitCode;

use anyhow::Result;
use redoubt_init::{command, network, system};
use redoubt_protocol::guest::{GUEST_ADDRESS, Request};
use redoubt_protocol::message::receive_first;
use redoubt_protocol::mux::Stream;
use redoubt_protocol::stream::Duplex;

const NAME: &str = "redoubt-guest";

fn main() -> ExitCode {
    if system::is_init() {
        system::run(NAME, serve);
    }
    eprintln!("{NAME} is the guest's /init, and runs only as process 1");
    ExitCode::from(2)
}

fn serve() -> Result<Infallible> {
    // A user's kernel may have no driver for the card, and commands run all the same.
    if let Err(error) = network::configure("eth0", GUEST_ADDRESS) {
        eprintln!("{NAME}: there is no network: eth0: {error}");
    }
    let uart = link::open_uart()?;
    system::serve(&link::listen(&uart)?, handle)
}

fn handle(mut stream: Stream) {
    match receive_first(&mut stream) {
        Ok(Request::Session) => command::serve(stream.clone(), &stream),
        Ok(Request::PowerOff) => system::power_off(),
        Err(error) => eprintln!("{NAME}: bad request from the host: {error}"),
    }
    stream.close();
}
