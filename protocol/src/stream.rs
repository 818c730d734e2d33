//! Two-way byte streams, and joining two of them.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::message::MAX_CHUNK;

/// A byte stream that one thread can read while another writes, and that closes one way at a time.
pub trait Duplex: Sync {
    /// As [`Read::read`].
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize>;
    /// As [`Write::write_all`].
    fn send(&self, bytes: &[u8]) -> io::Result<()>;
    /// Gives the peer the end of file after what has been sent. The other direction stays open.
    fn finish(&self);
    /// Ends both directions, and wakes every thread that waits on this stream.
    fn close(&self);
}

macro_rules! socket_is_duplex {
    ($socket:ty) => {
        // `shutdown` fails only when the peer has gone, which is as good.
        impl Duplex for $socket {
            fn receive(mut self: &Self, buffer: &mut [u8]) -> io::Result<usize> {
                self.read(buffer)
            }

            fn send(mut self: &Self, bytes: &[u8]) -> io::Result<()> {
                self.write_all(bytes)
            }

            fn finish(&self) {
                let _ = self.shutdown(Shutdown::Write);
            }

            fn close(&self) {
                let _ = self.shutdown(Shutdown::Both);
            }
        }
    };
}

socket_is_duplex!(TcpStream);
socket_is_duplex!(UnixStream);

/// Copies each stream to the other, the end of file included, until both directions have ended.
///
/// When one side vanishes, the other still gets all that it had sent, and is then closed.
pub fn relay(left: &dyn Duplex, right: &dyn Duplex) {
    let other_has_ended = AtomicBool::new(false);
    let close_both = || [left, right].iter().for_each(|side| side.close());
    let pump = |from: &dyn Duplex, to: &dyn Duplex| {
        let mut buffer = vec![0; MAX_CHUNK];
        copy(from, to, &mut buffer);
        if other_has_ended.swap(true, Ordering::Relaxed) {
            return close_both();
        }
        // If `to` has vanished, `from` may not read its last words until it has finished writing.
        while from.receive(&mut buffer).is_ok_and(|length| length > 0) {}
    };
    thread::scope(|scope| match thread::Builder::new().spawn_scoped(scope, || pump(left, right)) {
        Ok(_) => pump(right, left),
        Err(_) => close_both(),
    });
}

fn copy(from: &dyn Duplex, to: &dyn Duplex, buffer: &mut [u8]) {
    loop {
        match from.receive(buffer) {
            Ok(0) => return to.finish(),
            Ok(length) if to.send(&buffer[..length]).is_err() => return,
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(_) => return to.close(),
        }
    }
}
