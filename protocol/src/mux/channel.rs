//! The state of one stream at one end of the link. It does no I/O.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::sync::{Condvar, Mutex};

use super::WINDOW;
use crate::message::invalid;
use crate::sync::{lock, wait_while};

/// Credit goes back in lumps, so that small messages do not each cost a frame in return.
const CREDIT_THRESHOLD: usize = WINDOW / 4;

#[derive(Default)]
pub struct Channel {
    state: Mutex<State>,
    readable: Condvar,
    writable: Condvar,
}

#[derive(Default)]
struct State {
    received: VecDeque<u8>,
    /// Bytes that were read here and for which the peer has had no credit yet.
    consumed: usize,
    /// Bytes that were sent and for which the peer has given no credit yet.
    in_flight: usize,
    peer_finished: bool,
    finished: bool,
    closed: bool,
}

impl Channel {
    /// Waits for data. Returns how much was read, and the credit to send if some is due.
    pub fn read(&self, buffer: &mut [u8]) -> io::Result<(usize, Option<u32>)> {
        let mut state = wait_while(&self.readable, lock(&self.state), |state| {
            state.received.is_empty() && !state.peer_finished && !state.closed
        });
        if state.received.is_empty() && !state.peer_finished {
            return Err(io::Error::new(ErrorKind::ConnectionReset, "the connection was closed"));
        }
        let length = state.received.read(buffer)?;
        state.consumed += length;
        let credit = (state.consumed >= CREDIT_THRESHOLD && !state.closed)
            .then(|| std::mem::take(&mut state.consumed) as u32);
        Ok((length, credit))
    }

    /// Waits until the peer has room, and claims up to `wanted` bytes of it.
    pub fn reserve(&self, wanted: usize) -> io::Result<usize> {
        let mut state = wait_while(&self.writable, lock(&self.state), |state| {
            state.in_flight == WINDOW && !state.finished && !state.closed
        });
        if state.finished || state.closed {
            return Err(io::Error::new(ErrorKind::BrokenPipe, "the connection was closed"));
        }
        let length = wanted.min(WINDOW - state.in_flight);
        state.in_flight += length;
        Ok(length)
    }

    /// Ends writing. Returns whether the peer has to be told.
    pub fn finish(&self) -> bool {
        let mut state = lock(&self.state);
        let was_open = !state.finished && !state.closed;
        state.finished = true;
        self.writable.notify_all();
        was_open
    }

    /// Ends both directions. What has been received can still be read.
    pub fn close(&self) {
        lock(&self.state).closed = true;
        self.readable.notify_all();
        self.writable.notify_all();
    }

    pub fn on_data(&self, data: &[u8]) -> io::Result<()> {
        let mut state = lock(&self.state);
        if state.received.len() + state.consumed + data.len() > WINDOW {
            return Err(invalid("the peer sent more than its window"));
        }
        // A write can lose a race with another thread's `finish`. The end of file is final.
        if !state.peer_finished {
            state.received.extend(data);
        }
        drop(state);
        self.readable.notify_all();
        Ok(())
    }

    pub fn on_credit(&self, bytes: u32) -> io::Result<()> {
        let mut state = lock(&self.state);
        state.in_flight = state
            .in_flight
            .checked_sub(bytes as usize)
            .ok_or_else(|| invalid("the peer gave credit for more than was sent"))?;
        drop(state);
        self.writable.notify_all();
        Ok(())
    }

    pub fn on_finish(&self) {
        lock(&self.state).peer_finished = true;
        self.readable.notify_all();
    }
}
