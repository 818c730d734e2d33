//! Black-box tests of the `redoubt` program, on QEMU, the monitor, KVM and Linux guests.
//!
//! A boot takes seconds, so one test often checks several related things on one guest.

mod agents;
mod command;
mod devices;
mod ending;
mod folders;
mod guests;
mod isolation;
mod kernels;
mod kvm;
mod payloads;
mod refusals;
mod sandbox;
mod terminal;
