//! One stream between a Unix socket on the host and a port in the guest.
//!
//! Its two directions end separately, and each delivers all its data first. Data for the guest
//! stays in the socket until the guest has credit for it. Data for the host waits here, and the
//! credit that the guest is given bounds it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use virtio_queue::Reader;

use super::packet::{Credit, Header, Operation, Ports, WILL_NOT_RECEIVE, WILL_NOT_SEND};
use crate::poll::{Ready, Watch};

/// The most bytes that wait here for the host.
const BUFFER_SIZE: u32 = 256 << 10;

/// Linux also counts about this much for each unread packet, and drops the connection when that
/// sum outgrows its buffer. So many small writes to a slow reader must wait, though it has credit.
const PACKET_OVERHEAD: u32 = 1024;
const MAX_UNREAD_PACKETS: u32 = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The guest has not been asked yet.
    New,
    Requested,
    Established,
    /// The guest broke the protocol, and is owed a reset.
    Aborted,
    /// One side has sent a reset, and no packet follows it.
    Reset,
}

pub struct Connection {
    pub ports: Ports,
    socket: UnixStream,
    phase: Phase,
    hung_up: bool,
    /// The shutdown flags that the guest has been sent.
    announced: u32,
    to_guest: ToGuest,
    to_host: ToHost,
}

#[derive(Default)]
struct ToGuest {
    socket_has_input: bool,
    sent: u32,
    /// The value of `sent` after each packet that the guest has not yet read.
    unread: VecDeque<u32>,
    credit: Credit,
    ended: bool,
}

#[derive(Default)]
struct ToHost {
    waiting: VecDeque<u8>,
    forwarded: u32,
    /// The value of `forwarded` that the guest knows.
    reported: u32,
    report_requested: bool,
    guest_has_finished: bool,
    ended: bool,
}

impl Connection {
    pub fn new(socket: UnixStream, ports: Ports) -> Self {
        let (to_guest, to_host) = Default::default();
        Self { ports, socket, phase: Phase::New, hung_up: false, announced: 0, to_guest, to_host }
    }

    pub fn is_finished(&self) -> bool {
        self.phase == Phase::Reset && self.to_host.ended
    }

    pub fn watch(&self) -> Option<Watch> {
        let input = !self.to_guest.socket_has_input && !self.to_guest.ended;
        let output = !self.to_host.waiting.is_empty();
        (!self.hung_up).then(|| Watch::new(&self.socket, input, output))
    }

    /// Takes note of the socket's state, and writes to it what it will take.
    pub fn serve_socket(&mut self, ready: &Ready) {
        self.to_guest.socket_has_input |= ready.has_input(&self.socket);
        self.hung_up |= ready.has_hung_up(&self.socket);
        let to_host = &mut self.to_host;
        let failed =
            to_host.forward(&self.socket).is_err_and(|error| error.kind() != ErrorKind::WouldBlock);
        let drained = to_host.guest_has_finished && to_host.waiting.is_empty();
        if (self.hung_up || failed || drained) && !to_host.ended {
            to_host.ended = true;
            to_host.waiting.clear();
            let _ = self.socket.shutdown(Shutdown::Write);
        }
    }

    /// Takes a packet from the guest.
    pub fn take_packet(&mut self, header: &Header, payload: &mut Reader) {
        self.to_guest.credit = header.credit;
        match (self.phase, header.operation) {
            (Phase::Reset, _) => {}
            (_, Operation::Reset) => self.close(Phase::Reset),
            (Phase::Requested, Operation::Response) => match self.socket.write_all(b"OK\n") {
                Ok(()) => self.phase = Phase::Established,
                Err(_) => self.close(Phase::Aborted),
            },
            (Phase::Established, Operation::Data) => {
                if !self.to_host.accept(header.length, payload) {
                    self.close(Phase::Aborted);
                }
            }
            (Phase::Established, Operation::Shutdown) => self.take_shutdown(header.flags),
            (Phase::Established, Operation::CreditRequest) => self.to_host.report_requested = true,
            (Phase::Established, Operation::CreditUpdate) => {}
            _ => self.close(Phase::Aborted),
        }
    }

    fn take_shutdown(&mut self, flags: u32) {
        self.to_host.guest_has_finished |= flags & WILL_NOT_SEND != 0;
        if flags & WILL_NOT_RECEIVE != 0 {
            self.to_guest.ended = true;
            let _ = self.socket.shutdown(Shutdown::Read);
        }
    }

