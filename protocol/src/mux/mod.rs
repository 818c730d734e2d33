//! Many byte streams over one link.
//!
//! Each direction of each stream has its own window, and the thread that reads the link never
//! waits for anything else. So a stream that nobody reads stalls only its own writer.

mod channel;
mod frame;

use std::collections::BTreeMap;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use self::channel::Channel;
use self::frame::{Frame, MAX_DATA, StreamId};
use crate::message::invalid;
use crate::stream::Duplex;
use crate::sync::{lock, wait_while};

/// How many bytes of a stream may be sent and not yet read.
pub const WINDOW: usize = 512 << 10;

/// How many streams a link carries at once.
pub const MAX_STREAMS: usize = 1024;

/// A `Close` can be overtaken by the `Open` that takes its place, so a listener allows for more.
const MAX_ACCEPTED: usize = 2 * MAX_STREAMS;

/// The end of a link that opens streams. Clones share the link, which lasts until its transport ends.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

impl Link {
    /// Waits for the [`Listener`] at the other end to speak, and answers it.
    pub fn connect(
        mut reader: impl Read + Send + 'static,
        mut writer: impl Write + Send + 'static,
    ) -> io::Result<Self> {
        frame::expect_greeting(&mut reader)?;
        writer.write_all(&frame::greeting())?;
        writer.flush()?;
        Shared::start(reader, writer, None).map(Self)
    }

    /// Opens a stream, without waiting for the other end.
    pub fn open(&self) -> io::Result<Stream> {
        let stream = {
            let mut table = lock(&self.0.table);
            // Numbers wrap, and the table is far too small to hold them all.
            let mut id = table.last_id.wrapping_add(1);
            while table.channels.contains_key(&id) {
                id = id.wrapping_add(1);
            }
            table.last_id = id;
            self.0.add_stream(&mut table, id, MAX_STREAMS)?
        };
        stream.0.send(Frame::Open)?;
        Ok(stream)
    }

    /// Whether it has ended.
    pub fn has_ended(&self) -> bool {
        self.0.has_ended()
    }

    /// Waits for the link to end, and returns why it did.
    pub fn wait(&self) -> io::Error {
        self.0.wait()
    }
}

/// The end of a link that accepts streams.
pub struct Listener {
    shared: Arc<Shared>,
    opened: Receiver<Stream>,
}

impl Listener {
    /// Speaks first, since a port loses what is sent before it is open, and waits for the [`Link`].
    pub fn new(
        mut reader: impl Read + Send + 'static,
        mut writer: impl Write + Send + 'static,
    ) -> io::Result<Self> {
        writer.write_all(&frame::greeting())?;
        writer.flush()?;
        frame::expect_greeting(&mut reader)?;
        let (sender, opened) = mpsc::sync_channel(MAX_ACCEPTED);
        let shared = Shared::start(reader, writer, Some(sender))?;
        Ok(Self { shared, opened })
    }

    /// Waits for the next stream. An error means that the link has ended.
    pub fn accept(&self) -> io::Result<Stream> {
        self.opened.recv().map_err(|_| self.shared.wait())
    }
}

/// One stream of a link. Clones share it, and dropping the last one closes it.
///
/// Reading gives all that the peer sent. Then it gives the end of file if the peer called
/// [`Duplex::finish`], or [`ErrorKind::ConnectionReset`] if the peer or the link just went away.
#[derive(Clone)]
pub struct Stream(Arc<Endpoint>);

impl Stream {
    /// Whether its whole link has ended, and not only this stream.
    pub fn has_lost_its_link(&self) -> bool {
        self.0.link.has_ended()
    }
}

impl Duplex for Stream {
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        let (length, credit) = self.0.channel.read(buffer)?;
        if let Some(bytes) = credit {
            // If the link has ended, a later read says so.
            let _ = self.0.send(Frame::Credit(bytes));
        }
        Ok(length)
    }

    fn send(mut self: &Self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)
    }

    fn finish(&self) {
        if self.0.channel.finish() {
            let _ = self.0.send(Frame::Finish);
        }
    }

    fn close(&self) {
        self.0.close();
    }
}

impl Read for &Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.receive(buffer)
    }
}

impl Write for &Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.0.channel.reserve(bytes.len().min(MAX_DATA))?;
        self.0.send(Frame::Data(&bytes[..length]))?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.receive(buffer)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Endpoint {
    link: Arc<Shared>,
    id: StreamId,
    channel: Arc<Channel>,
}

