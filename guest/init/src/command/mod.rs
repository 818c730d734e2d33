//! The agent's side of [`redoubt_protocol::command`].

mod inbox;
mod launch;
mod session;
mod streams;

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::thread;

use nix::unistd::sync;
use redoubt_protocol::command::{ByteBuf, Command, Opening, Output, Pipe};
use redoubt_protocol::message::{receive_first, send};

use self::inbox::Inbox;
use self::streams::Streams;
use crate::system;

/// Runs the command that a client sends, and returns when the client has been told how it ended.
///
/// The caller then closes the stream, which ends the thread that holds `reader`.
pub fn serve(reader: impl Read + Send + 'static, writer: impl Write) {
    serve_with_default(reader, writer, || Ok(Vec::new()));
}

/// As [`serve`], but a command with no words gets those of `default`.
pub fn serve_with_default(
    reader: impl Read + Send + 'static,
    mut writer: impl Write,
    default: impl FnOnce() -> io::Result<Vec<ByteBuf>>,
) {
    let status = run(reader, &mut writer, default);
    report(writer, status);
}

/// Runs `argv` with no input or output, and sends only its start and its status. The client
/// has no say: the command runs on if it goes.
pub fn serve_status(mut writer: impl Write, argv: Vec<ByteBuf>) {
    let run = || {
        let null = || File::options().read(true).write(true).open("/dev/null");
        let streams = [null()?.into(), null()?.into(), null()?.into()];
        let launched = launch::launch(&Command { argv, ..Command::default() }, streams);
        let status = match launched {
            Ok(process) => {
                let _ = send(&mut writer, &Output::Started);
                session::shell_status(process.wait())
            }
            Err(failure) => failure.status,
        };
        // This client cannot ask for an orderly power-off.
        sync();
        Ok(status)
    };
    let status = run();
    report(writer, status);
}

fn report(mut writer: impl Write, status: io::Result<u8>) {
    let last = match status {
        Ok(status) => Output::Exited(status),
        Err(error) => Output::Failed(format!("the agent cannot run the command: {error}")),
    };
    // A client that has gone needs no answer.
    let _ = send(&mut writer, &last);
}

fn run(
    mut reader: impl Read + Send + 'static,
    writer: &mut impl Write,
    default: impl FnOnce() -> io::Result<Vec<ByteBuf>>,
) -> io::Result<u8> {
    let Opening::<Command> { mut command, now } = receive_first(&mut reader)?;
    let is_default = command.argv.is_empty();
    if is_default {
        command.argv = default()?;
    }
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
    if is_default {
        send(writer, &Output::Started).inspect_err(|_| process.kill_group())?;
    }
    let listen = {
        let (inbox, process) = (Arc::clone(&inbox), process.clone());
        move || inbox.listen(reader, &process)
    };
    thread::Builder::new().spawn(listen).inspect_err(|_| process.kill_group())?;
    session::run(&process, streams, &inbox, writer)
}
