//! One guest's way to the host's TPM.
//!
//! The kernel's resource manager keeps guests apart, and flushes a guest's objects and sessions
//! when its file is closed, however the VMM ends. The filter keeps a guest from all else.

mod filter;

use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};
use redoubt_abi::esm::MAX_MESSAGE_SIZE;

use self::filter::Filter;

/// The TPM behind the kernel's resource manager.
pub const DEVICE: &str = "/dev/tpmrm0";

/// Opening a lockbox takes eight.
const MAX_COMMANDS: u32 = 32;

/// Passes on the commands that open a lockbox.
pub struct Relay<T> {
    tpm: T,
    filter: Filter,
    commands: u32,
}

impl<T: Read + Write> Relay<T> {
    /// `tpm` takes a command in one write, and gives the response in one read.
    pub fn new(tpm: T) -> Self {
        Self { tpm, filter: Filter::default(), commands: 0 }
    }

    /// Returns the TPM's response to `command`.
    pub fn exchange(&mut self, command: &[u8]) -> Result<Vec<u8>> {
        ensure!(self.commands < MAX_COMMANDS, "the guest sent the TPM too many commands");
        self.commands += 1;
        let code = self.filter.admit(command)?;

        let mut response = vec![0; MAX_MESSAGE_SIZE];
        let size = self.tpm.write_all(command).and_then(|()| self.tpm.read(&mut response));
        response.truncate(size.context("the host's TPM does not answer")?);
        self.filter.observe(code, &response);
        Ok(response)
    }
}
