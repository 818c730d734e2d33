//! The file, as a series of records that are whole.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use redoubt_abi::trace::{FORMAT, MAGIC, Record};
use zerocopy::IntoBytes;

/// Why a trace cannot be read, or no further.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file cannot be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is something else.
    #[error("it is not a trace: it does not start with RDBTTRAC and a format number")]
    NotATrace,
    /// It has this format number.
    #[error("it has format {0}, and this program reads only format {FORMAT}")]
    Format(u64),
    /// It ends within the record at this offset.
    #[error("it is cut off, in the record at byte {0}")]
    CutOff(u64),
    /// The record at this offset has this fault.
    #[error("it is damaged: the record at byte {0} {1}")]
    Damaged(u64, &'static str),
}

pub struct Records<R> {
    source: BufReader<R>,
    /// The offsets of the last record, and of the next.
    last: u64,
    next: u64,
}

impl<R: Read> Records<R> {
    pub fn new(source: R) -> Result<Self, Error> {
        let (mut source, mut start) = (BufReader::new(source), [[0; 8]; 2]);
        fill(&mut source, start.as_flattened_mut(), Error::NotATrace)?;
        match (start[0], u64::from_le_bytes(start[1])) {
            (MAGIC, FORMAT) => Ok(Self { source, last: 0, next: size_of_val(&start) as u64 }),
            (MAGIC, other) => Err(Error::Format(other)),
            _ => Err(Error::NotATrace),
        }
    }

    /// `None` at the end of the file.
    pub fn read(&mut self) -> Result<Option<Record>, Error> {
        if self.source.fill_buf()?.is_empty() {
            return Ok(None);
        }
        self.last = self.next;
        let mut record = Record::default();
        let header = &mut record.as_mut_bytes()[..Record::HEADER_SIZE];
        fill(&mut self.source, header, Error::CutOff(self.last))?;
        let words = record.words.get_mut(..record.length.into());
        let words = words.ok_or(self.damage("is too long"))?;
        fill(&mut self.source, words.as_mut_bytes(), Error::CutOff(self.last))?;
        if record.check != record.checksum() {
            return Err(self.damage("has a wrong checksum"));
        }
        self.next += record.bytes().len() as u64;
        Ok(Some(record))
    }

    /// The error for a `fault` of the last record.
    pub fn damage(&self, fault: &'static str) -> Error {
        Error::Damaged(self.last, fault)
    }
}

fn fill(source: &mut impl Read, buffer: &mut [u8], too_short: Error) -> Result<(), Error> {
    source.read_exact(buffer).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => too_short,
        _ => error.into(),
    })
}
