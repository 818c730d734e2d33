//! The key server of section 3.4 of the PEF paper, and its client.
//!
//! Owners deposit the seeds of their images. The administrator enrols and revokes machines. Whoever
//! launches an image gets a lockbox for an enrolled machine just before the launch, and never sees
//! the seed. `docs/keyserver.md` has the routes and the limits.

pub mod api;
mod client;
mod http;
mod server;
mod signature;
mod transport;
mod url;

pub use self::{
    client::Client,
    server::{Config, Server, Token, use_own_softhsm},
    url::Url,
};
