//! Waiting for file descriptors.
//!
//! A device's thread waits without holding the device's lock, so it names descriptors by number.
//! If a reset closes one meanwhile, the worst result is a wake-up with nothing to do.

use std::io;
use std::os::fd::{AsRawFd, RawFd};

use libc::{POLLERR, POLLHUP, POLLIN, POLLOUT, pollfd};

/// A descriptor, and what to wait for besides its hang-up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Watch {
    descriptor: RawFd,
    events: i16,
}

impl Watch {
    /// Waits for `file` to have input, or room for output, as asked.
    pub fn new(file: &impl AsRawFd, input: bool, output: bool) -> Self {
        let events = if input { POLLIN } else { 0 } | if output { POLLOUT } else { 0 };
        Self { descriptor: file.as_raw_fd(), events }
    }

    /// Waits for `file` to have input.
    pub fn input(file: &impl AsRawFd) -> Self {
        Self::new(file, true, false)
    }
}

/// The descriptors that ended a [`wait`].
#[derive(Default)]
pub struct Ready(Vec<pollfd>);

impl Ready {
    /// Whether reading `file` gives data, the end of the file or an error, without blocking.
    pub fn has_input(&self, file: &impl AsRawFd) -> bool {
        self.has(file, POLLIN | POLLHUP | POLLERR)
    }

    /// Whether `file` can never take output again.
    pub fn has_hung_up(&self, file: &impl AsRawFd) -> bool {
        self.has(file, POLLHUP | POLLERR)
    }

    fn has(&self, file: &impl AsRawFd, events: i16) -> bool {
        self.0.iter().any(|entry| entry.fd == file.as_raw_fd() && entry.revents & events != 0)
    }
}

/// Blocks until one of `watches` is ready.
pub fn wait(watches: &[Watch]) -> io::Result<Ready> {
    let entry = |watch: &Watch| pollfd { fd: watch.descriptor, events: watch.events, revents: 0 };
    let mut entries: Vec<_> = watches.iter().map(entry).collect();
    // SAFETY: the pointer and the count describe `entries`, which outlives the call.
    while unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as libc::nfds_t, -1) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    entries.retain(|entry| entry.revents != 0);
    Ok(Ready(entries))
}
