//! The conversation with the host's command for PALs.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind, Read},
    sync::mpsc,
    thread,
};

use anyhow::{Error, Result};
use redoubt_protocol::{
    command::{ByteBuf, Command, Event, Events, Pipe},
    message::{receive_reply, send, send_first},
    pal::{COMMAND, Job, Report},
};

use crate::{Machine, PalState};

/// Has the host do `job`, and returns its last report.
pub fn ask(machine: &Machine, job: &Job, state: &mut PalState) -> Result<Report> {
    let lost = |error: io::Error| match error.kind() {
        ErrorKind::Other => Error::new(error).context("the host refused"),
        _ => machine.explain(Error::new(error).context("lost the host's command for PALs")),
    };
    let command = Command { argv: COMMAND.map(ByteBuf::from).into(), ..Command::default() };
    let (controls, events) = machine.connect_agent()?.start(&command).map_err(lost)?;
    let mut stdout = Stdout { events, pending: VecDeque::new() };

    // Writing blocks unless this thread reads meanwhile. If it fails, so does the reading.
    let (stdin, queue) = mpsc::channel::<Vec<u8>>();
    thread::spawn(move || queue.iter().try_for_each(|message| controls.write_stdin(&message)));
    let (mut request, mut stored) = (Vec::new(), Vec::new());
    send_first(&mut request, job)?;
    send(&mut stored, &())?;

    let _ = stdin.send(request);
    loop {
        match receive_reply(&mut stdout).map_err(lost)? {
            Report::Sealed(sealed) => state.replace(sealed)?,
            last => return Ok(last),
        }
        let _ = stdin.send(stored.clone());
    }
}

struct Stdout<R> {
    events: Events<R>,
    pending: VecDeque<u8>,
}

impl<R: Read> Read for Stdout<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.pending.is_empty() {
            match self.events.wait()? {
                Event::Data(Pipe::Stdout, bytes) => self.pending.extend(bytes),
                Event::Data(Pipe::Stderr, _) => {}
                Event::Exited(status) => {
                    let cause = format!("it ended with status {status}");
                    return Err(io::Error::new(ErrorKind::BrokenPipe, cause));
                }
            }
        }
        self.pending.read(buffer)
    }
}
