//! Taking a realm out of its VMM, on a connection to the control socket.
//!
//! The launcher gives each [`Word`], and the VMM does nothing between them. If the connection ends
//! before [`Word::HandOver`], the stream is given up and the realm runs on.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

use super::{Closing, Header, Part, Purpose, Request};
use crate::message::{receive_reply, send, send_first};

/// The most passes over a running realm's memory that a VMM makes for one stream.
pub const MAX_PASSES: usize = 8;

/// What the launcher tells the VMM. The method of the same name says what follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the methods of `Export` document each word")]
pub enum Word {
    Pass,
    Pause,
    HandOver,
    Release,
    Abort,
}

/// One of the replies to [`Word::Pass`] and [`Word::Pause`].
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    /// More of the stream.
    Part(Part),
    /// The last reply.
    Done {
        /// How many private and shared pages the parts had.
        pages: u64,
    },
}

/// The launcher's side. After an error the stream has been given up, unless it was handed over.
pub struct Export<S>(S);

impl<S: Read + Write> Export<S> {
    /// Starts a stream. The realm runs on meanwhile.
    pub fn begin(mut control: S, purpose: Purpose) -> io::Result<(Self, Header)> {
        send_first(&mut control, &Request::Export(purpose))?;
        let header = receive_reply(&mut control)?;
        Ok((Self(control), header))
    }

    /// Gives `take` the pages that are not in the stream or have changed, while the realm runs.
    /// Returns how many those were.
    pub fn pass(&mut self, take: impl FnMut(Part) -> io::Result<()>) -> io::Result<u64> {
        self.parts_after(Word::Pass, take)
    }

    /// Stops the realm and its devices, and gives `take` all that is left but the [`Closing`].
    /// Returns how many pages that had.
    pub fn pause(&mut self, take: impl FnMut(Part) -> io::Result<()>) -> io::Result<u64> {
        self.parts_after(Word::Pause, take)
    }

    /// After this the realm never runs on its machine again. After a dump it runs on at once.
    pub fn hand_over(&mut self) -> io::Result<Closing> {
        send(&mut self.0, &Word::HandOver)?;
        receive_reply(&mut self.0)
    }

    /// Repeats the answer to a [`Self::hand_over`] whose connection was lost, with the header of
    /// its stream. A VMM that has not handed its realm over refuses, once that realm runs again.
    pub fn closing_again(mut control: S) -> io::Result<(Self, Header, Closing)> {
        send_first(&mut control, &Request::ClosingAgain)?;
        let (header, closing) = receive_reply(&mut control)?;
        Ok((Self(control), header, closing))
    }

    /// Says that the [`Closing`] is safe, which ends the VMM. A dump needs no such word.
    pub fn release(mut self) -> io::Result<()> {
        send(&mut self.0, &Word::Release)
    }

    /// Gives the stream up between two other words, and returns when the realm runs again.
    pub fn abort(mut self) -> io::Result<()> {
        send(&mut self.0, &Word::Abort)?;
        receive_reply(&mut self.0)
    }

    fn parts_after(
        &mut self,
        word: Word,
        mut take: impl FnMut(Part) -> io::Result<()>,
    ) -> io::Result<u64> {
        send(&mut self.0, &word)?;
        loop {
            match receive_reply(&mut self.0)? {
                Progress::Part(part) => take(part)?,
                Progress::Done { pages } => return Ok(pages),
            }
        }
    }
}

/// Whether another pass is likely to shorten the pause, given how many pages each has had so far.
pub fn is_worth_another_pass(passes: &[u64]) -> bool {
    /// A pause's other work takes about as long as this many pages.
    const FEW_PAGES: u64 = 64;
    match *passes {
        _ if passes.len() >= MAX_PASSES => false,
        [.., last] if last <= FEW_PAGES => false,
        [.., before, last] => last < before - before / 4,
        _ => true,
    }
}
