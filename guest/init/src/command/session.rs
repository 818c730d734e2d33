//! Moving bytes between a running command and its client.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::thread;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use redoubt_protocol::command::{KILLED_BY_SIGNAL, Output, Pipe};
use redoubt_protocol::message::{MAX_CHUNK, send};

use super::inbox::Inbox;
use super::streams::Streams;
use crate::process::Process;

/// Ctrl-D.
const END_OF_FILE: u8 = 4;

/// More than Linux buffers for a terminal.
const TERMINAL_CAPACITY: usize = 1 << 20;

/// Serves `process` until it ends and all that it wrote has been sent. Returns its exit status.
pub fn run(
    process: &Process,
    streams: Streams,
    inbox: &Inbox,
    client: &mut impl Write,
) -> io::Result<u8> {
    let mut session = Session {
        streams,
        client,
        unwritten: VecDeque::new(),
        in_mid_line: false,
        buffer: vec![0; MAX_CHUNK],
    };
    // A broken connection must not look to any process like the end of its input.
    session.serve(process, inbox).inspect_err(|_| {
        process.kill_group();
        if let (Some(stdin), None) = (session.streams.stdin.take(), &session.streams.terminal) {
            hold_in_background(stdin);
        }
    })
}

struct Session<'a, W> {
    streams: Streams,
    client: &'a mut W,
    /// Input that has left the inbox, and that the command's stdin has had no room for.
    unwritten: VecDeque<u8>,
    in_mid_line: bool,
    buffer: Vec<u8>,
}

impl<W: Write> Session<'_, W> {
    fn serve(&mut self, process: &Process, inbox: &Inbox) -> io::Result<u8> {
        while self.wait(process, inbox)? {
            self.write_stdin();
            self.obey(inbox)?;
            self.forward(Pipe::Stdout)?;
            self.forward(Pipe::Stderr)?;
        }
        if let Some(failure) = inbox.open().failure.take() {
            return Err(failure);
        }
        self.drain(Pipe::Stdout)?;
        self.drain(Pipe::Stderr)?;
        Ok(shell_status(process.wait()))
    }

    /// Sleeps until there is something to do. Returns whether the process still runs.
    fn wait(&self, process: &Process, inbox: &Inbox) -> io::Result<bool> {
        let Streams { stdin, stdout, stderr, .. } = &self.streams;
        let outputs = stdout.iter().chain(stderr).map(File::as_fd);
        let readable = [process.as_fd(), inbox.as_fd()].into_iter().chain(outputs);
        let mut watched: Vec<_> = readable.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        if let Some(stdin) = stdin.as_ref().filter(|_| !self.unwritten.is_empty()) {
            watched.push(PollFd::new(stdin.as_fd(), PollFlags::POLLOUT));
        }
        match poll(&mut watched, PollTimeout::NONE) {
            Ok(_) | Err(Errno::EINTR) => Ok(watched[0].any() != Some(true)),
            Err(error) => Err(error.into()),
        }
    }

    fn write_stdin(&mut self) {
        let (bytes, _) = self.unwritten.as_slices();
        let Some(stdin) = self.streams.stdin.as_mut().filter(|_| !bytes.is_empty()) else {
            return;
        };
        match stdin.write(bytes) {
            Ok(length) => drop(self.unwritten.drain(..length)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // The command has closed its stdin. The client's window now fills, which stops it.
            Err(_) => self.streams.stdin = None,
        }
    }

    fn obey(&mut self, inbox: &Inbox) -> io::Result<()> {
        let mut pending = inbox.open();
        if let (Some(terminal), Some(size)) = (&self.streams.terminal, pending.resize.take()) {
            terminal.resize(size)?;
        }
        if !self.unwritten.is_empty() {
            return Ok(());
        }
        let Some(&last) = pending.stdin.last() else {
            if std::mem::take(&mut pending.close_stdin) {
                self.close_stdin();
            }
            return Ok(());
        };
        self.in_mid_line = !matches!(last, b'\n' | b'\r');
        self.unwritten = std::mem::take(&mut pending.stdin).into();
        drop(pending);
        send(self.client, &Output::Consumed(self.unwritten.len() as u32))
    }

    fn close_stdin(&mut self) {
        if self.streams.terminal.is_none() {
            self.streams.stdin = None;
            return;
        }
        // In the middle of a line, the first Ctrl-D only ends the line.
        if self.in_mid_line {
            self.unwritten.push_back(END_OF_FILE);
        }
        self.unwritten.push_back(END_OF_FILE);
    }

    /// Sends the client one chunk of an output, if it has any. Returns the chunk's length.
    fn forward(&mut self, pipe: Pipe) -> io::Result<usize> {
        let output = self.streams.output(pipe);
        let Some(file) = output else { return Ok(0) };
        match file.read(&mut self.buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // A terminal's end of file is `EIO`.
            Ok(0) | Err(_) => *output = None,
            Ok(length) => {
                send(self.client, &Output::Data(pipe, self.buffer[..length].to_vec()))?;
                return Ok(length);
            }
        }
        Ok(0)
    }

    /// Sends what the ended process left in an output. That is at most the output's capacity, so
    /// a background child that keeps on writing cannot keep the session open.
    fn drain(&mut self, pipe: Pipe) -> io::Result<()> {
        let Some(file) = self.streams.output(pipe) else { return Ok(()) };
        let mut left =
            fcntl(file, FcntlArg::F_GETPIPE_SZ).map_or(TERMINAL_CAPACITY, |size| size as usize);
        while left > 0 {
            match self.forward(pipe)? {
                0 => break,
                length => left = left.saturating_sub(length),
            }
        }
        if let (Some(file), None) = (self.streams.output(pipe).take(), &self.streams.terminal) {
            discard_in_background(file);
        }
        Ok(())
    }
}

/// Keeps a pipe open for the background child that holds it, which `SIGPIPE` would otherwise kill.
fn discard_in_background(mut pipe: File) {
    if fcntl(&pipe, FcntlArg::F_SETFL(OFlag::empty())).is_ok() {
        let _ = thread::Builder::new().spawn(move || io::copy(&mut pipe, &mut io::sink()));
    }
}

/// Keeps the writing end of a pipe open until it has no reader, such as a child in another group.
fn hold_in_background(pipe: File) {
    // Only the thread closes it, so it stays open if there is no thread.
    let pipe = ManuallyDrop::new(pipe);
    let _ = thread::Builder::new().spawn(move || {
        let pipe = ManuallyDrop::into_inner(pipe);
        let mut errors = [PollFd::new(pipe.as_fd(), PollFlags::empty())];
        while poll(&mut errors, PollTimeout::NONE) == Err(Errno::EINTR) {}
    });
}

pub fn shell_status(status: ExitStatus) -> u8 {
    match status.signal() {
        Some(signal) => KILLED_BY_SIGNAL | signal as u8,
        None => status.code().map_or(u8::MAX, |code| code as u8),
    }
}
