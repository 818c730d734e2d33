//! The monitor's decisions, on the fake machine. The ABI tests on QEMU go through the
//! specification call by call. These look at what a host cannot see, at sheer numbers, and at all
//! that the comparison with the model leaves out.

mod audit;
mod blocks;
mod disks;
mod engine;
mod esm;
mod exits;
mod guest;
mod harness;
mod interrupts;
mod keys;
mod loaded_pal;
mod migration;
mod pal_memory;
mod pal_sealing;
mod pals;
mod random_calls;
mod registers;
mod sealed_realm;
mod services;
mod site;
mod suspension;
mod tables;
mod tickets;

/// A real TPM, as the tests of `redoubt-tpm` have it.
#[allow(dead_code, reason = "those tests use the rest")]
#[path = "../../../tpm/tests/swtpm"]
mod swtpm {
    pub mod chip;
    pub mod machine;
    pub mod message;
}
