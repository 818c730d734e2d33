//! Having the host run a PAL. These messages are the standard streams of its [`COMMAND`], which
//! takes one [`Job`] and replies with [`Report`]s.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The command on the host that does a job.
pub const COMMAND: [&str; 2] = ["redoubt-host", "serve-pal"];

/// What the launcher asks for.
#[derive(Debug, Serialize, Deserialize)]
pub enum Job {
    /// Launch a PAL, run it to its end, and quote it.
    Run {
        /// The PAL's file.
        #[serde(with = "serde_bytes")]
        file: Vec<u8>,
        /// Its arguments.
        arguments: Vec<String>,
        /// The rest of its input.
        #[serde(with = "serde_bytes")]
        data: Vec<u8>,
        /// What it last sealed, or nothing.
        #[serde(with = "serde_bytes")]
        state: Vec<u8>,
        /// What the quote is to answer.
        nonce: [u8; 32],
        /// After how long to kill it.
        limit: Duration,
    },
    /// List the slots of fresh state, after freeing that of the PAL with this identity.
    Slots(Option<[u8; 32]>),
}

/// What the host says.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The PAL has sealed this state. It goes on when the launcher sends `()`, having stored it.
    Sealed(#[serde(with = "serde_bytes")] Vec<u8>),
    /// It has ended.
    Ended {
        /// Why it was killed, if it was.
        killed: Option<Killed>,
        /// Its output.
        #[serde(with = "serde_bytes")]
        output: Vec<u8>,
        /// Its quote.
        #[serde(with = "serde_bytes")]
        quote: Vec<u8>,
    },
    /// The identities of the PALs that have a slot.
    Slots(Vec<[u8; 32]>),
}

/// Why a PAL was killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Killed {
    /// Its time was up.
    Overdue,
    /// It took an exception of this class.
    Faulted(u64),
}
