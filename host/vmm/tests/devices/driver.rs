//! A small virtio driver, which tests can make misbehave.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use redoubt_layout::map::{RAM_BASE, UNPROTECTED_BIT};
use redoubt_vmm::bus::Registers;
use redoubt_vmm::memory::{self, Memory};
use redoubt_vmm::virtio::{Device, Transport};
use virtio_bindings::virtio_config::*;
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::{VRING_DESC_F_NEXT, VRING_DESC_F_WRITE};
use virtio_queue::desc::split::Descriptor;
use vm_memory::{Bytes, GuestAddress};
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

use crate::eventually;

pub const RAM: Range<u64> = RAM_BASE..RAM_BASE + (64 << 20);
pub const RING_SIZE: u16 = 8;
pub const NEXT: u16 = VRING_DESC_F_NEXT as u16;
pub const WRITE: u16 = VRING_DESC_F_WRITE as u16;

/// Each queue has a page at the start of RAM, with these parts.
const AVAILABLE: u64 = 0x400;
const USED: u64 = 0x800;
pub const BUFFERS: u64 = RAM_BASE + 0x1_0000;

pub fn ring(queue: usize) -> u64 {
    RAM_BASE + 0x1000 * queue as u64
}

/// But for [`Driver::add_buffer`], it has at most one request in each queue, at descriptor 0.
pub struct Driver {
    pub transport: Arc<Transport>,
    pub memory: Memory,
    pub interrupt: EventFd,
    submitted: [u16; 3],
}

impl Driver {
    /// Attaches to `device` as a realm would, and leaves it in reset.
    pub fn attach(device: impl Device + 'static) -> Self {
        let memory = memory::map(&RAM).unwrap();
        let interrupt = EventFd::new(EFD_NONBLOCK).unwrap();
        let line = interrupt.try_clone().unwrap();
        let transport = Arc::new(Transport::new(Box::new(device), memory, line, true).unwrap());
        let served = transport.clone();
        thread::spawn(move || served.run());
        Self { transport, memory, interrupt, submitted: [0; 3] }
    }

    pub fn start(device: impl Device + 'static) -> Self {
        let mut driver = Self::attach(device);
        driver.restart();
        driver
    }

    pub fn restart(&mut self) {
        self.restart_without(0);
    }

    pub fn restart_without(&mut self, features: u64) {
        self.negotiate(self.offered_features() & !features);
        self.submitted = [0; 3];
        for queue in 0..self.submitted.len() {
            self.store(ring(queue), &[0; 0x1000]);
            self.write(VIRTIO_MMIO_QUEUE_SEL, queue as u32);
            self.write(VIRTIO_MMIO_QUEUE_NUM, RING_SIZE.into());
            for (low, offset) in [
                (VIRTIO_MMIO_QUEUE_DESC_LOW, 0),
                (VIRTIO_MMIO_QUEUE_AVAIL_LOW, AVAILABLE),
                (VIRTIO_MMIO_QUEUE_USED_LOW, USED),
            ] {
                self.write(low, (ring(queue) + offset) as u32);
                self.write(low + 4, (UNPROTECTED_BIT >> 32) as u32);
            }
            self.write(VIRTIO_MMIO_QUEUE_READY, 1);
        }
        self.write(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_DRIVER_OK);
    }

    pub fn offered_features(&self) -> u64 {
        let word = |index| {
            self.write(VIRTIO_MMIO_DEVICE_FEATURES_SEL, index);
            u64::from(self.read(VIRTIO_MMIO_DEVICE_FEATURES)) << (32 * index)
        };
        word(0) | word(1)
    }

