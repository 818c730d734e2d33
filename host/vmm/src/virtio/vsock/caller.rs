//! A program on the host that has connected, and has yet to name the guest's port.

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;

const MAX_LINE: usize = "CONNECT 4294967295".len();

pub struct Caller {
    pub socket: UnixStream,
    line: Vec<u8>,
}

pub enum Greeting {
    Incomplete,
    Port(u32),
    Bad,
}

impl Caller {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, line: Vec::new() }
    }

    /// Reads `CONNECT PORT\n`, a byte at a time because what follows belongs to the stream.
    pub fn read_greeting(&mut self) -> Greeting {
        loop {
            let mut byte = [0];
            match self.socket.read(&mut byte) {
                Ok(1) if byte == *b"\n" => {
                    return self.port().map_or(Greeting::Bad, Greeting::Port);
                }
                Ok(1) if self.line.len() < MAX_LINE => self.line.extend(byte),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Greeting::Incomplete,
                _ => return Greeting::Bad,
            }
        }
    }

    fn port(&self) -> Option<u32> {
        str::from_utf8(&self.line).ok()?.strip_prefix("CONNECT ")?.parse().ok()
    }
}
