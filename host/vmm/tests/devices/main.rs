//! The devices, driven through their registers and queues as a guest would, without KVM.

mod block;
mod console;
mod driver;
mod net;
mod options;
mod tpm;
mod transport;
mod uart;
mod vsock;

use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for a device's thread to make `attempt` succeed.
#[track_caller]
fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "the device never answered");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Bytes in which a lost, repeated or swapped block shows.
fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251 + index / 4096) as u8).collect()
}

/// Two ends of a socket, of which the first is the test's and gives up rather than hang.
fn socket_pair() -> (UnixStream, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    ours.set_read_timeout(Some(PATIENCE)).unwrap();
    (ours, theirs)
}