    fn close(&mut self, phase: Phase) {
        self.take_shutdown(WILL_NOT_RECEIVE | WILL_NOT_SEND);
        self.phase = phase;
    }

    /// The next packet for the guest, if there is one. Its payload goes in `payload`.
    pub fn next_packet(&mut self, payload: &mut [u8]) -> Option<Header> {
        let (operation, length) = match self.phase {
            Phase::New => (Operation::Request, 0),
            Phase::Requested if self.hung_up => (Operation::Reset, 0),
            Phase::Established => match self.to_guest.read(&self.socket, payload) {
                0 => (self.next_control()?, 0),
                length => (Operation::Data, length),
            },
            Phase::Aborted => (Operation::Reset, 0),
            Phase::Requested | Phase::Reset => return None,
        };
        let mut flags = 0;
        match operation {
            Operation::Request => self.phase = Phase::Requested,
            Operation::Reset => self.close(Phase::Reset),
            Operation::Shutdown => {
                flags = self.shutdown_flags();
                self.announced = flags;
            }
            _ => {}
        }
        Some(Header { ports: self.ports, operation, flags, length, credit: self.to_host.report() })
    }

    fn next_control(&self) -> Option<Operation> {
        // The guest can still read what it has received, after a reset.
        if self.to_guest.ended && (self.to_host.ended || self.to_host.guest_has_finished) {
            return Some(Operation::Reset);
        }
        if self.shutdown_flags() != self.announced {
            return Some(Operation::Shutdown);
        }
        // Linux sends no more than its own buffer's size either, however much credit it has.
        let window = BUFFER_SIZE.min(self.to_guest.credit.allocated);
        let unreported = self.to_host.forwarded.wrapping_sub(self.to_host.reported);
        (self.to_host.report_requested || unreported > window / 4)
            .then_some(Operation::CreditUpdate)
    }

    fn shutdown_flags(&self) -> u32 {
        let send = if self.to_guest.ended { WILL_NOT_SEND } else { 0 };
        send | if self.to_host.ended { WILL_NOT_RECEIVE } else { 0 }
    }
}

impl ToGuest {
    /// The most bytes that the next packet may carry.
    fn window(&mut self) -> u32 {
        let (sent, Credit { allocated, forwarded }) = (self.sent, self.credit);
        let in_flight = sent.wrapping_sub(forwarded);
        while self.unread.pop_front_if(|end| sent.wrapping_sub(*end) >= in_flight).is_some() {}
        let max_unread = (allocated / PACKET_OVERHEAD).clamp(1, MAX_UNREAD_PACKETS);
        if self.unread.len() < max_unread as usize {
            allocated.saturating_sub(in_flight)
        } else {
            0
        }
    }

    /// Reads as much as the guest has room for, and returns how much that was.
    fn read(&mut self, mut socket: &UnixStream, payload: &mut [u8]) -> u32 {
        let room = payload.len().min(self.window() as usize);
        if self.ended || !self.socket_has_input || room == 0 {
            return 0;
        }
        match socket.read(&mut payload[..room]) {
            Ok(length @ 1..) => {
                self.sent = self.sent.wrapping_add(length as u32);
                self.unread.push_back(self.sent);
                return length as u32;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.socket_has_input = false,
            _ => self.ended = true,
        }
        0
    }
}

impl ToHost {
    /// Queues data from the guest. Returns false if the guest had no right to send it.
    fn accept(&mut self, length: u32, payload: &mut Reader) -> bool {
        let room = BUFFER_SIZE as usize - self.waiting.len();
        if self.guest_has_finished || length as usize > room.min(payload.available_bytes()) {
            return false;
        }
        // Data can cross with the news that the host has stopped reading.
        self.ended || io::copy(&mut payload.take(length.into()), &mut self.waiting).is_ok()
    }

    fn forward(&mut self, mut socket: &UnixStream) -> io::Result<()> {
        while !self.waiting.is_empty() {
            let length = socket.write(self.waiting.as_slices().0)?;
            self.waiting.drain(..length);
            self.forwarded = self.forwarded.wrapping_add(length as u32);
        }
        Ok(())
    }

    /// The credit for a packet to the guest: every packet carries it.
    fn report(&mut self) -> Credit {
        self.reported = self.forwarded;
        self.report_requested = false;
        Credit { allocated: BUFFER_SIZE, forwarded: self.forwarded }
    }
}
