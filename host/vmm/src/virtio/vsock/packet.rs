//! The header of a vsock packet (virtio 1.2, section 5.10.6).

use std::io;

use virtio_queue::Reader;

pub const HOST_CID: u64 = 2;
pub const GUEST_CID: u64 = 3;

pub const HEADER_SIZE: usize = 44;

const TYPE_STREAM: u16 = 1;

// The flags of a shutdown.
pub const WILL_NOT_RECEIVE: u32 = 1;
pub const WILL_NOT_SEND: u32 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Invalid = 0,
    Request = 1,
    Response = 2,
    Reset = 3,
    Shutdown = 4,
    Data = 5,
    CreditUpdate = 6,
    CreditRequest = 7,
}

/// The two ends of a connection.
#[derive(Clone, Copy, PartialEq)]
pub struct Ports {
    pub host: u32,
    pub guest: u32,
}

/// What a packet's sender says about its own receive buffer.
#[derive(Clone, Copy, Default)]
pub struct Credit {
    /// The buffer's size.
    pub allocated: u32,
    /// The bytes that have ever left it, modulo 2^32.
    pub forwarded: u32,
}

pub struct Header {
    pub ports: Ports,
    pub operation: Operation,
    pub flags: u32,
    /// The size of the payload.
    pub length: u32,
    pub credit: Credit,
}

impl Header {
    pub fn reset(ports: Ports) -> Self {
        Self { ports, operation: Operation::Reset, flags: 0, length: 0, credit: Credit::default() }
    }

    /// Reads a header from the guest. It is `None` unless it goes from the guest to the host.
    pub fn read(input: &mut Reader) -> io::Result<Option<Self>> {
        use Operation::*;
        let [source, destination] = input.read_obj::<[u64; 2]>()?.map(u64::from_le);
        let [guest, host, length] = input.read_obj::<[u32; 3]>()?.map(u32::from_le);
        let [kind, code] = input.read_obj::<[u16; 2]>()?.map(u16::from_le);
        let [flags, allocated, forwarded] = input.read_obj::<[u32; 3]>()?.map(u32::from_le);
        let operation = [Request, Response, Reset, Shutdown, Data, CreditUpdate, CreditRequest]
            .into_iter()
            .find(|&operation| kind == TYPE_STREAM && code == operation as u16)
            .unwrap_or(Invalid);
        let (ports, credit) = (Ports { host, guest }, Credit { allocated, forwarded });
        let header = Self { ports, operation, flags, length, credit };
        Ok((source == GUEST_CID && destination == HOST_CID).then_some(header))
    }

    /// Encodes a header for the guest.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { ports, operation, flags, length, credit } = *self;
        [
            [HOST_CID, GUEST_CID].map(u64::to_le_bytes).as_flattened(),
            [ports.host, ports.guest, length].map(u32::to_le_bytes).as_flattened(),
            [TYPE_STREAM, operation as u16].map(u16::to_le_bytes).as_flattened(),
            [flags, credit.allocated, credit.forwarded].map(u32::to_le_bytes).as_flattened(),
        ]
        .concat()
    }
}
