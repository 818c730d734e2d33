//! The network device (virtio 1.2, section 5.1), on a tap interface.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::mem::offset_of;
use std::ops::Range;

use virtio_bindings::virtio_ids::VIRTIO_ID_NET;
use virtio_bindings::virtio_net::*;

use super::{Description, Device, DriverError, Queue};
use crate::poll::{Ready, Watch};
use crate::tap;

/// The size of the header before each frame, in the queues and on the tap.
pub const HEADER_SIZE: usize = size_of::<virtio_net_hdr_v1>();

const RECEIVE: usize = 0;
const TRANSMIT: usize = 1;

/// Each guest has a link to itself, so all can have the same locally administered address.
const MAC_ADDRESS: [u8; 6] = [2, 0, 0, 0, 0, 2];

/// The largest IPv6 packet, in an Ethernet frame with a VLAN tag.
const MAX_FRAME_SIZE: usize = 18 + 40 + 65535;

/// A realm keeps a bounce buffer of up to 4 KiB for each entry of the first queue.
const QUEUE_SIZES: [u16; 2] = [256, 128];

// Fields of the header.
const FLAGS: usize = offset_of!(virtio_net_hdr_v1, flags);
const SEGMENTATION: usize = offset_of!(virtio_net_hdr_v1, gso_type);
const BUFFER_COUNT: Range<usize> = offset_of!(virtio_net_hdr_v1, num_buffers)..HEADER_SIZE;

/// One network card.
pub struct Network {
    tap: File,
    /// What the driver has accepted.
    features: u64,
    input: Input,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Input {
    Drained,
    Waiting,
    /// A frame of this length, with its header, has been read and needs buffers.
    Held(usize),
    Unplugged,
}

impl Network {
    /// Makes a card on a non-blocking `tap`, as [`tap::open`] returns it.
    pub fn new(tap: File) -> Self {
        let [incoming, outgoing] = [(); 2].map(|()| vec![0; HEADER_SIZE + MAX_FRAME_SIZE]);
        Self { tap, features: 0, input: Input::Drained, incoming, outgoing }
    }

    fn has(&self, feature: u32) -> bool {
        self.features & 1 << feature != 0
    }

    fn transmit(&mut self, queue: &mut Queue) -> Result<(), DriverError> {
        while let Some(mut request) = queue.pop()? {
            // As on a real link, a frame that is too long or that the host refuses is just lost.
            if let Some(packet) = self.outgoing.get_mut(..request.input.available_bytes()) {
                request.input.read_exact(packet)?;
                let _ = self.tap.write(packet);
            }
            queue.complete(request, &[])?;
        }
        Ok(())
    }

    fn receive(&mut self, queue: &mut Queue) -> Result<(), DriverError> {
        // Frames that are dropped take no buffer, so the queue alone would not end the round.
        for _ in 0..QUEUE_SIZES[RECEIVE] {
            if self.input == Input::Waiting {
                self.input = self.read_frame();
            }
            let input = self.input;
            match input {
                Input::Held(length) if self.deliver(queue, length)? => self.input = Input::Waiting,
                Input::Waiting => {}
                _ => break,
            }
        }
        Ok(())
    }

    fn read_frame(&mut self) -> Input {
        match self.tap.read(&mut self.incoming) {
            Ok(length) if (HEADER_SIZE..=self.incoming.len()).contains(&length) => {
                Input::Held(length)
            }
            Ok(_) => Input::Waiting,
            Err(error) if error.kind() == ErrorKind::WouldBlock => Input::Drained,
            Err(_) => Input::Unplugged,
        }
    }

