//! The standard streams, unbuffered, and whatever mode the parent left them in.

use std::{fmt, io, os::fd::BorrowedFd, thread, time::Duration};

use anyhow::{Context, Error, Result};
use redoubt_protocol::{command::Pipe, message::MAX_CHUNK};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
    stdio::{stderr, stdin, stdout},
    termios::isatty,
};

use crate::{progress, scope::Scope, terminal};

/// Raise it when a field goes or changes its meaning. New fields need no new version.
pub const JSON_VERSION: u32 = 1;

const FOREGROUND_CHECK_PERIOD: Duration = Duration::from_millis(200);

/// Nobody reads our output any more, as after `| head`.
#[derive(Debug)]
pub struct ReaderGone;

impl fmt::Display for ReaderGone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the output was closed")
    }
}

impl std::error::Error for ReaderGone {}

/// Writes all of `bytes` to stdout or stderr.
pub fn write(pipe: Pipe, mut bytes: &[u8]) -> Result<()> {
    let (file, name) = match pipe {
        Pipe::Stdout => (stdout(), "stdout"),
        Pipe::Stderr => (stderr(), "stderr"),
    };
    while !bytes.is_empty() {
        match rustix::io::write(file, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::INTR | Errno::AGAIN) => wait_for(file, PollFlags::OUT),
            Err(Errno::PIPE) => return Err(ReaderGone.into()),
            Err(error) => return Err(error).with_context(|| format!("cannot write to {name}")),
        }
    }
    Ok(())
}

/// Writes a line to stdout.
pub fn print(line: impl fmt::Display) -> Result<()> {
    write(Pipe::Stdout, format!("{line}\n").as_bytes())
}

/// Tells the user something in a line on stderr.
pub fn note(text: impl fmt::Display) -> Result<()> {
    progress::clear();
    write(Pipe::Stderr, format!("redoubt: {text}\n").as_bytes())
}

/// Writes the one object of a verb's `--json` to stdout, with the version of its form.
pub fn print_json(object: serde_json::Value) -> Result<()> {
    write(Pipe::Stdout, json_output(object).as_bytes())
}

/// What [`print_json`] writes.
pub fn json_output(mut object: serde_json::Value) -> String {
    object["version"] = JSON_VERSION.into();
    format!("{object:#}\n")
}

/// Passes standard input to `send` in the background, until that fails. At its end, `send` gets
/// `None`. If it cannot be read, the run fails: the command must not take a part for the whole.
pub fn forward_input(
    scope: &Scope,
    mut send: impl FnMut(Option<&[u8]>) -> io::Result<()> + Send + 'static,
) {
    let (scope, is_terminal) = (scope.clone(), isatty(stdin()));
    thread::spawn(move || {
        let mut buffer = vec![0; MAX_CHUNK];
        loop {
            wait_for(stdin(), PollFlags::IN);
            // Reading would stop a background job, even if its command wants no input.
            if terminal::in_background() {
                thread::sleep(FOREGROUND_CHECK_PERIOD);
                continue;
            }
            match rustix::io::read(stdin(), &mut buffer[..]) {
                Err(Errno::INTR | Errno::AGAIN) => {}
                // `nohup` leaves stdin open only for writing.
                Ok(0) | Err(Errno::BADF) => return send(None),
                Err(Errno::IO) if is_terminal => return send(None),
                Err(error) => {
                    scope.fail(Error::new(error).context("cannot read stdin"));
                    return Ok(());
                }
                Ok(length) => send(Some(&buffer[..length]))?,
            }
        }
    });
}

/// An error here shows again in the read or write that follows.
fn wait_for(file: BorrowedFd, readiness: PollFlags) {
    let _ = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&file, readiness)], None));
}
