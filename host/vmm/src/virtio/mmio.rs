//! The MMIO transport (virtio 1.2, section 4.2), and the loop that serves a device.

use std::convert::Infallible;
use std::io;
use std::sync::Mutex;

use anyhow::{Context, ensure};
use virtio_bindings::virtio_config::*;
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::VIRTIO_RING_F_EVENT_IDX;
use virtio_queue::QueueT;
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

use super::interrupt::Interrupt;
use super::queue::Round;
use super::saved::{Driver, Ring, Saved};
use super::{Description, Device, DriverError, Queue};
use crate::bus::Registers;
use crate::lock;
use crate::memory::Memory;
use crate::poll::{self, Ready, Watch};

const MAGIC: u32 = u32::from_le_bytes(*b"virt");
const VERSION: u32 = 2;
const VENDOR: u32 = u32::from_le_bytes(*b"RDBT");

/// A device behind its registers.
pub struct Transport {
    description: Description,
    interrupt: Interrupt,
    /// Wakes the thread in [`Transport::run`].
    wake: EventFd,
    state: Mutex<State>,
}

struct State {
    device: Box<dyn Device>,
    queues: Vec<Queue>,
    driver: Driver,
    is_paused: bool,
}

/// A write to a register that KVM can turn into a signal, without an exit to the VMM.
pub struct Shortcut<'a> {
    /// The register's offset.
    pub offset: u64,
    /// The 32-bit value written, or `None` for any.
    pub value: Option<u32>,
    /// What to signal.
    pub event: &'a EventFd,
}

impl Transport {
    /// Wraps `device`, which signals `interrupt`. In a realm it can reach only shared memory.
    pub fn new(
        device: Box<dyn Device>,
        memory: Memory,
        interrupt: EventFd,
        is_realm: bool,
    ) -> io::Result<Self> {
        let mut description = device.describe();
        description.features |= 1 << VIRTIO_F_VERSION_1 | 1 << VIRTIO_RING_F_EVENT_IDX;
        description.features |= u64::from(is_realm) << VIRTIO_F_ACCESS_PLATFORM;
        let queues = description.queue_sizes.iter().map(|&size| Queue::new(memory, size)).collect();
        Ok(Self {
            description,
            interrupt: Interrupt::new(interrupt)?,
            wake: EventFd::new(EFD_NONBLOCK)?,
            state: Mutex::new(State {
                device,
                queues,
                driver: Driver::default(),
                is_paused: false,
            }),
        })
    }