    /// Whether the driver can take the held frame, which may be from before it was reset.
    fn is_acceptable(&self) -> bool {
        let is_whole = u32::from(self.incoming[FLAGS]) & VIRTIO_NET_HDR_F_NEEDS_CSUM == 0;
        (is_whole || self.has(VIRTIO_NET_F_GUEST_CSUM))
            && match self.incoming[SEGMENTATION].into() {
                VIRTIO_NET_HDR_GSO_NONE => true,
                VIRTIO_NET_HDR_GSO_TCPV4 => self.has(VIRTIO_NET_F_GUEST_TSO4),
                VIRTIO_NET_HDR_GSO_TCPV6 => self.has(VIRTIO_NET_F_GUEST_TSO6),
                _ => false,
            }
    }

    /// Delivers the held frame, or drops one that can never fit. Returns `false` if it must wait.
    fn deliver(&mut self, queue: &mut Queue, length: usize) -> Result<bool, DriverError> {
        if !self.is_acceptable() {
            return Ok(true);
        }
        let most = if self.has(VIRTIO_NET_F_MRG_RXBUF) { queue.size() } else { 1 };
        let (mut buffers, mut room) = (Vec::new(), 0);
        while room < length
            && buffers.len() < most
            && let Some(buffer) = queue.pop()?
        {
            room += buffer.output.available_bytes();
            buffers.push(buffer);
        }
        if room < length {
            let never_fits = buffers.len() == most;
            buffers.into_iter().for_each(|buffer| queue.put_back(buffer));
            return Ok(never_fits);
        }

        if !self.has(VIRTIO_NET_F_GUEST_CSUM) {
            self.incoming[FLAGS] = 0;
        }
        self.incoming[BUFFER_COUNT].copy_from_slice(&(buffers.len() as u16).to_le_bytes());
        let mut rest = &self.incoming[..length];
        for buffer in buffers {
            let part;
            (part, rest) = rest.split_at(buffer.output.available_bytes().min(rest.len()));
            queue.complete(buffer, &[part])?;
        }
        Ok(true)
    }
}

impl Device for Network {
    fn describe(&self) -> Description {
        Description {
            id: VIRTIO_ID_NET,
            // Headers pass between the driver and the tap as they are, so neither side has to cut
            // TCP into small frames, or to sum it.
            features: 1 << VIRTIO_NET_F_MAC
                | 1 << VIRTIO_NET_F_CSUM
                | 1 << VIRTIO_NET_F_HOST_TSO4
                | 1 << VIRTIO_NET_F_HOST_TSO6
                | 1 << VIRTIO_NET_F_GUEST_CSUM
                | 1 << VIRTIO_NET_F_GUEST_TSO4
                | 1 << VIRTIO_NET_F_GUEST_TSO6
                | 1 << VIRTIO_NET_F_MRG_RXBUF,
            queue_sizes: &QUEUE_SIZES,
            config: MAC_ADDRESS.into(),
            driver_spins: false,
        }
    }

    fn start(&mut self, features: u64) {
        self.features = features;
        let offloads = [
            (VIRTIO_NET_F_GUEST_CSUM, libc::TUN_F_CSUM),
            (VIRTIO_NET_F_GUEST_TSO4, libc::TUN_F_TSO4),
            (VIRTIO_NET_F_GUEST_TSO6, libc::TUN_F_TSO6),
        ];
        let accepted = offloads.iter().filter(|offload| self.has(offload.0));
        // The tap refuses segments without checksums, which no driver may ask for. Whatever it
        // sends then, `is_acceptable` decides what reaches the driver.
        let _ = tap::set_offloads(&self.tap, accepted.map(|offload| offload.1).sum());
    }

    fn serve(&mut self, queues: &mut [Queue], ready: &Ready) -> Result<(), DriverError> {
        if self.input == Input::Drained && ready.has_input(&self.tap) {
            self.input = Input::Waiting;
        }
        self.transmit(&mut queues[TRANSMIT])?;
        self.receive(&mut queues[RECEIVE])
    }

    fn watches(&self) -> Vec<Watch> {
        let has_room = matches!(self.input, Input::Drained | Input::Waiting);
        has_room.then(|| Watch::input(&self.tap)).into_iter().collect()
    }
}
