//! The monitor's decisions, on the fake machine. The ABI tests on QEMU go through the
//! specification call by call; these look at what a host cannot see, and at sheer numbers.

mod disks;
mod esm;
mod exits;
mod harness;
mod migration;
mod pals;
mod random_calls;
mod sealed_realm;
mod tables;

/// A real TPM, as the tests of `redoubt-tpm` have it.
#[allow(dead_code, reason = "those tests use the rest")]
#[path = "../../../tpm/tests/swtpm"]
mod swtpm {
    pub mod chip;
    pub mod machine;
    pub mod message;
}
