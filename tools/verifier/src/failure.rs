//! Why a token is refused.

use std::fmt;

use crate::cbor::Malformed;

/// What a token must pass, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Check {
    /// It is a well-formed CCA token.
    Format,
    /// The anchors have a key for the machine that it names.
    Anchor,
    /// That key signed the platform token.
    PlatformSignature,
    /// The machine is secured.
    LifeCycle,
    /// The platform token vouches for the realm token's key.
    Binding,
    /// That key signed the realm token.
    RealmSignature,
    /// It answers the verifier's challenge.
    Challenge,
    /// The realm has the expected initial measurement.
    Measurement,
    /// The realm has the expected personalization value.
    Owner,
    /// An audit report is about the expected realm.
    Name,
    /// A quote answers the verifier's nonce.
    Nonce,
    /// It is of the expected PAL.
    Identity,
    /// That PAL ended by itself.
    Ending,
    /// It had the expected input and output.
    Sepcr,
}

impl Check {
    /// Its name, which scripts may rely on.
    pub fn name(self) -> &'static str {
        match self {
            Self::Format => "format",
            Self::Anchor => "anchor",
            Self::PlatformSignature => "platform signature",
            Self::LifeCycle => "life cycle",
            Self::Binding => "binding",
            Self::RealmSignature => "realm signature",
            Self::Challenge => "challenge",
            Self::Measurement => "measurement",
            Self::Owner => "owner",
            Self::Name => "name",
            Self::Nonce => "nonce",
            Self::Identity => "identity",
            Self::Ending => "ending",
            Self::Sepcr => "sePCR",
        }
    }

    /// The failure of this check.
    pub fn failed(self, reason: impl fmt::Display) -> Failure {
        Failure { check: self, reason: reason.to_string() }
    }
}

/// The first check that a token failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the {} check failed: {reason}", check.name())]
pub struct Failure {
    /// Which one it is.
    pub check: Check,
    /// The cause, for a person.
    pub reason: String,
}

impl From<Malformed> for Failure {
    fn from(Malformed(problem): Malformed) -> Self {
        Check::Format.failed(problem)
    }
}

/// Fails `check` unless what was `found` in `place` is as `expected`.
pub(crate) fn compare(
    check: Check,
    place: &str,
    found: &[u8],
    expected: &[u8],
) -> Result<(), Failure> {
    if found != expected {
        return Err(check.failed(format!("{place} has {}, not {}", Hex(found), Hex(expected))));
    }
    Ok(())
}

/// Bytes in a message.
pub(crate) struct Hex<'a>(pub &'a [u8]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
