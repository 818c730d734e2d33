//! Where the vCPUs' threads wait while the guest is paused.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::{UNPOISONED, lock};

/// A signal is lost if it comes just before a thread enters the guest, so another follows.
const KICK_INTERVAL: Duration = Duration::from_millis(5);

/// It starts closed.
#[derive(Default)]
pub struct Gate {
    is_open: AtomicBool,
    waiting: Mutex<usize>,
    changed: Condvar,
}

impl Gate {
    /// Whether the threads may run.
    pub fn is_open(&self) -> bool {
        self.is_open.load(SeqCst)
    }

    /// Returns when the gate is open.
    pub fn pass(&self) {
        let mut waiting = lock(&self.waiting);
        *waiting += 1;
        self.changed.notify_all();
        *self.changed.wait_while(waiting, |_| !self.is_open()).expect(UNPOISONED) -= 1;
    }

    /// Lets every thread go on.
    pub fn open(&self) {
        let _waiting = lock(&self.waiting);
        self.is_open.store(true, SeqCst);
        self.changed.notify_all();
    }

    /// Closes the gate, and repeats `kick` until all the `threads` wait at it.
    pub fn close(&self, threads: usize, patience: Duration, kick: impl Fn()) -> Result<()> {
        let deadline = Instant::now() + patience;
        let mut waiting = lock(&self.waiting);
        self.is_open.store(false, SeqCst);
        while *waiting < threads {
            ensure!(Instant::now() < deadline, "a CPU waits for its console, and does not stop");
            kick();
            waiting = self.changed.wait_timeout(waiting, KICK_INTERVAL).expect(UNPOISONED).0;
        }
        Ok(())
    }
}
