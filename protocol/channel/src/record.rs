//! Noise messages on a byte stream. Each is a record: a little-endian `u16` length, and the message.

use std::io::{self, Cursor, ErrorKind, Read, Write};
use std::sync::Arc;

use redoubt_protocol::message::{read_array, read_exact, receive_first, send_first};
use serde::Serialize;
use serde::de::DeserializeOwned;
use snow::{HandshakeState, StatelessTransportState};

use crate::fault;

const LENGTH_SIZE: usize = size_of::<u16>();
const TAG_SIZE: usize = 16;
const MAX_PLAINTEXT: usize = u16::MAX as usize - TAG_SIZE;
/// Two keys and two tags.
const HANDSHAKE_OVERHEAD: usize = 2 * (32 + TAG_SIZE);

/// Sends the next message of a handshake.
pub(crate) fn send_handshake(
    stream: &mut impl Write,
    handshake: &mut HandshakeState,
    payload: &impl Serialize,
) -> io::Result<()> {
    let mut encoded = Vec::new();
    send_first(&mut encoded, payload)?;
    send_record(stream, encoded.len() + HANDSHAKE_OVERHEAD, |record| {
        handshake.write_message(&encoded, record)
    })
}

/// Receives what [`send_handshake`] sent.
pub(crate) fn receive_handshake<T: DeserializeOwned>(
    stream: &mut impl Read,
    handshake: &mut HandshakeState,
) -> io::Result<T> {
    let payload = receive_record(stream, |record, plain| handshake.read_message(record, plain))?;
    receive_first(&mut &payload[..]).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
}

/// Turns a finished handshake into the channel's two directions.
pub(crate) fn split<R, W>(
    handshake: HandshakeState,
    reader: R,
    writer: W,
) -> io::Result<(Reader<R>, Writer<W>)> {
    let keys = Arc::new(handshake.into_stateless_transport_mode().map_err(fault)?);
    let writer = Writer { stream: writer, keys: Arc::clone(&keys), sent: 0 };
    Ok((Reader { stream: reader, keys, received: Some(0), unread: Cursor::default() }, writer))
}

/// What the peer wrote, in order and unchanged.
///
/// It has no end of file: the host can end the stream anywhere, so that is an error. A record that
/// the peer did not send in that place is one of kind [`ErrorKind::InvalidData`].
pub struct Reader<R> {
    stream: R,
    keys: Arc<StatelessTransportState>,
    /// The number of the next record, which is its nonce. After an error there is none.
    received: Option<u64>,
    unread: Cursor<Vec<u8>>,
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.position() == self.unread.get_ref().len() as u64 {
            let nonce = self.received.take().ok_or(ErrorKind::NotConnected)?;
            self.unread = Cursor::new(receive_record(&mut self.stream, |record, plain| {
                self.keys.read_message(nonce, record, plain)
            })?);
            self.received = nonce.checked_add(1);
        }
        self.unread.read(buffer)
    }
}

/// Encrypts and sends each write at once.
pub struct Writer<W> {
    stream: W,
    keys: Arc<StatelessTransportState>,
    sent: u64,
}

impl<W: Write> Write for Writer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let plain = &bytes[..bytes.len().min(MAX_PLAINTEXT)];
        // A failed write uses its nonce up too. Noise refuses the highest.
        let nonce = self.sent;
        self.sent = nonce.saturating_add(1);
        send_record(&mut self.stream, plain.len() + TAG_SIZE, |record| {
            self.keys.write_message(nonce, plain, record)
        })?;
        Ok(plain.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

fn send_record(
    stream: &mut impl Write,
    room: usize,
    encrypt: impl FnOnce(&mut [u8]) -> Result<usize, snow::Error>,
) -> io::Result<()> {
    let mut record = vec![0; LENGTH_SIZE + room];
    let length = encrypt(&mut record[LENGTH_SIZE..]).map_err(fault)?;
    let prefix = u16::try_from(length).map_err(io::Error::other)?;
    record[..LENGTH_SIZE].copy_from_slice(&prefix.to_le_bytes());
    stream.write_all(&record[..LENGTH_SIZE + length])?;
    stream.flush()
}

fn receive_record(
    stream: &mut impl Read,
    decrypt: impl FnOnce(&[u8], &mut [u8]) -> Result<usize, snow::Error>,
) -> io::Result<Vec<u8>> {
    let mut record = vec![0; u16::from_le_bytes(read_array(stream)?).into()];
    read_exact(stream, &mut record)?;
    let mut plain = vec![0; record.len()];
    let length = decrypt(&record, &mut plain).map_err(|_| {
        io::Error::new(ErrorKind::InvalidData, "a message on the owner's channel was tampered with")
    })?;
    plain.truncate(length);
    Ok(plain)
}
