//! Every decision of the realm management monitor, after Arm's RMM specification 1.0-rel0.
//!
//! Read it in this order:
//!
//! 1. `granule`: the states of memory, every transition between them, and the lock order.
//! 2. `realm`, `rec`, `rtt` and `token`: what a realm's granules hold.
//! 3. `rmi`: the host's commands. Each lists its failure conditions, and then has its effect.
//! 4. `run`: a realm's traps and calls. `run::exit` lists all that a realm shows to its host.
//! 5. `esm` and `movable`: sealed images, and realms that the host may page, move and connect.
//! 6. `pal`: tiny realms that one call builds, runs and takes apart.
//!
//! The last two steps are extensions, each of which is a Cargo feature.

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(
    not(feature = "all"),
    allow(dead_code, unused_imports, reason = "some extension uses it")
)]

#[cfg(feature = "esm")]
mod esm;
mod granule;
#[cfg(all(feature = "all", not(target_os = "none")))]
pub mod inspect;
#[cfg(feature = "movable")]
mod movable;
mod owner;
#[cfg(feature = "pal")]
mod pal;
mod realm;
mod rec;
mod rmi;
mod rtt;
mod run;
mod token;
mod trace;
mod vmid;

pub use rmi::{Rmm, Shared};
