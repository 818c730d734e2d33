//! The agent's side of [`redoubt_protocol::command`].

mod inbox;
mod launch;
mod session;
mod streams;

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::thread;

use redoubt_protocol::command::{Command, Opening, Output, Pipe};
use redoubt_protocol::message::{receive_first, send};

use self::inbox::Inbox;
use self::streams::Streams;
use crate::system;

/// Runs the command that a client sends, and returns when the client has been told how it ended.
///
/// The caller then closes the stream, which ends the thread that holds `reader`.
pub fn serve(reader: impl Read + Send + 'static, mut writer: impl Write) {
    let last = match run(reader, &mut writer) {
        Ok(status) => Output::Exited(status),
        Err(error) => Output::Failed(format!("the agent cannot run the command: {error}")),
    };
    // A client that has gone needs no answer.
    let _ = send(&mut writer, &last);
}

fn run(mut reader: impl Read + Send + 'static, writer: &mut impl Write) -> io::Result<u8> {
    let Opening::<Command> { command, now } = receive_first(&mut reader)?;
    system::set_clock_once(now);
    let inbox = Arc::new(Inbox::new()?);
    let (streams, child_streams) = Streams::new(command.terminal)?;
    let process = match launch::launch(&command, child_streams) {
        Ok(process) => process,
        Err(failure) => {
            let line = format!("redoubt: {}\n", failure.reason);
            send(writer, &Output::Data(Pipe::Stderr, line.into_bytes()))?;
            return Ok(failure.status);
        }
    };
    let listen = {
        let (inbox, process) = (Arc::clone(&inbox), process.clone());
        move || inbox.listen(reader, &process)
    };
    thread::Builder::new().spawn(listen).inspect_err(|_| process.kill_group())?;
    session::run(&process, streams, &inbox, writer)
}
