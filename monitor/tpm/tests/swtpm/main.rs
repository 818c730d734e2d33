//! The firmware's use of the TPM, against swtpm. `tpm2-tools` plays the host.

mod chip;
mod hierarchies;
mod host;
mod lockboxes;
mod machine;
mod man_in_the_middle;
mod measuring;
mod message;
mod storage_key;
