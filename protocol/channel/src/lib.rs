//! The owner's channel: Noise from `redoubt` to a guest's agent, through a hostile host.
//!
//! ```text
//! owner                                        agent
//!   e, the challenge                     -->
//!                                        <--   e, ee, s, es, the token
//!   checks that the token vouches for s
//!   its key and signature, a request     -->
//!                                              checks the key against the personalization value
//!                                        <--   yes, or why not
//! ```
//!
//! The [`owner`] and the [`agent`] then each hold a [`Reader`] and a [`Writer`]. `docs/channel.md`
//! says why each step is there.

#![forbid(unsafe_code)]

pub mod agent;
pub mod owner;
mod record;

use std::io;

use redoubt_abi::ultra::OwnerKey;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteArray;

pub use self::record::{Reader, Writer};

const PATTERN: &str = "Noise_NX_25519_AESGCM_SHA256";
const PROLOGUE: &[u8] = b"redoubt: owner's channel v1";

/// Which of the realm's four REMs holds the agent's key, counted from 0.
pub const KEY_REM: usize = 0;

/// What the owner asks the agent's token to answer.
pub type Challenge = [u8; 64];

/// The public half of an agent's X25519 key.
pub type AgentKey = [u8; 32];

/// What the owner wants of the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// The rest of the channel is a [`redoubt_protocol::command`].
    Command,
    /// End every process, unmount the disks and power off.
    PowerOff,
    /// Run a sealed image's own command with no input or output, and send its status. This alone
    /// takes no key.
    Visit,
}

/// The owner's first message inside the channel.
#[derive(Serialize, Deserialize)]
struct Credentials {
    proof: Option<Proof>,
    purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
struct Proof {
    owner: OwnerKey,
    /// Of [`opening_statement`].
    signature: ByteArray<64>,
    /// The signature of a [`redoubt_abi::ultra::Approval`].
    approval: Option<ByteArray<64>>,
}

/// A challenge that nobody could have foreseen.
pub fn new_challenge() -> io::Result<Challenge> {
    let mut challenge = [0; _];
    getrandom::fill(&mut challenge).map_err(|_| fault(snow::Error::Rng))?;
    Ok(challenge)
}

/// What the token of a realm that has moved answers, in place of `challenge`. So a realm that has
/// been used cannot pass for a new one, although its host can tell it that it has moved.
pub fn challenge_after_move(challenge: &Challenge) -> Challenge {
    let mut marked = *challenge;
    marked[..32].copy_from_slice(b"redoubt: the realm has moved, v1");
    marked
}

/// What an agent extends [`KEY_REM`] with, before anything else runs in its realm.
pub fn key_statement(key: &AgentKey) -> [u8; 64] {
    let mut statement = [0; 64];
    statement[..32].copy_from_slice(b"redoubt: agent's channel key, v1");
    statement[32..].copy_from_slice(key);
    statement
}

/// What the owner signs. The hash covers both sides' keys, so it fits no other channel.
fn opening_statement(handshake_hash: &[u8]) -> Vec<u8> {
    [b"redoubt: owner opens channel, v1", handshake_hash].concat()
}

fn noise<'a>() -> io::Result<snow::Builder<'a>> {
    PATTERN
        .parse()
        .and_then(|pattern| snow::Builder::new(pattern).prologue(PROLOGUE))
        .map_err(fault)
}

/// A failure of our own, and not of the peer's message.
fn fault(error: snow::Error) -> io::Error {
    io::Error::other(format!("Noise: {error}"))
}
