//! Why a PAL cannot be run.

use std::io;

use nix::errno::Errno;
use redoubt_abi::pal::{Malformed, SEPCRS};

/// Why a PAL cannot be run. A PAL's own failure is none of these.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The device is missing, or not for this user.
    #[error("cannot open /dev/redoubt-pal, which a host has under Redoubt's monitor: {0}")]
    NoDriver(io::Error),
    /// The file is no PAL.
    #[error("the file is no PAL: {0}")]
    Malformed(Malformed),
    /// The state is larger than any that a PAL seals.
    #[error("the state is larger than any that a PAL seals")]
    StateTooLarge,
    /// As many PALs run, or wait for their quotes, as the machine has sePCRs.
    #[error("all {SEPCRS} sePCRs are in use")]
    NoSepcr,
    /// The PAL is not yet, or no longer, in a state that allows this.
    #[error("the PAL's state does not allow that")]
    WrongState,
    /// No slot is that PAL's.
    #[error("the machine has no such slot")]
    NoSlot,
    /// The caller could not store the PAL's state.
    #[error("cannot store the PAL's state: {0}")]
    NotStored(io::Error),
    /// The driver has refused for another reason.
    #[error("the driver for PALs failed: {0}")]
    Driver(io::Error),
}

impl From<Malformed> for Error {
    fn from(problem: Malformed) -> Self {
        Self::Malformed(problem)
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::ENOSPC => Self::NoSepcr,
            Errno::ESRCH => Self::WrongState,
            Errno::ENOENT => Self::NoSlot,
            other => Self::Driver(other.into()),
        }
    }
}