impl Endpoint {
    fn send(&self, frame: Frame) -> io::Result<()> {
        let encoded = frame.encode(self.id);
        let mut writer = lock(&self.link.writer);
        let sent = writer.write_all(&encoded).and_then(|()| writer.flush());
        sent.inspect_err(|error| self.link.end(error))
    }

    fn close(&self) {
        self.channel.close();
        let mut table = lock(&self.link.table);
        let listed = table.channels.get(&self.id);
        if listed.is_some_and(|channel| Arc::ptr_eq(channel, &self.channel)) {
            table.channels.remove(&self.id);
            drop(table);
            let _ = self.send(Frame::Close);
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.close();
    }
}

struct Shared {
    writer: Mutex<Box<dyn Write + Send>>,
    table: Mutex<Table>,
    ended: Condvar,
}

#[derive(Default)]
struct Table {
    /// The streams that neither end has closed.
    channels: BTreeMap<StreamId, Arc<Channel>>,
    last_id: StreamId,
    end: Option<(ErrorKind, String)>,
}

impl Table {
    fn check_alive(&self) -> io::Result<()> {
        match &self.end {
            Some((kind, reason)) => Err(io::Error::new(*kind, reason.as_str())),
            None => Ok(()),
        }
    }
}

impl Shared {
    fn start(
        reader: impl Read + Send + 'static,
        writer: impl Write + Send + 'static,
        opened: Option<SyncSender<Stream>>,
    ) -> io::Result<Arc<Self>> {
        let shared = Arc::new(Self {
            writer: Mutex::new(Box::new(writer)),
            table: Mutex::default(),
            ended: Condvar::new(),
        });
        let link = Arc::clone(&shared);
        thread::Builder::new().spawn(move || {
            let mut reader = BufReader::with_capacity(2 * MAX_DATA, reader);
            let mut buffer = [0; MAX_DATA];
            loop {
                let handled = Frame::read(&mut reader, &mut buffer)
                    .and_then(|(id, frame)| link.handle(id, frame, opened.as_ref()));
                if let Err(error) = handled {
                    return link.end(&error);
                }
            }
        })?;
        Ok(shared)
    }

    fn handle(
        self: &Arc<Self>,
        id: StreamId,
        frame: Frame,
        opened: Option<&SyncSender<Stream>>,
    ) -> io::Result<()> {
        let mut table = lock(&self.table);
        match (frame, table.channels.get(&id)) {
            (Frame::Open, Some(_)) => Err(invalid("the peer opened a stream twice")),
            (Frame::Open, None) => {
                let opened = opened.ok_or_else(|| invalid("the peer may not open streams"))?;
                let stream = self.add_stream(&mut table, id, MAX_ACCEPTED)?;
                drop(table);
                opened.try_send(stream).map_err(|_unaccepted| {
                    // Ending the link first keeps the stream's drop from writing to it.
                    let error = invalid("the peer opened streams faster than they were accepted");
                    self.end(&error);
                    error
                })
            }
            // Frames still arrive for a stream that this end has just closed.
            (_, None) => Ok(()),
            (Frame::Data(data), Some(channel)) => channel.on_data(data),
            (Frame::Credit(bytes), Some(channel)) => channel.on_credit(bytes),
            (Frame::Finish, Some(channel)) => {
                channel.on_finish();
                Ok(())
            }
            (Frame::Close, Some(channel)) => {
                channel.close();
                table.channels.remove(&id);
                Ok(())
            }
        }
    }

    fn add_stream(
        self: &Arc<Self>,
        table: &mut Table,
        id: StreamId,
        limit: usize,
    ) -> io::Result<Stream> {
        table.check_alive()?;
        if table.channels.len() >= limit {
            return Err(io::Error::other(format!("more than {MAX_STREAMS} streams are open")));
        }
        let channel = Arc::<Channel>::default();
        table.channels.insert(id, Arc::clone(&channel));
        Ok(Stream(Arc::new(Endpoint { link: Arc::clone(self), id, channel })))
    }

    fn end(&self, error: &io::Error) {
        let mut table = lock(&self.table);
        table.end.get_or_insert_with(|| (error.kind(), error.to_string()));
        for channel in std::mem::take(&mut table.channels).values() {
            channel.close();
        }
        self.ended.notify_all();
    }

    fn has_ended(&self) -> bool {
        lock(&self.table).end.is_some()
    }

    fn wait(&self) -> io::Error {
        let mut table = lock(&self.table);
        loop {
            if let Err(error) = table.check_alive() {
                return error;
            }
            table = wait_while(&self.ended, table, |table| table.end.is_none());
        }
    }
}
