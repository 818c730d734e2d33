use redoubt_vmm::bus::Registers;
use virtio_bindings::virtio_blk::{VIRTIO_BLK_S_OK, VIRTIO_BLK_T_FLUSH};
use virtio_bindings::virtio_config::*;
use virtio_bindings::virtio_mmio::*;
use virtio_queue::desc::split::Descriptor;

use crate::driver::{BUFFERS, Driver, NEXT, RAM, RING_SIZE, WRITE, ring};
use crate::{block, console, net, vsock};

fn flush(driver: &mut Driver) {
    assert_eq!(block::request(driver, VIRTIO_BLK_T_FLUSH, 0, &[], 0).0, VIRTIO_BLK_S_OK);
}

#[test]
fn a_realms_device_makes_the_driver_bounce_its_buffers() {
    let driver = Driver::attach(block::device(false).0);
    assert_ne!(driver.offered_features() & 1 << VIRTIO_F_ACCESS_PLATFORM, 0);
}

#[test]
fn legacy_drivers_and_features_not_offered_are_refused() {
    let driver = Driver::attach(block::device(false).0);
    assert!(driver.negotiate(1 << VIRTIO_F_VERSION_1));
    assert!(!driver.negotiate(0));
    assert!(!driver.negotiate(1 << VIRTIO_F_VERSION_1 | 1 << VIRTIO_F_RING_PACKED));
}

#[test]
fn only_the_completion_that_the_driver_asked_about_interrupts() {
    let mut driver = Driver::start(block::device(false).0);
    driver.set_used_event(0, 2);
    let interrupted = [(); 4].map(|()| {
        flush(&mut driver);
        driver.interrupt.read().is_ok()
    });
    assert_eq!(interrupted, [false, false, true, false]);
}

#[test]
fn an_acknowledgement_through_kvm_clears_only_earlier_interrupts() {
    let mut driver = Driver::start(block::device(false).0);
    let transport = driver.transport.clone();
    let shortcuts = transport.shortcuts();
    let shortcut =
        shortcuts.iter().find(|it| it.offset == u64::from(VIRTIO_MMIO_INTERRUPT_ACK)).unwrap();
    flush(&mut driver);
    shortcut.event.write(1).unwrap();
    driver.set_used_event(0, 1);
    flush(&mut driver);
    assert_eq!(driver.read(VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_VRING);
    shortcut.event.write(1).unwrap();
    assert_eq!(driver.read(VIRTIO_MMIO_INTERRUPT_STATUS), 0);
}

#[test]
fn a_broken_request_stops_the_device_until_it_is_reset() {
    let mut driver = Driver::start(block::device(false).0);
    let header = Descriptor::new(BUFFERS, 16, NEXT, 1);
    for (fault, last) in [
        ("outside RAM", Descriptor::new(0x1000, 1, WRITE, 0)),
        ("over the end of RAM", Descriptor::new(RAM.end - 1, 2, WRITE, 0)),
        ("around the address space", Descriptor::new(u64::MAX, 2, WRITE, 0)),
        ("a loop", Descriptor::new(BUFFERS, 16, NEXT, 0)),
        ("off the table", Descriptor::new(BUFFERS, 16, NEXT, RING_SIZE)),
        ("no room for a status", Descriptor::new(BUFFERS, 0, WRITE, 0)),
    ] {
        driver.submit_chain(0, &[header, last]);
        assert!(driver.needs_reset() && !driver.is_complete(0), "{fault}");
        assert_eq!(driver.read(VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_CONFIG);
        driver.restart();
        flush(&mut driver);
        driver.write(VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
    }
    driver.publish(0, RING_SIZE + 1);
    assert!(driver.needs_reset());
}

/// Xorshift, so that a failure repeats.
struct Noise(u64);

impl Noise {
    fn next(&mut self) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0
    }

    /// Mostly a value below `usual`, so that checks are passed as well as failed.
    fn around(&mut self, usual: u64) -> u64 {
        match self.next() % 16 {
            0 => self.next(),
            1 => u64::MAX - self.next() % 64,
            _ => self.next() % usual,
        }
    }
}

#[test]
fn every_device_survives_random_registers_and_descriptors() {
    let (vsock, _folder) = vsock::device();
    let drivers = [
        Driver::attach(block::device(false).0),
        Driver::attach(console::device().0),
        Driver::attach(net::device().0),
        Driver::attach(vsock),
    ];
    let mut noise = Noise(0x5eed);
    for mut driver in drivers {
        for _ in 0..2000 {
            driver.restart();
            for _ in 0..noise.next() % 4 {
                let (offset, width) =
                    (noise.next() % 0x48 * 4, [1, 2, 4, 4, 4, 8][noise.next() as usize % 6]);
                driver.transport.write(offset, &noise.around(4).to_le_bytes()[..width]);
                driver.transport.read(offset, &mut [0; 8][..width]);
            }
            let queue = noise.next() as usize % 2;
            driver.store(BUFFERS + noise.next() % 64, &noise.around(8).to_le_bytes());
            driver.store(ring(queue) + noise.next() % 0x1000, &noise.around(8).to_le_bytes());
            let chain = [(); RING_SIZE as usize].map(|()| {
                let address = BUFFERS.wrapping_add(noise.around(64));
                let [length, flags, next] = [1024, 5, 8].map(|usual| noise.around(usual));
                Descriptor::new(address, length as u32, flags as u16, next as u16)
            });
            driver.submit_chain(queue, &chain);
        }
        driver.restart();
        assert!(!driver.needs_reset());
    }
}
