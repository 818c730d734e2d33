//! Black-box tests of the `redoubt` program, on QEMU, the monitor, KVM and Linux guests.
//!
//! A boot takes seconds, so one test often checks several related things on one guest.

mod attestation;
mod channel;
mod command;
mod cpu_features;
mod debugging;
mod devices;
mod dumps;
mod ending;
mod engine;
mod grants;
mod guest_driver;
mod guests;
mod hostile_host;
mod isolation;
#[path = "../shared/kept.rs"]
mod kept;
mod kernels;
mod measured_boot;
mod monitor_disks;
mod moving;
mod pals;
mod payloads;
mod programs;
mod refusals;
mod rootfs;
mod runner;
mod sandbox;
mod sealed;
mod sealing;
mod secure_boot;
mod slow;
mod standard;
mod streams;
mod swap;
mod terminal;
mod tooling;
mod tracing;
mod update;
