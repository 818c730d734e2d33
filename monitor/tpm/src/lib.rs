//! TPM 2.0 for the firmware: the few commands that it sends, and the TCG event log.
//!
//! With a [`Tpm`], passwords travel in the clear, so that is only for the time before the normal
//! world runs. An [`Opening`] is safe in the host's hands.

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(not(feature = "opening"), allow(dead_code, reason = "opening uses it"))]

mod commands;
mod event_log;
mod hierarchies;
#[cfg(feature = "opening")]
mod opening;
#[cfg(feature = "opening")]
mod session;
mod storage_key;
mod wire;

use core::fmt;

use tpm2_protocol::TpmError;
use tpm2_protocol::data::{TpmCc, TpmRc};

pub use self::commands::{Bus, Tpm};
pub use self::event_log::{EventType, MeasuredBoot};
pub use self::hierarchies::take_hierarchies;
#[cfg(feature = "opening")]
pub use self::opening::Opening;
pub use self::storage_key::make_storage_key;
pub use self::wire::Writer;

/// Why the TPM did not do what the firmware asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// A command did not reach it, or its response did not come back.
    Bus(&'static str),
    /// A message was not well formed.
    Malformed,
    /// It answered a command with an error.
    Refused(TpmCc, TpmRc),
    /// It would ignore the firmware's measurements.
    NoSha256Bank,
    /// An event does not fit in the log.
    LogFull,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bus(what) => write!(f, "the TPM {what}"),
            Self::Malformed => write!(f, "a message from the TPM is malformed"),
            Self::Refused(command, code) => write!(f, "the TPM answered {command} with {code}"),
            Self::NoSha256Bank => write!(f, "the TPM has no SHA-256 bank for PCRs 0 to 7"),
            Self::LogFull => write!(f, "the TPM's event log is full"),
        }
    }
}

impl core::error::Error for Error {}

impl From<TpmError> for Error {
    fn from(_: TpmError) -> Self {
        Self::Malformed
    }
}
