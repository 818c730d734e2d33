//! The console device (virtio 1.2, section 5.3), with one port.

use std::fs::File;
use std::io::{self, Read};

use virtio_bindings::virtio_ids::VIRTIO_ID_CONSOLE;

use super::saved::Held;
use super::{Description, Device, DriverError, Queue};
use crate::console::ConsoleOutput;
use crate::poll::{Ready, Watch};

const RECEIVE: usize = 0;
const TRANSMIT: usize = 1;

/// The most bytes that one request may print. Linux sends at most 32 KiB.
const MAX_OUTPUT: usize = 1 << 20;

/// The most input that waits here.
const MAX_HELD: usize = 4096;

/// `hvc0`.
pub struct Console {
    /// `None` once it has ended.
    input: Option<File>,
    /// Input that waits for the driver's buffers.
    held: Vec<u8>,
    output: ConsoleOutput,
}

impl Console {
    /// Makes a console. It reads `input` only when that would not block.
    pub fn new(input: File, output: ConsoleOutput) -> Self {
        Self { input: Some(input), held: Vec::new(), output }
    }

    fn read_input(&mut self, ready: &Ready) {
        let Some(input) = self.input.as_mut().filter(|input| ready.has_input(*input)) else {
            return;
        };
        let mut chunk = [0; MAX_HELD];
        match input.read(&mut chunk) {
            Ok(length @ 1..) => self.held.extend(&chunk[..length]),
            _ => self.input = None,
        }
    }
}

impl Device for Console {
    fn describe(&self) -> Description {
        Description {
            id: VIRTIO_ID_CONSOLE,
            features: 0,
            // Linux fills the receive queue with whole pages, which a realm has to bounce.
            queue_sizes: &[8, 8],
            config: Vec::new(),
            driver_spins: true,
        }
    }

    fn serve(&mut self, queues: &mut [Queue], ready: &Ready) -> Result<(), DriverError> {
        while let Some(mut request) = queues[TRANSMIT].pop()? {
            if request.input.available_bytes() > MAX_OUTPUT {
                return Err(DriverError);
            }
            io::copy(&mut request.input, &mut self.output)?;
            queues[TRANSMIT].complete(request, &[])?;
        }
        self.read_input(ready);
        while !self.held.is_empty()
            && let Some(request) = queues[RECEIVE].pop()?
        {
            let length = self.held.len().min(request.output.available_bytes());
            queues[RECEIVE].complete(request, &[&self.held[..length]])?;
            self.held.drain(..length);
        }
        Ok(())
    }

    fn watches(&self) -> Vec<Watch> {
        self.input.iter().filter(|_| self.held.is_empty()).map(Watch::input).collect()
    }

    fn save(&self) -> Held {
        Held::Console(self.held.clone())
    }

    fn restore(&mut self, held: Held) -> bool {
        let Held::Console(input) = held else { return false };
        self.held = input;
        self.held.len() <= MAX_HELD
    }
}
