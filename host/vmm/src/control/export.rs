//! A realm's way out. Until the hand-over, whatever goes wrong leaves it running.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use redoubt_protocol::message::receive;
use redoubt_protocol::transfer::export::{MAX_PASSES, Progress, Word};
use redoubt_protocol::transfer::{Closing, Header, Part, Purpose};

use super::reply;
use super::state::{HostPart, State};
use crate::ending::Ending;
use crate::kvm::transfer::Batch;
use crate::lock;
use crate::machine::Machine;
use crate::shared::Copier;

pub struct Exporter {
    machine: Arc<Machine>,
    /// Each export holds the lock, and leaves its two ends here if the realm has gone with it.
    handed_over: Mutex<Option<(Header, Closing)>>,
}

impl Exporter {
    pub fn new(machine: Arc<Machine>) -> Self {
        Self { machine, handed_over: Mutex::new(None) }
    }

    pub fn export(&self, peer: &mut UnixStream, purpose: &Purpose) -> Result<()> {
        let machine = &*self.machine;
        let shape = machine.shape.context("the guest is not a realm")?;
        let is_dump = matches!(purpose, Purpose::Dump { .. });
        let mut handed_over = lock(&self.handed_over);
        ensure!(handed_over.is_none(), "the realm has been handed over already");

        let header = Header { shape, monitor: machine.vm.begin_export(purpose)? };
        let shared = (!is_dump).then(|| Copier::new(machine.memory, machine.ram.clone()));
        match (Stream { machine, peer, shared }).follow_words(&header) {
            Ok(Some(closing)) if is_dump => {
                machine.resume();
                reply(peer, closing)
            }
            Ok(Some(closing)) => {
                *handed_over = Some((header, closing.clone()));
                drop(handed_over);
                reply(peer, closing)?;
                self.await_release(peer)
            }
            given_up => {
                let aborted = machine.vm.abort_export();
                machine.resume();
                given_up.and(aborted).and_then(|()| reply(peer, ()))
            }
        }
    }

    pub fn repeat_closing(&self, peer: &mut UnixStream) -> Result<()> {
        let ends = lock(&self.handed_over).clone();
        reply(peer, ends.context("the realm has not been handed over")?)?;
        self.await_release(peer)
    }

    /// The VMM outlives the hand-over until the launcher says that the closing is safe.
    fn await_release(&self, peer: &mut UnixStream) -> Result<()> {
        ensure!(receive::<Word>(peer)? == Word::Release, "the realm has been handed over");
        Ok(self.machine.endings.send(Ending::Moved)?)
    }
}

struct Stream<'a> {
    machine: &'a Machine,
    peer: &'a mut UnixStream,
    /// `None` in a dump, which has only the monitor's records.
    shared: Option<Copier>,
}

impl Stream<'_> {
    /// Returns the closing, or `None` if the launcher gives the stream up.
    fn follow_words(mut self, header: &Header) -> Result<Option<Closing>> {
        reply(self.peer, header)?;
        let (mut passes, mut is_paused) = (0, false);
        loop {
            let pages = match receive(self.peer)? {
                Word::Pass if !is_paused && passes < MAX_PASSES => {
                    passes += 1;
                    self.send_records(Batch::Pages)? + self.send_shared(false)?
                }
                Word::Pause if !is_paused => {
                    is_paused = true;
                    self.pause()?
                }
                Word::HandOver if is_paused => return self.machine.vm.finish_export().map(Some),
                Word::Abort => return Ok(None),
                word => bail!("the word {word:?} is out of order"),
            };
            reply(self.peer, Progress::Done { pages })?;
        }
    }

    fn pause(&mut self) -> Result<u64> {
        self.machine.pause()?;
        self.send_records(Batch::Recs)?;
        let pages = self.send_records(Batch::Pages)?;
        self.send_records(Batch::Map)?;
        let shared = self.send_shared(true)?;
        if self.shared.is_some() {
            send(self.peer, HostPart::State(State::of(self.machine)?).encode()?)?;
        }
        Ok(pages + shared)
    }

    fn send_records(&mut self, batch: Batch) -> Result<u64> {
        let mut count = 0;
        self.machine.vm.export_records(batch, |records| {
            count += records.labels.len() as u64;
            send(self.peer, Part::Records(records))
        })?;
        Ok(count)
    }

    fn send_shared(&mut self, is_last: bool) -> Result<u64> {
        let Some(shared) = &mut self.shared else { return Ok(0) };
        shared.pass(is_last, |pages| send(self.peer, HostPart::Shared(pages).encode()?))
    }
}

fn send(peer: &mut UnixStream, part: Part) -> Result<()> {
    reply(peer, Progress::Part(part))
}
