//! What xtask and `redoubt pal build` share: steps, their cached results, and Rust for the machine.

pub mod cache;
pub mod conda;
pub mod step;
pub mod sysroot;
pub mod toolchain;

use redoubt_setup::{files, tether};
