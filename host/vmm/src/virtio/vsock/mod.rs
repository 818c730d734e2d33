//! The socket device (virtio 1.2, section 5.10), for streams that the host opens.

mod caller;
mod connection;
mod packet;

use std::collections::VecDeque;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};

use virtio_bindings::virtio_ids::VIRTIO_ID_VSOCK;

use self::caller::{Caller, Greeting};
use self::connection::Connection;
use self::packet::{GUEST_CID, HEADER_SIZE, Header, Operation, Ports};
use super::saved::Held;
use super::{Description, Device, DriverError, Queue};
use crate::poll::{Ready, Watch};

const RECEIVE: usize = 0;
const TRANSMIT: usize = 1;

/// Further callers wait in the listener's backlog.
const MAX_SOCKETS: usize = 512;
/// A guest that never takes its refusals stops getting them.
const MAX_REFUSALS: usize = 1024;
const MAX_PAYLOAD: usize = 64 << 10;
/// Lower ports are privileged, and `u32::MAX` means any port.
const HOST_PORTS: std::ops::Range<u32> = 1024..u32::MAX;

/// The vsock device.
pub struct Vsock {
    listener: UnixListener,
    callers: Vec<Caller>,
    /// In the order of their turns to send to the guest.
    connections: VecDeque<Connection>,
    /// Resets owed for packets that belong to no connection.
    refusals: VecDeque<Ports>,
    last_port: u32,
    payload: Vec<u8>,
}

impl Vsock {
    /// Makes a device that takes the host's connections from `listener`.
    pub fn new(listener: UnixListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener,
            callers: Vec::new(),
            connections: VecDeque::new(),
            refusals: VecDeque::new(),
            last_port: 0,
            payload: vec![0; MAX_PAYLOAD],
        })
    }

    fn has_room(&self) -> bool {
        self.callers.len() + self.connections.len() < MAX_SOCKETS
    }

    fn greet_callers(&mut self, ready: &Ready) {
        if ready.has_input(&self.listener)
            && let Ok((socket, _)) = self.listener.accept()
            && socket.set_nonblocking(true).is_ok()
        {
            self.callers.push(Caller::new(socket));
        }
        for mut caller in std::mem::take(&mut self.callers) {
            match caller.read_greeting() {
                Greeting::Incomplete => self.callers.push(caller),
                Greeting::Port(port) => self.connect(caller.socket, port),
                Greeting::Bad => {}
            }
        }
    }

    /// Host ports go round, so that a late packet does not meet a new connection.
    fn connect(&mut self, socket: UnixStream, guest: u32) {
        let is_free = |port: &u32| self.connections.iter().all(|other| other.ports.host != *port);
        let later_ports = HOST_PORTS.start.max(self.last_port + 1)..HOST_PORTS.end;
        if let Some(host) = later_ports.chain(HOST_PORTS).find(is_free) {
            self.last_port = host;
            self.connections.push_back(Connection::new(socket, Ports { host, guest }));
        }
    }

    fn take_from_guest(&mut self, queue: &mut Queue) -> Result<(), DriverError> {
        while let Some(mut request) = queue.pop()? {
            if let Some(header) = Header::read(&mut request.input)? {
                match self
                    .connections
                    .iter_mut()
                    .find(|connection| connection.ports == header.ports)
                {
                    Some(connection) => connection.take_packet(&header, &mut request.input),
                    None if header.operation == Operation::Reset => {}
                    None if self.refusals.len() == MAX_REFUSALS => {}
                    None => self.refusals.push_back(header.ports),
                }
            }
            queue.complete(request, &[])?;
        }
        Ok(())
    }

    fn give_to_guest(&mut self, queue: &mut Queue) -> Result<(), DriverError> {
        while let Some(request) = queue.pop()? {
            let room =
                request.output.available_bytes().checked_sub(HEADER_SIZE).ok_or(DriverError)?;
            let Some(header) = self.next_packet(room.min(MAX_PAYLOAD)) else {
                queue.put_back(request);
                break;
            };
            queue.complete(
                request,
                &[&header.to_bytes(), &self.payload[..header.length as usize]],
            )?;
        }
        Ok(())
    }

    fn next_packet(&mut self, room: usize) -> Option<Header> {
        if let Some(ports) = self.refusals.pop_front() {
            return Some(Header::reset(ports));
        }
        (0..self.connections.len()).find_map(|_| {
            self.connections.rotate_left(1);
            self.connections.back_mut()?.next_packet(&mut self.payload[..room])
        })
    }
}

impl Device for Vsock {
    fn describe(&self) -> Description {
        Description {
            id: VIRTIO_ID_VSOCK,
            features: 0,
            // Linux sends up to 64 KiB in two descriptors, so about 2 MiB are in flight at most.
            // The third queue is for events, of which there are none.
            queue_sizes: &[64, 64, 8],
            config: GUEST_CID.to_le_bytes().into(),
            driver_spins: false,
        }
    }

    fn serve(&mut self, queues: &mut [Queue], ready: &Ready) -> Result<(), DriverError> {
        self.take_from_guest(&mut queues[TRANSMIT])?;
        self.connections.iter_mut().for_each(|connection| connection.serve_socket(ready));
        self.greet_callers(ready);
        self.give_to_guest(&mut queues[RECEIVE])?;
        self.connections.retain(|connection| !connection.is_finished());
        Ok(())
    }

    fn watches(&self) -> Vec<Watch> {
        let listener = self.has_room().then(|| Watch::input(&self.listener));
        let callers = self.callers.iter().map(|caller| Watch::input(&caller.socket));
        callers
            .chain(listener)
            .chain(self.connections.iter().filter_map(Connection::watch))
            .collect()
    }

    fn stop(&mut self) {
        self.connections.clear();
        self.refusals.clear();
    }

    fn save(&self) -> Held {
        let open = self.connections.iter().map(|connection| &connection.ports);
        let owed = open.chain(&self.refusals).take(MAX_REFUSALS);
        let connections = owed.map(|ports| (ports.host, ports.guest)).collect();
        Held::Vsock { connections, last_port: self.last_port }
    }

    fn restore(&mut self, held: Held) -> bool {
        let Held::Vsock { connections, last_port } = held else { return false };
        if connections.len() > MAX_REFUSALS || last_port == HOST_PORTS.end {
            return false;
        }
        self.refusals =
            connections.into_iter().map(|(host, guest)| Ports { host, guest }).collect();
        self.last_port = last_port;
        true
    }
}
