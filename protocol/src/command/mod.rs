//! Running one command over any byte stream, in a guest or on the host.
//!
//! The client sends an [`Opening`] and then [`Input`]s, and the agent sends [`Output`]s. Standard
//! input has a window of its own, so a command that does not read it still gets its signals. The
//! end of the stream is never part of the conversation: it means that the peer has gone.

mod client;

use std::time::Duration;

use serde::{Deserialize, Serialize};
pub use serde_bytes::ByteBuf;

pub use self::client::{Controls, Event, Events, receive_started, start};

/// How many bytes of standard input may be sent and not yet [`Output::Consumed`].
pub const STDIN_WINDOW: usize = 256 << 10;

/// The exit status when the program exists but cannot be run.
pub const CANNOT_RUN: u8 = 126;

/// The exit status when there is no such program.
pub const NOT_FOUND: u8 = 127;

/// The exit status of a command that a signal killed is this plus the signal's number.
pub const KILLED_BY_SIGNAL: u8 = 128;

/// What to run. It runs as root, in `/`, in a session of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// The program, which is looked up in `PATH`, and then its arguments.
    pub argv: Vec<ByteBuf>,
    /// Names and values that add to, or replace, the default `PATH` and `HOME`.
    pub environment: Vec<(ByteBuf, ByteBuf)>,
    /// With a size, all three standard streams are one pseudo-terminal, which comes back as stdout.
    pub terminal: Option<TerminalSize>,
}

/// The client's first message, with a [`Command`] or a reference to one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Opening<C> {
    /// What to run.
    pub command: C,
    /// The client's time since 1970. A guest has no clock, and must not trust the host's.
    pub now: Duration,
}

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

/// One of a command's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pipe {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// From the client to the agent.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    /// Bytes for standard input.
    Stdin(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The end of standard input.
    CloseStdin,
    /// The terminal has a new size.
    Resize(TerminalSize),
    /// A signal, by its number in Linux, for the command's process group.
    Signal(u8),
}

/// From the agent to the client.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Output {
    /// Bytes that the command wrote.
    Data(Pipe, #[serde(with = "serde_bytes")] Vec<u8>),
    /// This many bytes of standard input have left the window.
    Consumed(u32),
    /// The last message: the command's exit status.
    Exited(u8),
    /// The last message: the agent itself failed, for this reason.
    Failed(String),
    /// The first message, and only for a sealed image's own command: it has been launched.
    Started,
}
