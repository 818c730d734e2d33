//! Commands that outlive their owner's channel, because the realm has moved.
//!
//! A command is killed when its own stream ends. When the whole link ends, it runs on: its output
//! goes nowhere, and its input neither comes nor ends.

use std::io::{self, Read, Write};
use std::sync::mpsc::{self, Receiver, Sender};

use redoubt_protocol::mux::Stream;

/// Wraps the two halves of the channel on `stream`.
pub fn shelter<R, W>(stream: &Stream, reader: R, writer: W) -> (Reader<R>, Writer<W>) {
    let (_in_use, finished) = mpsc::channel();
    let reader = Reader { reader, stream: stream.clone(), finished };
    (reader, Writer { writer, stream: stream.clone(), _in_use })
}

pub struct Reader<R> {
    reader: R,
    stream: Stream,
    /// Disconnects with the [`Writer`], which lasts as long as the command.
    finished: Receiver<()>,
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.reader.read(buffer);
        if !matches!(read, Ok(1..)) && self.stream.has_lost_its_link() {
            let _ = self.finished.recv();
        }
        read
    }
}

pub struct Writer<W> {
    writer: W,
    stream: Stream,
    _in_use: Sender<()>,
}

impl<W> Writer<W> {
    fn unless_orphaned<T>(&self, error: io::Error, pretence: T) -> io::Result<T> {
        if self.stream.has_lost_its_link() { Ok(pretence) } else { Err(error) }
    }
}

impl<W: Write> Write for Writer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).or_else(|error| self.unless_orphaned(error, bytes.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush().or_else(|error| self.unless_orphaned(error, ()))
    }
}
