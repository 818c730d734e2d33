//! Reads what `redoubt run --trace FILE` records.
//!
//! A [`Trace`] yields [`Event`]s in the order in which they began. They hold the registers as they
//! were, and name them by the declarations in [`redoubt_abi::catalog`].
//!
//! ```no_run
//! for event in redoubt_trace::Trace::new(std::fs::File::open("boot.trace")?)? {
//!     let event = event?;
//!     if let Some(condition) = event.answer().and_then(|answer| answer.condition.as_ref()) {
//!         println!("{} failed: {condition}", event.name());
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod event;
mod names;
mod pairing;
mod records;

pub use redoubt_abi::trace::{Caller, Exit};

pub use self::{
    event::{Answer, Call, End, Event, What},
    names::{Named, Value, call_name, known_names, status_name},
    pairing::{MAX_WAITING, Trace},
    records::Error,
};
