//! The block device (virtio 1.2, section 5.2), on a disk that the user's computer serves.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;

use redoubt_protocol::disk::RemoteDisk;
use virtio_bindings::virtio_blk::*;
use virtio_bindings::virtio_ids::VIRTIO_ID_BLOCK;
use virtio_queue::Reader;

use super::{Description, Device, DriverError, Queue};
use crate::poll::Ready;

const SECTOR_SIZE: u64 = 512;

// These keep what one disk has in flight under 4 MiB, its share of a realm's bounce pool.
const QUEUE_SIZE: u16 = 64;
const MAX_SEGMENT_SIZE: u32 = 64 << 10;
/// The header and the status take a descriptor each.
const MAX_SEGMENTS: u32 = QUEUE_SIZE as u32 - 2;
const MAX_REQUEST_SIZE: usize = (MAX_SEGMENTS * MAX_SEGMENT_SIZE) as usize;

/// One disk.
pub struct Block {
    disk: RemoteDisk<UnixStream>,
    /// A driver that cannot ask for a flush may take every completed write as durable.
    write_through: bool,
    /// The data of the current request.
    data: Vec<u8>,
}

/// A status other than success.
enum Failure {
    Io = VIRTIO_BLK_S_IOERR as isize,
    Unsupported = VIRTIO_BLK_S_UNSUPP as isize,
}

impl From<io::Error> for Failure {
    fn from(_: io::Error) -> Self {
        Self::Io
    }
}

impl Block {
    /// Makes a device of the whole sectors of `disk`.
    pub fn new(disk: RemoteDisk<UnixStream>) -> Self {
        Self { disk, write_through: true, data: Vec::new() }
    }

    fn sectors(&self) -> u64 {
        self.disk.size() / SECTOR_SIZE
    }

    /// Carries out a request with `room` bytes for data, and returns that data.
    fn perform(&mut self, input: &mut Reader, room: usize) -> Result<&[u8], Failure> {
        let kind = u32::from_le(input.read_obj()?);
        let _reserved: u32 = input.read_obj()?;
        let sector = u64::from_le(input.read_obj()?);
        match kind {
            VIRTIO_BLK_T_IN => {
                let offset = self.prepare_transfer(sector, room)?;
                self.disk.read_at(&mut self.data, offset)?;
                return Ok(&self.data);
            }
            VIRTIO_BLK_T_OUT => {
                let offset = self.prepare_transfer(sector, input.available_bytes())?;
                input.read_exact(&mut self.data)?;
                self.disk.write_at(&self.data, offset)?;
                if self.write_through {
                    self.disk.flush()?;
                }
            }
            VIRTIO_BLK_T_FLUSH => self.disk.flush()?,
            _ => return Err(Failure::Unsupported),
        }
        Ok(&[])
    }

    /// Checks a transfer, sizes `data` for it, and returns its offset on the disk.
    fn prepare_transfer(&mut self, sector: u64, length: usize) -> Result<u64, Failure> {
        let end = sector.checked_add(length as u64 / SECTOR_SIZE).ok_or(Failure::Io)?;
        if length > MAX_REQUEST_SIZE
            || !(length as u64).is_multiple_of(SECTOR_SIZE)
            || end > self.sectors()
        {
            return Err(Failure::Io);
        }
        self.data.resize(length, 0);
        Ok(sector * SECTOR_SIZE)
    }
}

impl Device for Block {
    fn describe(&self) -> Description {
        let features =
            1 << VIRTIO_BLK_F_SIZE_MAX | 1 << VIRTIO_BLK_F_SEG_MAX | 1 << VIRTIO_BLK_F_FLUSH;
        let capacity = self.sectors().to_le_bytes();
        Description {
            id: VIRTIO_ID_BLOCK,
            features: features | u64::from(self.disk.read_only()) << VIRTIO_BLK_F_RO,
            queue_sizes: &[QUEUE_SIZE],
            config: [&capacity[..], &MAX_SEGMENT_SIZE.to_le_bytes(), &MAX_SEGMENTS.to_le_bytes()]
                .concat(),
            driver_spins: false,
        }
    }

    fn start(&mut self, features: u64) {
        self.write_through = features & 1 << VIRTIO_BLK_F_FLUSH == 0;
    }

    fn serve(&mut self, queues: &mut [Queue], _: &Ready) -> Result<(), DriverError> {
        let queue = &mut queues[0];
        while let Some(mut request) = queue.pop()? {
            // The status is the last byte, however much of the rest is written.
            let room = request.output.available_bytes().checked_sub(1).ok_or(DriverError)?;
            match self.perform(&mut request.input, room) {
                Ok(data) if data.len() == room => {
                    queue.complete(request, &[data, &[VIRTIO_BLK_S_OK as u8]])?;
                }
                outcome => {
                    let status =
                        outcome.map_or_else(|failure| failure as u8, |_| VIRTIO_BLK_S_OK as u8);
                    request.output = request.output.split_at(room)?;
                    queue.complete(request, &[&[status]])?;
                }
            }
        }
        Ok(())
    }
}
