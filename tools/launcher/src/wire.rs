//! What `redoubt` processes say to a machine's supervisor.
//!
//! The messages are framed and versioned as [`redoubt_protocol::message`] describes.

use std::{io, os::unix::net::UnixStream, path::PathBuf};

use redoubt_protocol::message::{receive, send, send_first};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Anchor, Dram, GuestRecord, Hardware, Images, Probes, Size, moving::Belongings};

/// Tells one boot of a machine from the next, in which the same guest numbers are used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootId(pub u128);

/// The first message on a new supervisor's standard input. It is answered like [`Request::Join`].
#[derive(Serialize, Deserialize)]
pub struct Boot {
    #[serde(with = "path")]
    pub folder: PathBuf,
    pub hardware: Hardware,
    pub images: Images,
    pub probes: Probes,
    pub swap: Size,
    pub dram: Dram,
}

/// The first message on each connection to the supervisor's socket.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Keep the machine up for as long as this connection lasts. The answer is an
    /// `Option<Welcome>`, where `None` means "try again", and [`MemberRequest`]s follow.
    Join,
    /// After the answer, the connection is a stream to the host's agent.
    Stream(BootId),
    /// The answer is every [`GuestRecord`].
    List,
    /// The answer is the [`BootId`], the machine's anchor and the record of the guest with this
    /// name, once it has started. When it has ended, a [`Farewell`] follows.
    Watch(String),
    /// The answer is what is attached to the machine. An older supervisor refuses this.
    Attached,
    /// The answer is the [`Belongings`] of the guest with this name, if it is a movable realm.
    Belongings(String),
    /// The answer is the [`Size`] of the host's swap. An older supervisor refuses this.
    Swap,
    /// The answer is the machine's [`Dram`]. An older supervisor refuses this.
    Dram,
}

#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub boot: BootId,
    pub hardware: Hardware,
    pub anchor: Option<Anchor>,
}

/// How a guest ended.
#[derive(Serialize, Deserialize)]
pub struct Farewell {
    pub ending: String,
    /// Whether stopping it failed, so that its disks may lack writes.
    pub unclean: bool,
}

/// From a process that has joined.
#[derive(Serialize, Deserialize)]
pub enum MemberRequest {
    /// List this guest, or update its record. A name in use is refused.
    Announce(GuestRecord),
    /// The guest of that name has ended in this way.
    Retire { name: String, farewell: Farewell },
    /// Refused, with the cause, if the machine has failed.
    Check,
    /// The supervisor closes the connection once it has acted. For the last member, it does so
    /// by exiting.
    Leave,
    /// The guest of that name, which is listed, is a movable realm.
    Describe { name: String, belongings: Belongings },
}

/// Sends the first message of a connection, and returns the answer.
pub fn open<T: DeserializeOwned>(mut socket: &UnixStream, first: &impl Serialize) -> io::Result<T> {
    send_first(&mut socket, first)?;
    answer(socket)
}

/// Sends a later message, and returns the answer.
pub fn call(mut socket: &UnixStream, request: &MemberRequest) -> io::Result<()> {
    send(&mut socket, request)?;
    answer(socket)
}

/// A refusal is an error of kind `Other`. The supervisor is the user's own process, so its text
/// keeps its lines.
fn answer<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<T> {
    receive::<Result<T, String>>(&mut socket)?.map_err(io::Error::other)
}

/// Sends what [`open`] and [`call`] wait for.
pub fn reply<T: Serialize>(mut socket: &UnixStream, answer: anyhow::Result<T>) -> io::Result<()> {
    send(&mut socket, &answer.map_err(|error| format!("{error:#}")))
}

/// Whether `error` means that the peer has exited.
pub fn has_gone(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

/// Serde's own encoding of a path refuses one that is not UTF-8.
pub mod path {
    use std::{
        ffi::OsString,
        path::{Path, PathBuf},
    };

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}
