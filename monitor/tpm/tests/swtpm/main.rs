//! The firmware's use of the TPM, against swtpm. `tpm2-tools` plays the host.

mod chip;
mod hierarchies;
mod measuring;
