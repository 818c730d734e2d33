//! What the client has asked for and the session has not yet done.
//!
//! A thread of its own fills the inbox and never blocks on the command or on its output. So a
//! signal, or the client's disappearance, takes effect whatever else has stalled.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, MutexGuard};

use nix::sys::eventfd::{EfdFlags, EventFd};
use redoubt_protocol::command::{Input, STDIN_WINDOW, TerminalSize};
use redoubt_protocol::message::receive;
use redoubt_protocol::sync::lock;

use crate::process::Process;

/// Its descriptor becomes readable when something has arrived.
pub struct Inbox {
    pending: Mutex<Pending>,
    arrived: EventFd,
}

#[derive(Default)]
pub struct Pending {
    pub stdin: Vec<u8>,
    pub close_stdin: bool,
    pub resize: Option<TerminalSize>,
    /// Why the client is no longer heard.
    pub failure: Option<io::Error>,
}

impl Inbox {
    pub fn new() -> io::Result<Self> {
        let arrived = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self { pending: Mutex::default(), arrived })
    }

    /// Takes the client's messages until it goes or breaks the protocol, and then kills `process`.
    pub fn listen(&self, mut reader: impl Read, process: &Process) {
        let failure = loop {
            if let Err(error) = receive(&mut reader).and_then(|input| self.accept(input, process)) {
                break error;
            }
        };
        lock(&self.pending).failure = Some(failure);
        process.kill_group();
    }

    /// Gives access to what has arrived so far.
    pub fn open(&self) -> MutexGuard<'_, Pending> {
        // This fails when nothing is new.
        let _ = self.arrived.read();
        lock(&self.pending)
    }

    fn accept(&self, input: Input, process: &Process) -> io::Result<()> {
        let mut pending = lock(&self.pending);
        match input {
            Input::Stdin(bytes) if pending.stdin.len() + bytes.len() > STDIN_WINDOW => {
                return Err(io::Error::other("the client sent more input than its window"));
            }
            Input::Stdin(bytes) => pending.stdin.extend(bytes),
            Input::CloseStdin => pending.close_stdin = true,
            Input::Resize(size) => pending.resize = Some(size),
            Input::Signal(number) => process.signal_group(number.into()),
        }
        drop(pending);
        self.arrived.write(1)?;
        Ok(())
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.arrived.as_fd()
    }
}
