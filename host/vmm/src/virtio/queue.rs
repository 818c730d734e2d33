//! A virtqueue, as a device uses it.

use std::io::Write;

use virtio_queue::{DescriptorChain, QueueOwnedT, QueueT, Reader, Writer};

use super::DriverError;
use crate::memory::Memory;

/// A chain of buffers from the driver. All of them lie in guest RAM.
pub struct Request {
    head: u16,
    /// The part that the device reads.
    pub input: Reader<'static>,
    /// The part that the device writes.
    pub output: Writer<'static>,
}

/// One queue of a device.
pub struct Queue {
    pub(super) ring: virtio_queue::Queue,
    memory: Memory,
    /// Requests taken in this round. A driver can make a queue endless, so a round has a limit.
    taken: u16,
    any_completed: bool,
}

/// What is left to do after a round of [`Device::serve`](super::Device::serve).
#[derive(Default)]
pub(super) struct Round {
    pub needs_interrupt: bool,
    pub needs_another: bool,
}

impl Queue {
    pub(super) fn new(memory: Memory, max_size: u16) -> Self {
        let ring = virtio_queue::Queue::new(max_size).expect("a device's sizes are powers of two");
        Self { ring, memory, taken: 0, any_completed: false }
    }

    /// Takes the next request. After `None`, the device is served again when there is one.
    pub fn pop(&mut self) -> Result<Option<Request>, DriverError> {
        if !self.ring.ready() || self.is_at_limit() {
            return Ok(None);
        }
        let mut chain = self.next_chain()?;
        // The driver may have added one just before it saw that a notification is wanted.
        if chain.is_none() && self.ring.enable_notification(self.memory)? {
            chain = self.next_chain()?;
        }
        let Some(chain) = chain else { return Ok(None) };
        self.taken += 1;
        Ok(Some(Request {
            head: chain.head_index(),
            input: chain.clone().reader(self.memory)?,
            output: chain.writer(self.memory)?,
        }))
    }

    /// Leaves the request that was popped last for a later [`Queue::pop`].
    pub fn put_back(&mut self, _request: Request) {
        self.ring.go_to_previous_position();
    }

    /// Writes the parts of `reply` to the request's output, and hands it back to the driver.
    pub fn complete(&mut self, mut request: Request, reply: &[&[u8]]) -> Result<(), DriverError> {
        reply.iter().try_for_each(|part| request.output.write_all(part))?;
        let written = u32::try_from(request.output.bytes_written()).map_err(|_| DriverError)?;
        self.any_completed = true;
        Ok(self.ring.add_used(self.memory, request.head, written)?)
    }

    pub(super) fn end_round(&mut self, round: &mut Round) -> Result<(), DriverError> {
        round.needs_another |= self.is_at_limit();
        self.taken = 0;
        if std::mem::take(&mut self.any_completed) {
            round.needs_interrupt |= self.ring.needs_notification(self.memory)?;
        }
        Ok(())
    }

    fn is_at_limit(&self) -> bool {
        self.taken == self.ring.max_size()
    }

    fn next_chain(&mut self) -> Result<Option<DescriptorChain<Memory>>, DriverError> {
        Ok(self.ring.iter(self.memory)?.next())
    }
}
