//! The VMM's side of `redoubt_protocol::transfer`: its control socket, and a realm's arrival.

mod export;
pub mod import;
mod state;

use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use redoubt_protocol::message::{receive_first, send_reply};
use redoubt_protocol::transfer::Request;
use serde::Serialize;
use serde_bytes::ByteBuf;

use self::export::Exporter;
use crate::ending::Ending;
use crate::machine::Machine;

/// Serves each connection on a thread of its own, for as long as the VMM lasts.
pub fn serve(listener: &UnixListener, machine: Arc<Machine>) -> Result<Ending> {
    let exporter = Arc::new(Exporter::new(machine.clone()));
    loop {
        let (mut peer, _) = listener.accept().context("the control socket failed")?;
        let (machine, exporter) = (machine.clone(), exporter.clone());
        // Without a thread the peer sees its connection end, which is no reason to end the guest.
        let _ = thread::Builder::new().name("control".into()).spawn(move || {
            if let Err(error) = answer(&mut peer, &machine, &exporter) {
                refuse(&mut peer, &error);
            }
        });
    }
}

fn answer(peer: &mut UnixStream, machine: &Machine, exporter: &Exporter) -> Result<()> {
    match receive_first(peer)? {
        Request::Export(purpose) => exporter.export(peer, &purpose),
        Request::ClosingAgain => exporter.repeat_closing(peer),
        Request::Audit { challenge } => reply(peer, ByteBuf::from(machine.vm.audit(challenge)?)),
    }
}

fn reply(peer: &mut UnixStream, value: impl Serialize) -> Result<()> {
    Ok(send_reply(peer, Ok(value))?)
}

/// The peer may have gone, which may even be the error.
fn refuse(peer: &mut UnixStream, error: &anyhow::Error) {
    let _ = send_reply::<()>(peer, Err(error));
}