    /// The writes to register as ioeventfds. The device works without them too.
    pub fn shortcuts(&self) -> Vec<Shortcut<'_>> {
        let mut shortcuts = vec![Shortcut {
            offset: VIRTIO_MMIO_INTERRUPT_ACK.into(),
            value: Some(VIRTIO_MMIO_INT_VRING),
            event: &self.interrupt.queue_acknowledged,
        }];
        if !self.description.driver_spins {
            let offset = VIRTIO_MMIO_QUEUE_NOTIFY.into();
            shortcuts.push(Shortcut { offset, value: None, event: &self.wake });
        }
        shortcuts
    }

    /// Serves the device for ever, on the calling thread.
    pub fn run(&self) -> io::Result<Infallible> {
        let mut ready = Ready::default();
        loop {
            let mut watches = {
                let mut state = lock(&self.state);
                self.serve(&mut state, &ready);
                state.watches()
            };
            watches.push(Watch::input(&self.wake));
            ready = poll::wait(&watches)?;
            if ready.has_input(&self.wake) {
                self.wake.read()?;
            }
        }
    }

    /// Waits for the requests in hand, and takes no more until [`Self::resume`].
    pub fn pause(&self) {
        lock(&self.state).is_paused = true;
    }

    /// Undoes [`Self::pause`], and looks at every queue.
    pub fn resume(&self) {
        lock(&self.state).is_paused = false;
        self.wake();
    }

    /// The state of a paused device.
    pub fn save(&self) -> Saved {
        let state = lock(&self.state);
        Saved {
            id: self.description.id,
            config: self.description.config.clone(),
            driver: state.driver.clone(),
            interrupt: self.interrupt.status(),
            rings: state.queues.iter().map(|queue| Ring(queue.ring.state())).collect(),
            held: state.device.save(),
        }
    }

    /// Makes this a paused copy of another device, if a driver could have brought it there.
    pub fn restore(&self, saved: Saved) -> anyhow::Result<()> {
        let Description { id, features, queue_sizes, config, .. } = &self.description;
        let sizes = saved.rings.iter().map(|ring| &ring.0.max_size);
        ensure!(saved.id == *id && sizes.eq(*queue_sizes), "the stream has another kind there");
        ensure!(saved.config == *config, "it has changed, as a disk does with its size");
        let is_agreed = saved.driver.status & VIRTIO_CONFIG_S_FEATURES_OK != 0;
        let lacking = saved.driver.features & !features;
        ensure!(!is_agreed || lacking == 0, "it lacks the features {lacking:#x}");

        let mut state = lock(&self.state);
        state.is_paused = true;
        for (queue, Ring(ring)) in state.queues.iter_mut().zip(saved.rings) {
            queue.ring =
                ring.try_into().ok().context("a queue's size or address is not allowed")?;
        }
        ensure!(state.device.restore(saved.held), "it cannot hold what the stream says");
        let accepted = saved.driver.features;
        state.driver = saved.driver;
        if state.is_live() {
            state.device.start(accepted);
        }
        self.interrupt.restore(saved.interrupt);
        Ok(())
    }

    fn wake(&self) {
        // This fails only if the counter is full, and then the thread wakes anyway.
        let _ = self.wake.write(1);
    }

    fn serve(&self, state: &mut State, ready: &Ready) {
        if !state.is_live() || state.is_paused {
            return;
        }
        match state.serve_round(ready) {
            Ok(round) => {
                if round.needs_interrupt {
                    self.interrupt.raise(VIRTIO_MMIO_INT_VRING);
                }
                if round.needs_another {
                    self.wake();
                }
            }
            Err(DriverError) => {
                state.driver.status |= VIRTIO_CONFIG_S_NEEDS_RESET;
                state.device.stop();
                self.interrupt.raise(VIRTIO_MMIO_INT_CONFIG);
            }
        }
    }

    fn notify(&self) {
        let mut state = lock(&self.state);
        let watched = state.watches();
        self.serve(&mut state, &Ready::default());
        if state.watches() != watched {
            self.wake();
        }
    }

    fn read_register(&self, register: u32) -> u32 {
        match register {
            VIRTIO_MMIO_MAGIC_VALUE => MAGIC,
            VIRTIO_MMIO_VERSION => VERSION,
            VIRTIO_MMIO_DEVICE_ID => self.description.id,
            VIRTIO_MMIO_VENDOR_ID => VENDOR,
            VIRTIO_MMIO_DEVICE_FEATURES => match lock(&self.state).driver.device_features_word {
                word @ (0 | 1) => (self.description.features >> (32 * word)) as u32,
                _ => 0,
            },
            VIRTIO_MMIO_QUEUE_NUM_MAX => {
                lock(&self.state).ring().map_or(0, |ring| ring.max_size().into())
            }
            VIRTIO_MMIO_QUEUE_READY => {
                lock(&self.state).ring().map_or(0, |ring| ring.ready().into())
            }
            VIRTIO_MMIO_INTERRUPT_STATUS => self.interrupt.status(),
            VIRTIO_MMIO_STATUS => lock(&self.state).driver.status,
            // A length of all ones says that there is no such shared memory region.
            VIRTIO_MMIO_SHM_LEN_LOW | VIRTIO_MMIO_SHM_LEN_HIGH => u32::MAX,
            _ => 0,
        }
    }

    fn write_register(&self, register: u32, value: u32) {
        match register {
            VIRTIO_MMIO_QUEUE_NOTIFY => self.notify(),
            VIRTIO_MMIO_INTERRUPT_ACK => self.interrupt.acknowledge(value),
            VIRTIO_MMIO_STATUS => {
                let mut state = lock(&self.state);
                if value == 0 {
                    state.reset();
                    self.interrupt.acknowledge(u32::MAX);
                } else {
                    state.add_status(value, self.description.features);
                }
                self.wake();
            }
            _ => lock(&self.state).configure(register, value),
        }
    }
}

