//! Putting a realm into a new VMM, on the socket of its `--import-fd`.
//!
//! Nothing before [`Import::commit`] spends the ticket. The VMM ends if it refuses anything, or if
//! the connection ends before the commit.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

use super::{Closing, Header, Papers, Part};
use crate::message::{receive_reply, send, send_first};

/// The first message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrival {
    /// The stream's.
    pub header: Header,
    /// For a migration, with the certificate of the source's key.
    pub papers: Option<Papers>,
}

/// Each later message. The method of the same name says what follows.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the methods of `Import` document each word")]
pub enum Word {
    Part(Part),
    CatchUp,
    Prepare,
    Commit(Closing),
}

/// The launcher's side.
pub struct Import<S>(S);

impl<S: Read + Write> Import<S> {
    /// Returns when the monitor has accepted the header, and the VMM has an empty realm.
    pub fn begin(mut stream: S, arrival: &Arrival) -> io::Result<Self> {
        send_first(&mut stream, arrival)?;
        receive_reply::<()>(&mut stream)?;
        Ok(Self(stream))
    }

    /// Sends the next part, and does not wait. If it is refused, the next call that waits says why.
    pub fn part(&mut self, part: Part) -> io::Result<()> {
        send(&mut self.0, &Word::Part(part))
    }

    /// Returns when every part so far has been taken, so that none is on its way during a pause.
    pub fn catch_up(&mut self) -> io::Result<()> {
        self.ask(&Word::CatchUp)
    }

    /// Returns when the VMM has everything but the [`Closing`], and has restored its devices.
    pub fn prepare(&mut self) -> io::Result<()> {
        self.ask(&Word::Prepare)
    }

    /// The commit point. On success the ticket is spent, and the realm runs.
    pub fn commit(mut self, closing: Closing) -> io::Result<()> {
        self.ask(&Word::Commit(closing))
    }

    fn ask(&mut self, word: &Word) -> io::Result<()> {
        send(&mut self.0, word)?;
        receive_reply(&mut self.0)
    }
}
