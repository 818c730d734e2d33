//! The guest's console output, watched for a kernel panic.
//!
//! A realm has no other way to report one: with RMM 1.0, a panic and a reboot are the same PSCI
//! call, and a distribution's kernel has no `pvpanic` driver built in.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use crate::lock;

const PANIC_PREFIX: &str = "Kernel panic - not syncing: ";

/// How much of each line is looked at.
const MAX_LINE: usize = 256;

/// A writer that the UART and the virtio console share.
#[derive(Clone)]
pub struct ConsoleOutput(Arc<Mutex<State>>);

struct State {
    destination: Box<dyn Write + Send>,
    line: String,
    panic: Option<String>,
}

impl ConsoleOutput {
    /// Passes everything on to `destination`, unchanged.
    pub fn new(destination: impl Write + Send + 'static) -> Self {
        let destination = Box::new(destination);
        Self(Arc::new(Mutex::new(State { destination, line: String::new(), panic: None })))
    }

    /// The reason for the last panic printed, in printable ASCII.
    pub fn panic(&self) -> Option<String> {
        lock(&self.0).panic.clone()
    }
}

impl Write for ConsoleOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = lock(&self.0);
        bytes.iter().for_each(|&byte| state.watch(byte));
        // A guest outlives the reader of its console.
        let _ = state.destination.write_all(bytes).and_then(|()| state.destination.flush());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl State {
    fn watch(&mut self, byte: u8) {
        match byte {
            b'\n' => {
                if let Some((_, reason)) = self.line.split_once(PANIC_PREFIX) {
                    self.panic = Some(reason.into());
                }
                self.line.clear();
            }
            b' '..=b'~' if self.line.len() < MAX_LINE => self.line.push(byte.into()),
            _ => {}
        }
    }
}
