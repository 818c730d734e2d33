//! What the launcher, the host's agent and the guest's agent say to each other.
//!
//! A [`mux::Link`] carries many byte streams. Each stream from the launcher starts with one
//! [`host`] request, which may turn it into a [`disk`], or into a path to a [`guest`]'s agent that
//! runs a [`command`]. `docs/protocol.md` has the wire formats.

#![forbid(unsafe_code)]

pub mod command;
pub mod disk;
pub mod guest;
pub mod hex;
pub mod host;
pub mod message;
pub mod mux;
pub mod pal;
pub mod sealed;
pub mod stream;
pub mod sync;
pub mod transfer;
