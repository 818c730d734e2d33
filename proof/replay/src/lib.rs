//! Takes the monitor's Coq model through the steps that the monitor took.
//!
//! A [`Checker`] runs the program in `proof/checker`, which holds the extracted model. Its steps
//! come from `redoubt-tie`, or from the trace of a real machine through [`replay`].

mod checker;
mod step;
mod trace;

pub use checker::Checker;
pub use step::{Initiator, Reply, Step, sparse};
pub use trace::replay;

/// The size of a granule. Outside a call's registers, a granule goes by its address over this.
pub const PAGE: u64 = redoubt_abi::GRANULE_SIZE as u64;