impl Registers for Transport {
    fn read(&self, offset: u64, data: &mut [u8]) {
        if let Some(start) = offset.checked_sub(VIRTIO_MMIO_CONFIG.into()) {
            let config = self.description.config.iter().skip(start as usize);
            data.iter_mut().zip(config).for_each(|(place, byte)| *place = *byte);
        } else if let Ok(word) = <&mut [u8; 4]>::try_from(data) {
            *word = self.read_register(offset as u32).to_le_bytes();
        }
    }

    fn write(&self, offset: u64, data: &[u8]) {
        if let (Ok(register), Ok(word)) = (offset.try_into(), data.try_into()) {
            self.write_register(register, u32::from_le_bytes(word));
        }
    }
}

impl State {
    fn is_live(&self) -> bool {
        const READY: u32 = VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK;
        self.driver.status & (READY | VIRTIO_CONFIG_S_NEEDS_RESET) == READY
    }

    fn watches(&self) -> Vec<Watch> {
        if self.is_live() && !self.is_paused { self.device.watches() } else { Vec::new() }
    }

    fn serve_round(&mut self, ready: &Ready) -> Result<Round, DriverError> {
        let served = self.device.serve(&mut self.queues, ready);
        let mut round = Round::default();
        self.queues.iter_mut().try_for_each(|queue| queue.end_round(&mut round))?;
        served.map(|()| round)
    }

    fn ring(&mut self) -> Option<&mut virtio_queue::Queue> {
        self.queues.get_mut(self.driver.selected_queue as usize).map(|queue| &mut queue.ring)
    }

    fn reset(&mut self) {
        self.device.stop();
        self.queues.iter_mut().for_each(|queue| queue.ring.reset());
        self.driver = Driver::default();
    }

    fn add_status(&mut self, mut bits: u32, offered: u64) {
        let accepted = self.driver.features;
        if accepted & !offered != 0 || accepted & 1 << VIRTIO_F_VERSION_1 == 0 {
            bits &= !VIRTIO_CONFIG_S_FEATURES_OK;
        }
        let was_live = self.is_live();
        self.driver.status |= bits;
        if self.is_live() && !was_live {
            let event_index = accepted & 1 << VIRTIO_RING_F_EVENT_IDX != 0;
            self.queues.iter_mut().for_each(|queue| queue.ring.set_event_idx(event_index));
            self.device.start(accepted);
        }
    }

    fn configure(&mut self, register: u32, value: u32) {
        let driver = &mut self.driver;
        match register {
            VIRTIO_MMIO_DEVICE_FEATURES_SEL => driver.device_features_word = value,
            VIRTIO_MMIO_DRIVER_FEATURES_SEL => driver.driver_features_word = value,
            VIRTIO_MMIO_DRIVER_FEATURES => {
                if driver.driver_features_word < 2
                    && driver.status & VIRTIO_CONFIG_S_FEATURES_OK == 0
                {
                    let shift = 32 * driver.driver_features_word;
                    driver.features &= !(u64::from(u32::MAX) << shift);
                    driver.features |= u64::from(value) << shift;
                }
            }
            VIRTIO_MMIO_QUEUE_SEL => driver.selected_queue = value,
            _ => {
                if let Some(ring) = self.ring() {
                    configure_ring(ring, register, value);
                }
            }
        }
    }
}

/// The ring ignores a size or an alignment that is not allowed, and checks addresses on each use.
fn configure_ring(ring: &mut virtio_queue::Queue, register: u32, value: u32) {
    match register {
        VIRTIO_MMIO_QUEUE_NUM => ring.set_size(value.try_into().unwrap_or(0)),
        VIRTIO_MMIO_QUEUE_READY => ring.set_ready(value == 1),
        VIRTIO_MMIO_QUEUE_DESC_LOW => ring.set_desc_table_address(Some(value), None),
        VIRTIO_MMIO_QUEUE_DESC_HIGH => ring.set_desc_table_address(None, Some(value)),
        VIRTIO_MMIO_QUEUE_AVAIL_LOW => ring.set_avail_ring_address(Some(value), None),
        VIRTIO_MMIO_QUEUE_AVAIL_HIGH => ring.set_avail_ring_address(None, Some(value)),
        VIRTIO_MMIO_QUEUE_USED_LOW => ring.set_used_ring_address(Some(value), None),
        VIRTIO_MMIO_QUEUE_USED_HIGH => ring.set_used_ring_address(None, Some(value)),
        _ => {}
    }
}
