//! Suspending, resuming and migrating realms. `docs/migration.md` is the manual.
//!
//! The two VMMs do nothing unasked, so this side decides both points of no return: the source's
//! *hand-over*, and the destination's *commit*. Between them the stored stream is the realm.

mod arrival;
mod departure;
mod file;
mod stored;
mod tickets;

use std::{
    io::{self, ErrorKind},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Error, Result, anyhow, ensure};
use redoubt_abi::ultra::OwnerKey;
use redoubt_protocol::transfer::{Papers, export::MAX_PASSES};
use serde::{Deserialize, Serialize};

pub use self::{
    departure::Departure,
    stored::{ResumeOptions, StoredRealm},
};
use crate::{
    Forward, Guest, GuestRecord, MachineFolder, Size, channel::KnownAgent, disk::DiskNote, wire,
};

/// What a move is about to do. An error of the function that is told this fails the move there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// Start the stream.
    Begin,
    /// Pass on more of it.
    Copy {
        /// How much has passed.
        bytes: u64,
    },
    /// Stop the source's CPUs.
    Pause,
    /// End the realm on its source. Until then, a failure leaves it running.
    HandOver,
    /// Store the stream's last record.
    Store,
    /// Spend the ticket, and run the realm. Until then, a failure leaves the stream usable.
    Commit,
}

/// Is told of each [`Step`].
type Watch<'a> = &'a mut dyn FnMut(Step) -> Result<()>;

/// What it took to get a realm off its machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Transfer {
    /// The destination's ticket for it.
    pub ticket: u64,
    /// The size of the stream.
    pub bytes: u64,
    /// How many pages each pass had. The last was made during the pause.
    pub passes: Vec<u64>,
    /// From the stream's start until it was stored or, in a migration, committed.
    pub total: Duration,
    /// The end of that, in which the realm did not run.
    pub pause: Duration,
}

/// A realm that runs on its destination.
#[non_exhaustive]
pub struct Arrived {
    /// The realm.
    pub guest: Guest,
    /// What failed after the commit, such as a port or the attestation. Nothing ends the realm for
    /// that, as there is no other copy. No command is ever sent to one that fails attestation.
    pub troubles: Vec<Error>,
}

/// What a move must know of a realm, beside its [`GuestRecord`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Belongings {
    pub owner: OwnerKey,
    pub disks: Vec<DiskNote>,
}

/// All that this computer keeps of a realm in its stored stream. None of it is a host's word.
#[derive(Clone, Serialize, Deserialize)]
struct Manifest {
    name: String,
    cpus: u32,
    memory: Size,
    forwards: Vec<Forward>,
    agent: Option<KnownAgent>,
    belongings: Belongings,
    ticket: u64,
    /// What the destination's monitor wants to see after a migration.
    papers: Option<Papers>,
    /// The folder of the machine that it left.
    #[serde(with = "wire::path")]
    source: PathBuf,
}

/// Words the failure of a conversation with a VMM. If that has gone, `explain` finds out why.
fn describe(error: io::Error, explain: impl FnOnce(Error) -> Error) -> Error {
    match error.kind() {
        ErrorKind::WouldBlock => anyhow!("the host does not answer"),
        _ if wire::has_gone(&error) => explain(error.into()),
        _ => error.into(),
    }
}

/// Keeps a host from filling the disk with a stream of `guest`, which has `length` bytes so far.
pub(crate) fn require_room(guest: &GuestRecord, length: u64) -> Result<()> {
    /// Of its memory: each pass, the pause, and all the rest.
    const MOST_COPIES: u64 = MAX_PASSES as u64 + 2;
    let most = guest.memory.bytes() * MOST_COPIES;
    ensure!(length < most, "the host sends more than the realm can hold");
    Ok(())
}

/// The keys of the machine in `folder`.
pub(crate) fn identity_in(folder: &MachineFolder) -> Result<redoubt_identity::Machine> {
    let missing = || anyhow!("there is no machine in {}", folder.path().display());
    redoubt_identity::Machine::open(folder.path())?.ok_or_else(missing)
}
