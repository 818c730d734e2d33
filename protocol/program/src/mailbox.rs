//! How the runtime talks to its VMM: 64-bit registers, and a buffer in shared memory.
//!
//! The runtime trusts nothing that comes back, and sends nothing but ciphertext and its sizes.

use core::fmt;
use core::time::Duration;

/// The address of the registers.
pub const ADDRESS: u64 = 0x0903_0000;

/// Write a size: the VMM puts that much more of the package in the buffer, and zeros past its end.
pub const RECEIVE: u64 = 0;
/// Write a size: the VMM adds that much of the buffer to the results.
pub const SEND: u64 = 8;
/// Write anything: the VMM waits for [`NAP_TIME`].
pub const NAP: u64 = 16;
/// Write a [`Refusal`]: the VMM ends the realm.
pub const REFUSE: u64 = 24;
/// Read the host's idea of the time, in nanoseconds since 1970.
pub const DATE: u64 = 32;

/// How long a nap takes.
pub const NAP_TIME: Duration = Duration::from_millis(5);

/// The address whose shared view is the buffer: the start of RAM.
pub const BUFFER: u64 = 0x8000_0000;
/// The buffer's size.
pub const BUFFER_SIZE: usize = 256 << 10;

macro_rules! refusals {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        /// Why the runtime gives up.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Refusal {
            $(#[doc = concat!("\"", $text, "\"")] $name = $code,)*
        }

        impl Refusal {
            /// The one with this `code`.
            pub fn from_code(code: u64) -> Option<Self> {
                match code {
                    $($code => Some(Self::$name),)*
                    _ => None,
                }
            }
        }

        impl fmt::Display for Refusal {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$name => $text,)*
                })
            }
        }
    };
}

refusals! {
    Spent = 1, "its session has been used or cancelled: a package runs once";
    NotStored = 2, "this machine cannot store that a session is used: it is a copy, or its disk has failed";
    Untrusted = 3, "this machine has no root of trust, has secure boot off, or is traced";
    Monitor = 4, "the monitor gives it no session key";
    OtherKey = 5, "it was sealed for another processor, session or runtime";
    Changed = 6, "a part of it has been changed, moved, reordered or cut off";
    TooLarge = 7, "it does not fit in its memory";
    Malformed = 8, "its owner has sealed something malformed";
    Crashed = 9, "the runtime has crashed";
}
