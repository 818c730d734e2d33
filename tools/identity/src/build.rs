//! The monitor as it is built: a ROM, and a firmware that nobody has signed.

use anyhow::{Context, Result};
use redoubt_abi::boot::{Firmware, ROM_SIZE};

/// The parts of a flash image.
#[derive(Clone)]
pub struct Build {
    pub(crate) rom: Vec<u8>,
    pub(crate) header: Firmware,
    pub(crate) images: Vec<u8>,
}

impl Build {
    /// Takes apart the `flash.bin` that `cargo xtask build` makes.
    pub fn parse(flash: &[u8]) -> Result<Self> {
        let (rom, firmware) = flash.split_at_checked(ROM_SIZE).context("it ends within the ROM")?;
        let (header, images) = Firmware::parse(firmware)?;
        Ok(Self { rom: rom.to_vec(), header, images: images.concat() })
    }

    /// The same firmware, but with another security version in its manifest.
    pub fn with_security_version(mut self, version: u32) -> Self {
        self.header.manifest.security_version = version.into();
        self
    }
}
