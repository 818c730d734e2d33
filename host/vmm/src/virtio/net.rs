//! The network device (virtio 1.2, section 5.1), on a tap interface.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};

use virtio_bindings::virtio_ids::VIRTIO_ID_NET;
use virtio_bindings::virtio_net::*;

use super::{Description, Device, DriverError, Queue};
use crate::poll::{Ready, Watch};

/// The size of the header before each frame, in the queues and on the tap.
pub const HEADER_SIZE: usize = size_of::<virtio_net_hdr_v1>();

const RECEIVE: usize = 0;
const TRANSMIT: usize = 1;

/// Each guest has a link to itself, so all can have the same locally administered address.
const MAC_ADDRESS: [u8; 6] = [2, 0, 0, 0, 0, 2];

/// The largest IPv6 packet, in an Ethernet frame with a VLAN tag.
const MAX_FRAME_SIZE: usize = 18 + 40 + 65535;

/// No offloads, and `num_buffers` is 1.
const RECEIVE_HEADER: [u8; HEADER_SIZE] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0];

/// One network card.
pub struct Network {
    tap: File,
    input: Input,
    packet: Vec<u8>,
}

#[derive(PartialEq)]
enum Input {
    Drained,
    Waiting,
    Unplugged,
}

impl Network {
    /// Makes a card on a non-blocking `tap`, as [`crate::tap::open`] returns it.
    pub fn new(tap: File) -> Self {
        Self { tap, input: Input::Drained, packet: vec![0; HEADER_SIZE + MAX_FRAME_SIZE] }
    }

    fn transmit(&mut self, queue: &mut Queue) -> Result<(), DriverError> {
        while let Some(mut request) = queue.pop()? {
            // As on a real link, a frame that is too long or that the host refuses is just lost.
            if let Some(packet) = self.packet.get_mut(..request.input.available_bytes()) {
                request.input.read_exact(packet)?;
                let _ = self.tap.write(packet);
            }
            queue.complete(request, &[])?;
        }
        Ok(())
    }

    fn receive(&mut self, queue: &mut Queue) -> Result<(), DriverError> {
        while self.input == Input::Waiting
            && let Some(request) = queue.pop()?
        {
            match self.tap.read(&mut self.packet) {
                Ok(length)
                    if (HEADER_SIZE..=request.output.available_bytes()).contains(&length) =>
                {
                    queue
                        .complete(request, &[&RECEIVE_HEADER, &self.packet[HEADER_SIZE..length]])?;
                    continue;
                }
                Ok(_too_long) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.input = Input::Drained,
                Err(_) => self.input = Input::Unplugged,
            }
            queue.put_back(request);
        }
        Ok(())
    }
}

impl Device for Network {
    fn describe(&self) -> Description {
        Description {
            id: VIRTIO_ID_NET,
            // The tap takes the driver's header as it is, and does the offloaded work.
            features: 1 << VIRTIO_NET_F_MAC
                | 1 << VIRTIO_NET_F_CSUM
                | 1 << VIRTIO_NET_F_HOST_TSO4
                | 1 << VIRTIO_NET_F_HOST_TSO6,
            queue_sizes: &[128, 128],
            config: MAC_ADDRESS.into(),
            driver_spins: false,
        }
    }

    fn serve(&mut self, queues: &mut [Queue], ready: &Ready) -> Result<(), DriverError> {
        if ready.has_input(&self.tap) {
            self.input = Input::Waiting;
        }
        self.transmit(&mut queues[TRANSMIT])?;
        self.receive(&mut queues[RECEIVE])
    }

    fn watches(&self) -> Vec<Watch> {
        (self.input == Input::Drained).then(|| Watch::input(&self.tap)).into_iter().collect()
    }
}
