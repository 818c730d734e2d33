//! The real machine. [`root`] is for EL3 and [`realm`] for the RMM; the rest serves both.
//!
//! QEMU has no caches, so nothing here cleans or invalidates one.

mod bytes;
mod crash;
mod entropy;
mod exception;
mod mmu;
pub mod realm;
pub mod root;
pub(crate) mod start;
