//! What a PAL that is written with the SDK and its host tell each other, and what its quote covers.
//!
//! The monitor knows none of this. The PAL extends its sePCR with the SHA-256 of its [`Input`], and
//! last with that of its output. Its code for `SFREE` is a [`Status`].

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod input;
pub mod window;

use sha2::{Digest, Sha256};

pub use self::input::{BadInput, Input};

/// The code of `SYIELD` with which a PAL only gives the CPU up.
pub const PAUSE: u64 = 0;
/// The code with which it asks the host to store the sealed state in the window.
pub const STORE: u64 = 1;

/// How a PAL ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Status {
    /// It has done its work. If it was asked a question, the answer is yes.
    Success = 0,
    /// It has done its work, and the answer is no.
    Negative = 1,
    /// It could not do its work, and its output is the reason.
    Failure = 2,
    /// It has sealed its progress, and wants to be launched again with the same input.
    Unfinished = 3,
}

impl Status {
    /// The status that has this `code`.
    pub fn from_code(code: u64) -> Option<Self> {
        let all = [Self::Success, Self::Negative, Self::Failure, Self::Unfinished];
        all.into_iter().find(|&status| status as u64 == code)
    }

    /// Its name, which scripts may rely on.
    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Negative => "negative",
            Self::Failure => "failure",
            Self::Unfinished => "unfinished",
        }
    }
}

/// What a sePCR is extended with for an encoded input, or for an output.
pub fn digest(bytes: &[u8]) -> [u8; 32] {
    Sha256::digest(bytes).into()
}