    /// Resets the device, and returns whether it accepts `features`.
    pub fn negotiate(&self, features: u64) -> bool {
        self.write(VIRTIO_MMIO_STATUS, 0);
        for index in 0..2 {
            self.write(VIRTIO_MMIO_DRIVER_FEATURES_SEL, index);
            self.write(VIRTIO_MMIO_DRIVER_FEATURES, (features >> (32 * index)) as u32);
        }
        self.write(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_FEATURES_OK);
        self.read(VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_FEATURES_OK != 0
    }

    pub fn read(&self, register: u32) -> u32 {
        let mut word = [0; 4];
        self.transport.read(register.into(), &mut word);
        u32::from_le_bytes(word)
    }

    pub fn write(&self, register: u32, value: u32) {
        self.transport.write(register.into(), &value.to_le_bytes());
    }

    pub fn store(&self, address: u64, bytes: &[u8]) {
        self.memory.write_slice(bytes, GuestAddress(address)).unwrap();
    }

    pub fn needs_reset(&self) -> bool {
        self.read(VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET != 0
    }

    /// Asks for an interrupt when the request with this number, counted from 0, completes.
    pub fn set_used_event(&self, queue: usize, request: u16) {
        self.store(ring(queue) + AVAILABLE + 4 + 2 * u64::from(RING_SIZE), &request.to_le_bytes());
    }

    /// Says that `count` more requests are available. The device has had a round on return.
    pub fn publish(&mut self, queue: usize, count: u16) {
        self.submitted[queue] = self.submitted[queue].wrapping_add(count);
        let index = GuestAddress(ring(queue) + AVAILABLE + 2);
        self.memory.store(self.submitted[queue], index, SeqCst).unwrap();
        self.write(VIRTIO_MMIO_QUEUE_NOTIFY, queue as u32);
    }

    pub fn submit_chain(&mut self, queue: usize, chain: &[Descriptor]) {
        for (descriptor, address) in chain.iter().zip((ring(queue)..).step_by(16)) {
            self.memory.write_obj(*descriptor, GuestAddress(address)).unwrap();
        }
        self.publish(queue, 1);
    }

    /// Submits `input` followed by `room` bytes for the device to write.
    pub fn submit(&mut self, queue: usize, input: &[u8], room: usize) {
        let (input_at, output_at) = Self::buffers(queue);
        self.store(input_at, input);
        let chain = [
            Descriptor::new(input_at, input.len() as u32, NEXT, 1),
            Descriptor::new(output_at, room as u32, WRITE, 0),
        ];
        self.submit_chain(queue, &chain);
    }

    /// Submits `room` bytes for the device to write, beside those that are waiting.
    pub fn add_buffer(&mut self, queue: usize, room: u32) {
        let slot = self.submitted[queue] % RING_SIZE;
        let descriptor = Descriptor::new(Self::added_buffer(queue, slot.into()), room, WRITE, 0);
        let place = ring(queue) + 16 * u64::from(slot);
        self.memory.write_obj(descriptor, GuestAddress(place)).unwrap();
        self.store(ring(queue) + AVAILABLE + 4 + 2 * u64::from(slot), &slot.to_le_bytes());
        self.publish(queue, 1);
    }

    /// Waits for the added buffer with this number, counted from 0, and returns what it got.
    #[track_caller]
    pub fn filled_buffer(&self, queue: usize, number: u16) -> Vec<u8> {
        eventually(|| (self.completed(queue) > number).then_some(()));
        let entry = ring(queue) + USED + 4 + 8 * u64::from(number % RING_SIZE);
        let [slot, length]: [u32; 2] = self.memory.read_obj(GuestAddress(entry)).unwrap();
        let mut content = vec![0; length as usize];
        let address = GuestAddress(Self::added_buffer(queue, slot));
        self.memory.read_slice(&mut content, address).unwrap();
        content
    }

    fn added_buffer(queue: usize, slot: u32) -> u64 {
        Self::buffers(queue).1 + (u64::from(slot) << 17)
    }

    pub fn completed(&self, queue: usize) -> u16 {
        self.memory.load(GuestAddress(ring(queue) + USED + 2), SeqCst).unwrap()
    }

    pub fn is_complete(&self, queue: usize) -> bool {
        self.completed(queue) == self.submitted[queue]
    }

    /// Waits for the last request, and returns the first `length` bytes of its output buffer.
    #[track_caller]
    pub fn output(&self, queue: usize, length: usize) -> Vec<u8> {
        eventually(|| self.is_complete(queue).then_some(()));
        let mut output = vec![0; length];
        self.memory.read_slice(&mut output, GuestAddress(Self::buffers(queue).1)).unwrap();
        output
    }

    /// Waits for the last request, and returns what the device says that it wrote.
    #[track_caller]
    pub fn reply(&self, queue: usize) -> Vec<u8> {
        self.output(queue, 0);
        let slot = u64::from(self.submitted[queue].wrapping_sub(1) % RING_SIZE);
        let length: u32 =
            self.memory.read_obj(GuestAddress(ring(queue) + USED + 8 + 8 * slot)).unwrap();
        self.output(queue, length as usize)
    }

    /// One buffer is at a plain address and one at an alias, since a realm may use either.
    fn buffers(queue: usize) -> (u64, u64) {
        let input = BUFFERS + (16 << 20) * queue as u64;
        (input, (input + (8 << 20)) | UNPROTECTED_BIT)
    }
}
