//! Messages on a byte stream: a little-endian `u32` length, then that many bytes of postcard.

use std::fmt::Display;
use std::io::{self, ErrorKind, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The version of every format in this crate.
pub const VERSION: u8 = 1;

/// The longest encoded message. It has room for the longest command line that Linux runs.
pub const MAX_MESSAGE: usize = 4 << 20;

/// The most bytes of a console, an input or an output that one message carries.
pub const MAX_CHUNK: usize = 32 << 10;

const LENGTH_SIZE: usize = size_of::<u32>();

/// Sends one message.
pub fn send(stream: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    send_after(&[], stream, message)
}

/// Receives one message, and reads nothing beyond it. The end of the stream is an error.
pub fn receive<T: DeserializeOwned>(stream: &mut impl Read) -> io::Result<T> {
    let length = u32::from_le_bytes(read_array(stream)?) as usize;
    check_length(length)?;
    let mut encoded = vec![0; length];
    read_exact(stream, &mut encoded)?;
    match postcard::take_from_bytes(&encoded) {
        Ok((message, [])) => Ok(message),
        Ok(_) => Err(invalid("a message has bytes after its end")),
        Err(error) => Err(invalid(format_args!("a message is malformed: {error}"))),
    }
}

/// Sends the first message of a conversation, which [`VERSION`] precedes.
pub fn send_first(stream: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    send_after(&[VERSION], stream, message)
}

/// Receives what [`send_first`] sent.
pub fn receive_first<T: DeserializeOwned>(stream: &mut impl Read) -> io::Result<T> {
    let [version] = read_array(stream)?;
    check_version(version)?;
    receive(stream)
}

/// Answers a request with a value, or with the reason for refusing it.
pub fn send_reply<T: Serialize>(
    stream: &mut impl Write,
    reply: Result<T, &dyn Display>,
) -> io::Result<()> {
    send(stream, &reply.map_err(|reason| format!("{reason:#}")))
}

/// Receives what [`send_reply`] sent. A refusal becomes an error of kind [`ErrorKind::Other`].
pub fn receive_reply<T: DeserializeOwned>(stream: &mut impl Read) -> io::Result<T> {
    receive::<Result<T, String>>(stream)?.map_err(|reason| io::Error::other(printable(&reason)))
}

/// Makes a peer's text safe to show on a terminal: short, and without control characters.
pub fn printable(text: &str) -> String {
    const MAX_CHARACTERS: usize = 2000;
    text.chars()
        .take(MAX_CHARACTERS)
        .map(|character| if character.is_control() { ' ' } else { character })
        .collect()
}

pub(crate) fn invalid(problem: impl Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem.to_string())
}

pub(crate) fn check_version(version: u8) -> io::Result<()> {
    if version != VERSION {
        return Err(invalid(format_args!(
            "the peer speaks version {version} of the protocol, and this program version {VERSION}"
        )));
    }
    Ok(())
}

/// As [`read_exact`], into a new array.
pub fn read_array<const N: usize>(stream: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    read_exact(stream, &mut bytes)?;
    Ok(bytes)
}

fn send_after(prefix: &[u8], stream: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let head = [prefix, &[0; LENGTH_SIZE]].concat();
    let body_start = head.len();
    let mut encoded = postcard::to_extend(message, head).map_err(invalid)?;
    let length = encoded.len() - body_start;
    check_length(length)?;
    encoded[prefix.len()..body_start].copy_from_slice(&(length as u32).to_le_bytes());
    stream.write_all(&encoded)?;
    stream.flush()
}

fn check_length(length: usize) -> io::Result<()> {
    if length > MAX_MESSAGE {
        return Err(invalid(format_args!(
            "a message of {length} bytes is over the limit of {MAX_MESSAGE}"
        )));
    }
    Ok(())
}

/// As [`Read::read_exact`], but the error at an early end is fit for people.
pub fn read_exact(stream: &mut impl Read, buffer: &mut [u8]) -> io::Result<()> {
    stream.read_exact(buffer).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => io::Error::new(error.kind(), "the peer closed the connection"),
        _ => error,
    })
}
