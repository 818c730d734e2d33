//! A 16550 UART that loses no byte in either direction.

use std::io::{self, Read, Write};
use std::sync::{Condvar, Mutex};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use vm_superio::serial::{NoEvents, SerialState};
use vm_superio::{Serial, Trigger};
use vmm_sys_util::eventfd::EventFd;

use crate::bus::Registers;
use crate::lock;

const DATA: u8 = 0;
const INTERRUPT_IDENTIFICATION: u8 = 2;
const LINE_STATUS: u8 = 5;

const RECEIVE_INTERRUPT_ENABLED: u8 = 1 << 0;
const REQUEST_TO_SEND: u8 = 1 << 1;
const LOOPBACK: u8 = 1 << 4;

const FIFO_SIZE: usize = 64;
const MAX_HELD_OUTPUT: usize = 4096;

struct Edge(EventFd);

impl Trigger for Edge {
    type E = io::Error;

    fn trigger(&self) -> io::Result<()> {
        self.0.write(1)
    }
}

/// One port.
pub struct Uart {
    port: Mutex<Port>,
    input_wanted: Condvar,
}

struct Port {
    /// Its writer holds output until a burst ends, to spare the host a system call for each byte.
    chip: Serial<Edge, NoEvents, Vec<u8>>,
    output: Box<dyn Write + Send>,
    /// The guest's interrupt handler has not finished with the last input. More input now could
    /// outlast the handler's quota, and `Serial` raises no second interrupt for the rest.
    handling_input: bool,
    is_paused: bool,
}

/// A paused port, as a stream carries it.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    /// The registers, and the input that the guest has not read.
    #[serde(with = "ChipFields")]
    pub chip: SerialState,
    handling_input: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SerialState")]
struct ChipFields {
    baud_divisor_low: u8,
    baud_divisor_high: u8,
    interrupt_enable: u8,
    interrupt_identification: u8,
    line_control: u8,
    line_status: u8,
    modem_control: u8,
    modem_status: u8,
    scratch: u8,
    in_buffer: Vec<u8>,
}

impl Uart {
    /// Makes a port that signals `interrupt` and writes to `output`.
    pub fn new(interrupt: EventFd, output: impl Write + Send + 'static) -> Self {
        let chip = Serial::new(Edge(interrupt), Vec::new());
        let port = Port { chip, output: Box::new(output), handling_input: false, is_paused: false };
        Self { port: Mutex::new(port), input_wanted: Condvar::new() }
    }

    /// Feeds `input` to the guest, at the guest's pace, until it ends or fails.
    pub fn receive_from(&self, mut input: impl Read) {
        let mut chunk = [0; FIFO_SIZE];
        while let Ok(length @ 1..) = input.read(&mut chunk) {
            let wanted = self.input_wanted.wait_while(lock(&self.port), |port| !port.wants_input());
            let Ok(mut port) = wanted else { return };
            port.handling_input = true;
            // The FIFO is empty, so all of the chunk fits.
            let _ = port.chip.enqueue_raw_bytes(&chunk[..length]);
        }
    }

    /// Passes on any output that is still held.
    pub fn flush(&self) {
        lock(&self.port).flush();
    }

    /// Takes no more input until [`Self::resume`].
    pub fn pause(&self) {
        let mut port = lock(&self.port);
        port.is_paused = true;
        port.flush();
    }

    /// Undoes [`Self::pause`].
    pub fn resume(&self) {
        lock(&self.port).is_paused = false;
        self.input_wanted.notify_one();
    }

    /// The state of a paused port.
    pub fn save(&self) -> Saved {
        let port = lock(&self.port);
        Saved { chip: port.chip.state(), handling_input: port.handling_input }
    }

    /// Makes this a paused copy of another port.
    pub fn restore(&self, saved: Saved) -> Result<()> {
        let mut port = lock(&self.port);
        let interrupt = Edge(port.chip.interrupt_evt().0.try_clone()?);
        let chip = Serial::from_state(&saved.chip, interrupt, NoEvents, Vec::new());
        port.chip = chip.ok().context("it holds more input than fits")?;
        (port.handling_input, port.is_paused) = (saved.handling_input, true);
        Ok(())
    }

    /// A driver sends a burst by polling `LINE_STATUS` and writing `DATA`. Anything else ends it.
    fn end_burst(&self, port: &mut Port) {
        port.flush();
        if port.wants_input() {
            self.input_wanted.notify_one();
        }
    }
}

impl Registers for Uart {
    fn read(&self, offset: u64, data: &mut [u8]) {
        let (Ok(register), Some(value)) = (u8::try_from(offset), data.first_mut()) else { return };
        let mut port = lock(&self.port);
        *value = port.chip.read(register);
        if register == INTERRUPT_IDENTIFICATION && port.chip.fifo_capacity() == FIFO_SIZE {
            port.handling_input = false;
        }
        if !matches!(register, DATA | LINE_STATUS) {
            self.end_burst(&mut port);
        }
    }

    fn write(&self, offset: u64, data: &[u8]) {
        let (Ok(register), Some(&value)) = (u8::try_from(offset), data.first()) else { return };
        let mut port = lock(&self.port);
        // Neither a `Vec` nor an irqfd refuses a write.
        let _ = port.chip.write(register, value);
        if register != DATA || value == b'\n' || port.chip.writer().len() >= MAX_HELD_OUTPUT {
            self.end_burst(&mut port);
        }
    }
}

impl Port {
    /// Linux empties the FIFO when it opens a port, and only then sets these bits.
    fn wants_input(&self) -> bool {
        let state = self.chip.state();
        !self.handling_input
            && !self.is_paused
            && state.in_buffer.is_empty()
            && state.interrupt_enable & RECEIVE_INTERRUPT_ENABLED != 0
            && state.modem_control & (REQUEST_TO_SEND | LOOPBACK) == REQUEST_TO_SEND
    }

    fn flush(&mut self) {
        // If the other end has gone, the line is simply unplugged.
        let _ = self.output.write_all(self.chip.writer());
        self.chip.writer_mut().clear();
    }
}
