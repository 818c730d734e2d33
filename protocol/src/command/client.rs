//! The launcher's side of a command.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::{Arc, Condvar, Mutex};
use std::time::UNIX_EPOCH;

use super::{Command, Input, NOT_FOUND, Opening, Output, Pipe, STDIN_WINDOW, TerminalSize};
use crate::message::{MAX_CHUNK, invalid, printable, receive, send, send_first};
use crate::sync::{lock, wait_while};

/// Runs `command` at the other end of a stream, given as its two directions.
///
/// If the stream ends before the command does, the agent kills the command's process group.
pub fn start<R: Read>(
    reader: R,
    mut writer: impl Write + Send + 'static,
    command: &Command,
) -> io::Result<(Controls, Events<R>)> {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    send_first(&mut writer, &Opening { command, now })?;
    let window = Arc::<Window>::default();
    let controls = Controls { writer: Arc::new(Mutex::new(writer)), window: Arc::clone(&window) };
    Ok((controls, Events { reader, window }))
}

/// Waits until a sealed image's own command runs. If it never does, the error has the cause.
pub fn receive_started(reader: &mut impl Read) -> io::Result<()> {
    let mut complaint = String::new();
    let cause = loop {
        match receive(reader)? {
            Output::Started => return Ok(()),
            Output::Data(_, line) => complaint = String::from_utf8_lossy(&line).into_owned(),
            Output::Consumed(_) => return Err(invalid("the agent gave input to no command")),
            Output::Failed(reason) => break reason,
            Output::Exited(status) => {
                // Only the owner is told the program's name.
                let plain =
                    if status == NOT_FOUND { "it was not found" } else { "it cannot be run" };
                let reason = complaint.trim().strip_prefix("redoubt: ").unwrap_or(plain);
                break format!("{reason} (status {status})");
            }
        }
    };
    Err(io::Error::other(printable(&cause)))
}

/// Acts on a running command. Each thread can have a clone.
#[derive(Clone)]
pub struct Controls {
    writer: Arc<Mutex<dyn Write + Send>>,
    window: Arc<Window>,
}

impl Controls {
    /// Writes to standard input. It blocks while the command does not read, so another thread must
    /// be calling [`Events::wait`]. It fails once the command has ended.
    pub fn write_stdin(&self, bytes: &[u8]) -> io::Result<()> {
        bytes.chunks(MAX_CHUNK).try_for_each(|chunk| {
            self.window.reserve(chunk.len())?;
            self.send(&Input::Stdin(chunk.to_vec()))
        })
    }

    /// Ends standard input. On a terminal, this types the end-of-file character.
    pub fn close_stdin(&self) -> io::Result<()> {
        self.send(&Input::CloseStdin)
    }

    /// Resizes the command's terminal.
    pub fn resize(&self, size: TerminalSize) -> io::Result<()> {
        self.send(&Input::Resize(size))
    }

    /// Sends a signal, by its number in Linux, to the command's process group.
    pub fn signal(&self, number: u8) -> io::Result<()> {
        self.send(&Input::Signal(number))
    }

    fn send(&self, input: &Input) -> io::Result<()> {
        send(&mut &mut *lock(&self.writer), input)
    }
}

/// What a command did.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// It wrote these bytes.
    Data(Pipe, Vec<u8>),
    /// It ended with this status, and all its output has been reported.
    Exited(u8),
}

/// The events of a running command.
pub struct Events<R> {
    reader: R,
    window: Arc<Window>,
}

impl<R: Read> Events<R> {
    /// Waits for the next event. There is none after [`Event::Exited`] or an error.
    pub fn wait(&mut self) -> io::Result<Event> {
        let event = self.receive();
        if !matches!(event, Ok(Event::Data(..))) {
            self.window.close();
        }
        event
    }

    /// As [`receive_started`]. It comes before any other call.
    pub fn started(&mut self) -> io::Result<()> {
        receive_started(&mut self.reader)
    }

    fn receive(&mut self) -> io::Result<Event> {
        loop {
            match receive(&mut self.reader)? {
                Output::Data(pipe, bytes) => return Ok(Event::Data(pipe, bytes)),
                Output::Consumed(length) => self.window.release(length as usize)?,
                Output::Started => {}
                Output::Exited(status) => return Ok(Event::Exited(status)),
                Output::Failed(reason) => return Err(io::Error::other(printable(&reason))),
            }
        }
    }
}

impl<R> Drop for Events<R> {
    fn drop(&mut self) {
        self.window.close();
    }
}

#[derive(Default)]
struct Window {
    state: Mutex<WindowState>,
    changed: Condvar,
}

#[derive(Default)]
struct WindowState {
    in_flight: usize,
    closed: bool,
}

impl Window {
    fn reserve(&self, length: usize) -> io::Result<()> {
        let mut state = wait_while(&self.changed, lock(&self.state), |state| {
            state.in_flight + length > STDIN_WINDOW && !state.closed
        });
        if state.closed {
            return Err(io::Error::new(ErrorKind::BrokenPipe, "the command has ended"));
        }
        state.in_flight += length;
        Ok(())
    }

    fn release(&self, length: usize) -> io::Result<()> {
        let mut state = lock(&self.state);
        state.in_flight = state
            .in_flight
            .checked_sub(length)
            .ok_or_else(|| invalid("the agent consumed more input than was sent"))?;
        self.changed.notify_all();
        Ok(())
    }

    fn close(&self) {
        lock(&self.state).closed = true;
        self.changed.notify_all();
    }
}
