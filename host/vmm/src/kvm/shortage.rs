//! Waiting for a host that has no memory for a page. Whoever has taken it may soon give it back.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::NO_MEMORY;

const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

/// How long a vCPU has waited lately.
#[derive(Default)]
pub struct Shortage {
    waited: Duration,
    last: Option<Instant>,
}

impl Shortage {
    /// Returns when it is time to try again, and fails once that has been in vain for too long.
    pub fn wait(&mut self) -> Result<()> {
        if self.last.is_some_and(|last| last.elapsed() > PATIENCE) {
            self.waited = Duration::ZERO;
        }
        ensure!(self.waited < PATIENCE, NO_MEMORY);
        thread::sleep(PAUSE);
        (self.waited, self.last) = (self.waited + PAUSE, Some(Instant::now()));
        Ok(())
    }
}
