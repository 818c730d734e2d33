//! The ways in which the VMM ends.

use std::fmt;

use redoubt_program::mailbox::Refusal;

/// Why the VMM ends.
#[derive(Debug)]
pub enum Ending {
    /// The guest called PSCI `SYSTEM_OFF`.
    PoweredOff,
    /// The VMM or the host could not go on.
    Failed(anyhow::Error),
    /// The command line is wrong.
    Usage(lexopt::Error),
    /// The guest called PSCI `SYSTEM_RESET`.
    Reset,
    /// The guest printed this reason for a kernel panic, and then reset.
    Panicked(String),
    /// The guest's loader gave this cause for its image's not opening.
    Refused(String),
    /// The runtime of an encrypted program gave up.
    Declined(Refusal),
    /// The realm has been handed over, and its stream is safe.
    Moved,
}

impl Ending {
    /// The process's exit status.
    pub fn status(&self) -> u8 {
        match self {
            Self::PoweredOff => 0,
            Self::Failed(_) => 1,
            Self::Usage(_) => 2,
            Self::Reset => 3,
            Self::Panicked(_) => 4,
            Self::Refused(_) | Self::Declined(_) => 5,
            Self::Moved => 6,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::PoweredOff => write!(f, "the guest powered off"),
            Self::Failed(error) => write!(f, "{error:#}"),
            Self::Usage(error) => write!(f, "bad command line for the VMM: {error}"),
            Self::Reset => write!(f, "the guest rebooted, or panicked before it had a console"),
            Self::Panicked(reason) => write!(f, "the guest's kernel panicked: {reason}"),
            Self::Refused(cause) => write!(f, "the sealed image did not open: {cause}"),
            Self::Declined(cause) => write!(f, "the program was refused: {cause}"),
            Self::Moved => write!(f, "the realm has left this machine"),
        }
    }
}
