//! A 16550 UART that loses no byte in either direction.

use std::io::{self, Read, Write};
use std::sync::{Condvar, Mutex};

use vm_superio::serial::NoEvents;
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
}

impl Uart {
    /// Makes a port that signals `interrupt` and writes to `output`.
    pub fn new(interrupt: EventFd, output: impl Write + Send + 'static) -> Self {
        let chip = Serial::new(Edge(interrupt), Vec::new());
        let port = Port { chip, output: Box::new(output), handling_input: false };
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
