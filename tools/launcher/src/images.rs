//! The folder of built images.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use redoubt_identity::Build;

use crate::trust;

/// The folder in which `cargo xtask build` leaves QEMU, the monitor, Linux and the root file
/// systems.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Images {
    #[serde(with = "crate::wire::path")]
    folder: PathBuf,
}

impl Images {
    /// The environment variable that names the folder.
    pub const VARIABLE: &str = "REDOUBT_IMAGES";

    /// The images in `folder`.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// The images in the folder that [`Self::VARIABLE`] names.
    pub fn from_env() -> Result<Self> {
        let folder = env::var_os(Self::VARIABLE).filter(|folder| !folder.is_empty());
        folder.map(Self::new).with_context(|| {
            format!(
                "{} is not set: use `cargo xtask`, or set it to the folder that `cargo xtask build` fills",
                Self::VARIABLE
            )
        })
    }

    /// The emulator.
    pub fn qemu(&self) -> PathBuf {
        self.folder.join("qemu-system-aarch64")
    }

    /// The flash image that holds the monitor.
    pub fn firmware(&self) -> PathBuf {
        self.folder.join("flash.bin")
    }

    /// The monitor in that image, for a vendor to sign.
    pub fn build(&self) -> Result<Build> {
        trust::read_build(&self.firmware())
    }

    /// Linux, for the host and the guest alike.
    pub fn kernel(&self) -> PathBuf {
        self.folder.join("Image")
    }

    /// The KVM host's root file system.
    pub fn host_initrd(&self) -> PathBuf {
        self.folder.join("host.cpio")
    }

    /// The guest's root file system.
    pub fn guest_initrd(&self) -> PathBuf {
        self.folder.join("guest.cpio")
    }

    /// The program in which a sealed realm starts.
    pub fn loader(&self) -> PathBuf {
        self.folder.join("loader.bin")
    }

    /// The bare host, a payload.
    pub fn bare_host(&self) -> PathBuf {
        self.folder.join("bare.bin")
    }
}
