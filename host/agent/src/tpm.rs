//! The host's TPM, for answering a key server's challenge. It gives no more than root here has.

use std::fs::File;
use std::io::{self, Read, Write};

use anyhow::{Context, Result};
use redoubt_protocol::message::{receive, send_reply};
use redoubt_protocol::mux::Stream;

/// The kernel flushes what a client of this device has loaded when it closes it.
const DEVICE: &str = "/dev/tpmrm0";
const MAX_RESPONSE_SIZE: usize = 4096;

pub fn open() -> Result<File> {
    File::options().read(true).write(true).open(DEVICE).context("the host has no TPM")
}

/// Passes commands on until `client` ends.
pub fn serve(mut device: File, mut client: &Stream) -> io::Result<()> {
    while let Ok(command) = receive::<Vec<u8>>(&mut client) {
        device.write_all(&command)?;
        let mut response = [0; MAX_RESPONSE_SIZE];
        let size = device.read(&mut response)?;
        send_reply(&mut client, Ok(&response[..size]))?;
    }
    Ok(())
}
