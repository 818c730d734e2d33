//! A model of the cost study in "Encrypted Data Processing" (Tseng and others), as a TCG plugin.
//!
//! It times the instructions of an aarch64 program on five out-of-order cores at once: one without
//! an encryption engine, and one for each place where the paper puts it. `docs/cost-model.md` has
//! the parameters and the limits.

mod cache;
mod decode;
mod design;
mod pipeline;
// Only QEMU has the functions that it calls.
#[cfg(not(test))]
mod plugin;
mod predictor;
mod study;
