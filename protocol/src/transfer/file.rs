//! A stored stream: [`MAGIC`], [`FORMAT`], and then messages that each end in a CRC-32 of that
//! message and all before it.
//!
//! The checksums find damage anywhere before the [`Closing`] is given out, so a damaged file never
//! reaches the commit point. Against a forger there are the monitor's tags, and whatever the writer
//! does to its notes and to each [`Part::Host`].

use std::io::{self, ErrorKind, Read, Write};

use crc32fast::Hasher;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};

use super::{Closing, Header, Part, RECORD_SIZE};
use crate::message::{invalid, read_array, receive, send};

/// How a file starts.
pub const MAGIC: [u8; 12] = *b"redoubt move";

/// The version of the file and of all that is in it.
pub const FORMAT: u32 = 1;

/// No less than what [`Writer::finish`] writes. Set this much aside before the hand-over.
pub const CLOSING_ROOM: usize = RECORD_SIZE + 64;

/// What follows the header.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Item<P = Part, C = Closing> {
    /// The next part.
    Part(P),
    /// The last item.
    Closing(C),
}

/// Stores a stream. It buffers nothing.
pub struct Writer<W>(Summed<W>);

impl<W: Write> Writer<W> {
    /// Starts a file. The `notes` are the caller's own, of up to about 4 MiB.
    pub fn new(file: W, header: &Header, notes: &[u8]) -> io::Result<Self> {
        let mut this = Self(Summed { file, sum: Hasher::new() });
        this.0.write_all(&MAGIC)?;
        this.0.write_all(&FORMAT.to_le_bytes())?;
        this.write(&(header, Bytes::new(notes)))?;
        Ok(this)
    }

    /// Adds the next part.
    pub fn part(&mut self, part: &Part) -> io::Result<()> {
        self.write(&Item::<_, &Closing>::Part(part))
    }

    /// The file, for example to make it durable before the hand-over.
    pub fn file(&mut self) -> &mut W {
        &mut self.0.file
    }

    /// Ends the file.
    pub fn finish(mut self, closing: &Closing) -> io::Result<W> {
        self.write(&Item::<&Part, _>::Closing(closing))?;
        Ok(self.0.file)
    }

    fn write(&mut self, message: &impl Serialize) -> io::Result<()> {
        send(&mut self.0, message)?;
        let sum = self.0.sum.clone().finalize();
        // A CRC over its own value is a constant, which would cut the chain.
        self.0.file.write_all(&sum.to_le_bytes())?;
        self.0.file.flush()
    }
}

/// Reads a stored stream, and gives out nothing that it has not checked.
pub struct Reader<R>(Summed<R>);

impl<R: Read> Reader<R> {
    /// Also returns the header, and the writer's notes.
    pub fn new(file: R) -> io::Result<(Self, Header, Vec<u8>)> {
        let mut this = Self(Summed { file, sum: Hasher::new() });
        if read_array(&mut this.0).map_err(explain)? != MAGIC {
            return Err(invalid("the file is not a stored realm"));
        }
        let format = u32::from_le_bytes(read_array(&mut this.0).map_err(explain)?);
        if format != FORMAT {
            return Err(invalid(format_args!(
                "the file has format {format}, and this program reads format {FORMAT}"
            )));
        }
        let (header, notes): (Header, ByteBuf) = this.read()?;
        Ok((this, header, notes.into_vec()))
    }

    /// The next item. The closing comes only from a whole file with nothing after it.
    pub fn next_item(&mut self) -> io::Result<Item> {
        let item: Item = self.read()?;
        if matches!(item, Item::Closing(_)) && self.0.file.read(&mut [0])? != 0 {
            return Err(invalid("the file has been changed: it goes on after its end"));
        }
        Ok(item)
    }

    fn read<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let message = receive(&mut self.0).map_err(explain)?;
        let stored = u32::from_le_bytes(read_array(&mut self.0.file).map_err(explain)?);
        if stored != self.0.sum.clone().finalize() {
            return Err(invalid("the file has been changed: a checksum is wrong"));
        }
        Ok(message)
    }
}

fn explain(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => io::Error::new(error.kind(), "the file is truncated"),
        ErrorKind::InvalidData => invalid(format_args!("the file has been changed: {error}")),
        _ => error,
    }
}

/// A file, and the checksum of what has passed.
struct Summed<F> {
    file: F,
    sum: Hasher,
}

impl<R: Read> Read for Summed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        self.sum.update(&buffer[..length]);
        Ok(length)
    }
}

impl<W: Write> Write for Summed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.file.write(bytes)?;
        self.sum.update(&bytes[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
