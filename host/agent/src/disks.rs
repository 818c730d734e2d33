//! Disks that the launcher serves. Each is relayed to a socket, which a VMM inherits.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use redoubt_protocol::host::DiskId;
use redoubt_protocol::message::send_reply;
use redoubt_protocol::mux::Stream;
use redoubt_protocol::stream::{Duplex, relay};
use redoubt_protocol::sync::lock;

#[derive(Default)]
pub struct Disks {
    /// The VMM's end of each disk that no guest has taken.
    offered: Mutex<BTreeMap<DiskId, UnixStream>>,
    last: AtomicU64,
}

impl Disks {
    /// Offers the disk behind `server`, and relays it until the server or the VMM has gone.
    pub fn attach(&self, mut server: &Stream) -> Result<()> {
        let id = DiskId(self.last.fetch_add(1, Ordering::Relaxed) + 1);
        let (ours, vmms) = UnixStream::pair()?;
        lock(&self.offered).insert(id, vmms);
        if send_reply(&mut server, Ok(id)).is_ok() {
            relay(server, &NeverHalfOpen(ours));
        }
        lock(&self.offered).remove(&id);
        Ok(())
    }

    /// Takes offered disks for a guest.
    pub fn take(&self, ids: &[DiskId]) -> Result<Vec<UnixStream>> {
        let mut offered = lock(&self.offered);
        ids.iter()
            .map(|id| offered.remove(id).context("a disk is not attached, or is in use"))
            .collect()
    }
}

/// Ends the relay with the server's end of file: a disk that nobody took has no VMM to do so.
struct NeverHalfOpen(UnixStream);

impl Duplex for NeverHalfOpen {
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.receive(buffer)
    }

    fn send(&self, bytes: &[u8]) -> io::Result<()> {
        self.0.send(bytes)
    }

    fn finish(&self) {
        self.close();
    }

    fn close(&self) {
        self.0.close();
    }
}
