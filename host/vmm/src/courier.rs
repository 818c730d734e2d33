//! The device that carries an encrypted program's package in, and its results out.

use std::io::{self, Read, Write};
use std::sync::Mutex;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use redoubt_program::mailbox::{self, BUFFER, BUFFER_SIZE, NAP_TIME, Refusal};
use vm_memory::{Bytes, GuestAddress};

use crate::bus::Registers;
use crate::ending::Ending;
use crate::lock;
use crate::memory::Memory;

/// The registers of [`redoubt_program::mailbox`].
pub struct Courier<P, R> {
    memory: Memory,
    package: Mutex<P>,
    results: Mutex<R>,
    /// The time since 1970 at `started`. The host has no clock of its own that knows it.
    date: Duration,
    started: Instant,
    endings: Sender<Ending>,
}

impl<P: Read, R: Write> Courier<P, R> {
    /// A refusal, or a misuse of the device, goes to `endings`.
    pub fn new(
        memory: Memory,
        (package, results): (P, R),
        date: Duration,
        endings: Sender<Ending>,
    ) -> Self {
        let (package, results) = (Mutex::new(package), Mutex::new(results));
        Self { memory, package, results, date, started: Instant::now(), endings }
    }

    fn receive(&self, size: u64) -> Result<()> {
        let mut bytes = buffer(size)?;
        io::copy(&mut lock(&self.package).by_ref().take(size), &mut bytes.as_mut_slice())
            .context("cannot read the package")?;
        Ok(self.memory.write_slice(&bytes, GuestAddress(BUFFER))?)
    }

    fn send(&self, size: u64) -> Result<()> {
        let mut bytes = buffer(size)?;
        self.memory.read_slice(&mut bytes, GuestAddress(BUFFER))?;
        lock(&self.results).write_all(&bytes).context("cannot pass the results on")
    }
}

fn buffer(size: u64) -> Result<Vec<u8>> {
    ensure!(size <= BUFFER_SIZE as u64, "the runtime names more than its buffer holds");
    Ok(vec![0; size as usize])
}

impl<P: Read + Send, R: Write + Send> Registers for Courier<P, R> {
    fn read(&self, offset: u64, data: &mut [u8]) {
        if let (mailbox::DATE, Ok(data)) = (offset, <&mut [u8; 8]>::try_from(data)) {
            let now = self.date.saturating_add(self.started.elapsed());
            *data = (now.as_nanos() as u64).to_le_bytes();
        }
    }

    fn write(&self, offset: u64, data: &[u8]) {
        let Ok(value) = data.try_into().map(u64::from_le_bytes) else { return };
        let ending = match offset {
            mailbox::RECEIVE => self.receive(value).err().map(Ending::Failed),
            mailbox::SEND => self.send(value).err().map(Ending::Failed),
            mailbox::NAP => return thread::sleep(NAP_TIME),
            mailbox::REFUSE => {
                Some(Ending::Declined(Refusal::from_code(value).unwrap_or(Refusal::Crashed)))
            }
            _ => None,
        };
        if let Some(ending) = ending {
            // Nobody listens once the guest has ended in another way.
            let _ = self.endings.send(ending);
        }
    }
}
