//! A virtqueue, as a device uses it.

use std::io::Write;
use std::sync::atomic::{Ordering, fence};

use virtio_queue::{DescriptorChain, QueueOwnedT, QueueT, Reader, Writer};
use vm_memory::{Bytes, GuestAddress};

use super::DriverError;
use crate::memory::Memory;

/// Both rings have their flags, their index, their entries, and then an event's index.
const RING_INDEX: u64 = 2;
const RING_ENTRIES: u64 = 4;
const AVAILABLE_ENTRY_SIZE: u64 = 2;
const USED_ENTRY_SIZE: u64 = 8;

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
    /// Requests completed in this round. The driver sees them all at once, when the round ends:
    /// it must never see half of a frame, which is why the ring's own `add_used` will not do.
    completed: u16,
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
        Self { ring, memory, taken: 0, completed: 0 }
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

    /// The most requests that can be waiting.
    pub fn size(&self) -> usize {
        self.ring.size().into()
    }

    /// Leaves the request that was popped last for a later [`Queue::pop`].
    pub fn put_back(&mut self, _request: Request) {
        self.ring.go_to_previous_position();
    }

    /// Writes the parts of `reply` to the request's output, and hands it back to the driver.
    pub fn complete(&mut self, mut request: Request, reply: &[&[u8]]) -> Result<(), DriverError> {
        reply.iter().try_for_each(|part| request.output.write_all(part))?;
        let written = u32::try_from(request.output.bytes_written()).map_err(|_| DriverError)?;
        let (size, next) = (self.ring.size(), self.ring.next_used());
        if request.head >= size {
            return Err(DriverError);
        }
        let entry = [request.head.into(), written].map(u32::to_le);
        let offset = RING_ENTRIES + USED_ENTRY_SIZE * u64::from(next % size);
        self.memory.write_obj(entry, address(self.ring.used_ring(), offset)?)?;
        self.ring.set_next_used(next.wrapping_add(1));
        self.completed += 1;
        Ok(())
    }

    pub(super) fn end_round(&mut self, round: &mut Round) -> Result<(), DriverError> {
        round.needs_another |= self.is_at_limit();
        self.taken = 0;
        let completed = std::mem::take(&mut self.completed);
        if completed > 0 {
            let index = address(self.ring.used_ring(), RING_INDEX)?;
            self.memory.store(self.ring.next_used().to_le(), index, Ordering::Release)?;
            round.needs_interrupt |= self.is_awaited(completed)?;
        }
        Ok(())
    }

    /// Whether the driver has asked for an interrupt for one of the last `count` requests.
    fn is_awaited(&self, count: u16) -> Result<bool, DriverError> {
        if !self.ring.event_idx_enabled() {
            return Ok(true);
        }
        // The driver writes its wish and then reads our index. One of the two must see the other.
        fence(Ordering::SeqCst);
        let offset = RING_ENTRIES + AVAILABLE_ENTRY_SIZE * u64::from(self.ring.size());
        let event =
            self.memory.load(address(self.ring.avail_ring(), offset)?, Ordering::Relaxed)?;
        let newest = self.ring.next_used().wrapping_sub(1);
        Ok(newest.wrapping_sub(u16::from_le(event)) < count)
    }

    fn is_at_limit(&self) -> bool {
        self.taken == self.ring.max_size()
    }

    fn next_chain(&mut self) -> Result<Option<DescriptorChain<Memory>>, DriverError> {
        Ok(self.ring.iter(self.memory)?.next())
    }
}

fn address(ring: u64, offset: u64) -> Result<GuestAddress, DriverError> {
    ring.checked_add(offset).map(GuestAddress).ok_or(DriverError)
}
