//! A disk whose file stays on the user's computer. The launcher serves it, and the VMM uses it.
//!
//! Nothing between the two keeps a copy: a write is in the file before the guest sees it complete.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};

use crate::message::{
    invalid, receive, receive_first, receive_reply, send, send_first, send_reply,
};

/// The most bytes that one request moves.
pub const MAX_TRANSFER: usize = 1 << 20;

/// The server's first message.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Geometry {
    size: u64,
    read_only: bool,
}

/// Each is answered with bytes, of which only `Read` has any.
#[derive(Serialize, Deserialize)]
enum Request<Data> {
    Read { offset: u64, length: u32 },
    Write { offset: u64, data: Data },
    Flush,
}

/// Serves `file` until `stream` ends, and then makes every write durable.
///
/// The client is the untrusted host, so it can neither grow the file nor write a read-only one.
/// A request that fails is refused, and the guest sees an I/O error.
pub fn serve(stream: &mut (impl Read + Write), mut file: &File, read_only: bool) -> io::Result<()> {
    // Unlike the metadata's length, this is right for a block device too.
    let size = file.seek(SeekFrom::End(0))?;
    let geometry = Geometry { size, read_only };
    let Err(end) = answer_requests(stream, file, geometry);
    if !read_only {
        file.sync_data()?;
    }
    match end.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => Ok(()),
        _ => Err(end),
    }
}

fn answer_requests(
    stream: &mut (impl Read + Write),
    file: &File,
    geometry: Geometry,
) -> io::Result<std::convert::Infallible> {
    send_first(stream, &geometry)?;
    loop {
        match perform(receive(stream)?, file, geometry) {
            Ok(data) => send_reply(stream, Ok(Bytes::new(&data)))?,
            Err(error) => send_reply::<()>(stream, Err(&error))?,
        }
    }
}

fn perform(request: Request<ByteBuf>, file: &File, geometry: Geometry) -> io::Result<Vec<u8>> {
    let mut answer = Vec::new();
    match request {
        Request::Read { offset, length } => {
            geometry.check_range(offset, length as usize)?;
            answer.resize(length as usize, 0);
            file.read_exact_at(&mut answer, offset)?;
        }
        Request::Write { .. } if geometry.read_only => {
            return Err(invalid("the disk is read-only"));
        }
        Request::Write { offset, data } => {
            geometry.check_range(offset, data.len())?;
            file.write_all_at(&data, offset)?;
        }
        Request::Flush if geometry.read_only => {}
        Request::Flush => file.sync_data()?,
    }
    Ok(answer)
}

impl Geometry {
    fn check_range(self, offset: u64, length: usize) -> io::Result<()> {
        if length > MAX_TRANSFER {
            return Err(invalid(format_args!("a transfer is limited to {MAX_TRANSFER} bytes")));
        }
        match offset.checked_add(length as u64) {
            Some(end) if end <= self.size => Ok(()),
            _ => Err(invalid("the transfer goes beyond the end of the disk")),
        }
    }
}

/// The client of [`serve`]. Each call costs a round trip for each [`MAX_TRANSFER`] bytes.
pub struct RemoteDisk<S> {
    stream: S,
    geometry: Geometry,
}

impl<S: Read + Write> RemoteDisk<S> {
    /// Waits for the server to describe the disk.
    pub fn connect(mut stream: S) -> io::Result<Self> {
        let geometry = receive_first(&mut stream)?;
        Ok(Self { stream, geometry })
    }

    /// The disk's size in bytes.
    pub fn size(&self) -> u64 {
        self.geometry.size
    }

    /// Whether the server refuses writes.
    pub fn read_only(&self) -> bool {
        self.geometry.read_only
    }

    /// Fills `buffer` from `offset` on.
    pub fn read_at(&mut self, buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        for part in buffer.chunks_mut(MAX_TRANSFER) {
            let data = self.call(&Request::Read { offset, length: part.len() as u32 })?;
            if data.len() != part.len() {
                return Err(invalid("the disk's server answered with the wrong length"));
            }
            part.copy_from_slice(&data);
            offset = offset.saturating_add(part.len() as u64);
        }
        Ok(())
    }

    /// Writes all of `data` from `offset` on.
    pub fn write_at(&mut self, data: &[u8], mut offset: u64) -> io::Result<()> {
        for part in data.chunks(MAX_TRANSFER) {
            self.call(&Request::Write { offset, data: Bytes::new(part) })?;
            offset = offset.saturating_add(part.len() as u64);
        }
        Ok(())
    }

    /// Makes every earlier write durable.
    pub fn flush(&mut self) -> io::Result<()> {
        self.call(&Request::Flush).map(drop)
    }

    fn call(&mut self, request: &Request<&Bytes>) -> io::Result<ByteBuf> {
        send(&mut self.stream, request)?;
        receive_reply(&mut self.stream)
    }
}
