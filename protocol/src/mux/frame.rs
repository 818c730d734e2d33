//! The link's wire format.

use std::io::{self, Read};

use crate::message::{VERSION, check_version, invalid, read_array};

/// The most data in one frame. With its header it fills one 32 KiB write to a virtio-serial port.
pub const MAX_DATA: usize = (32 << 10) - HEADER_SIZE;

const HEADER_SIZE: usize = 9;
const MAGIC: [u8; 7] = *b"redoubt";

const OPEN: u8 = 0;
const DATA: u8 = 1;
const CREDIT: u8 = 2;
const FINISH: u8 = 3;
const CLOSE: u8 = 4;

pub type StreamId = u32;

pub enum Frame<'a> {
    /// The client has opened the stream.
    Open,
    /// The stream's next bytes.
    Data(&'a [u8]),
    /// The sender has consumed this many bytes, so as many more may come.
    Credit(u32),
    /// The sender will send no more data.
    Finish,
    /// The sender will neither send nor read any more.
    Close,
}

impl<'a> Frame<'a> {
    pub fn encode(&self, stream: StreamId) -> Vec<u8> {
        let (kind, value, data): (u8, u32, &[u8]) = match *self {
            Self::Open => (OPEN, 0, &[]),
            Self::Data(data) => (DATA, data.len() as u32, data),
            Self::Credit(bytes) => (CREDIT, bytes, &[]),
            Self::Finish => (FINISH, 0, &[]),
            Self::Close => (CLOSE, 0, &[]),
        };
        [&[kind][..], &stream.to_le_bytes(), &value.to_le_bytes(), data].concat()
    }

    pub fn read(
        link: &mut impl Read,
        buffer: &'a mut [u8; MAX_DATA],
    ) -> io::Result<(StreamId, Self)> {
        let [kind] = read_array(link)?;
        let stream = u32::from_le_bytes(read_array(link)?);
        let value = u32::from_le_bytes(read_array(link)?);
        let frame = match kind {
            OPEN => Self::Open,
            DATA => {
                let data = buffer
                    .get_mut(..value as usize)
                    .ok_or_else(|| invalid(format_args!("a frame of {value} bytes is too long")))?;
                link.read_exact(data)?;
                Self::Data(data)
            }
            CREDIT => Self::Credit(value),
            FINISH => Self::Finish,
            CLOSE => Self::Close,
            _ => return Err(invalid(format_args!("a frame has the unknown kind {kind}"))),
        };
        Ok((stream, frame))
    }
}

pub fn greeting() -> Vec<u8> {
    [&MAGIC[..], &[VERSION]].concat()
}

pub fn expect_greeting(link: &mut impl Read) -> io::Result<()> {
    let [magic @ .., version] = read_array::<8>(link)?;
    if magic != MAGIC {
        return Err(invalid("the peer does not speak Redoubt's protocol"));
    }
    check_version(version)
}
