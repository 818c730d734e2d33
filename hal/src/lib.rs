//! The machine under the monitor: all of its assembly, and all of its `unsafe`.
//!
//! This crate has the mechanisms and `redoubt-core` makes the decisions. Built for anything but
//! bare metal, [`Cpu`] and [`Running`] are fakes, so that those decisions run under `cargo test`.

#![cfg_attr(target_os = "none", no_std)]

#[macro_use]
mod sysreg;

#[cfg(target_os = "none")]
mod arm;
pub mod engine;
#[cfg(not(target_os = "none"))]
pub mod fake;
pub mod granule;
pub mod layout;
pub mod translation;
pub mod vcpu;

#[cfg(target_os = "none")]
pub use arm::{realm, realm::Cpu, realm::Running, root, start::cpu_index};
#[cfg(not(target_os = "none"))]
pub use fake::{Cpu, Running};
