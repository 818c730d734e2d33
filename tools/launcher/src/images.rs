//! The folder of built images.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use redoubt_identity::Build;
use redoubt_setup::{cache, carried};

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
    pub const VARIABLE: &str = redoubt_setup::IMAGES_VARIABLE;

    /// The images in `folder`.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// The images in the folder that [`Self::VARIABLE`] names, or else this version's own.
    ///
    /// Those are in the user's cache. On first use they are built from the source that this crate
    /// carries, which takes minutes and reports on stderr.
    pub fn get() -> Result<Self> {
        match Self::from_env() {
            Ok(named) => Ok(named),
            Err(unset) => carried::images()?.map(Self::new).ok_or(unset),
        }
    }

    /// The images in the folder that [`Self::VARIABLE`] names. This never builds anything.
    pub fn from_env() -> Result<Self> {
        // The folder may hold links into the cache.
        cache::hold_results();
        let folder = env::var_os(Self::VARIABLE).filter(|folder| !folder.is_empty());
        folder.map(Self::new).with_context(|| {
            format!(
                "{} is not set: use `cargo xtask`, or set it to the folder that `cargo xtask build` fills",
                Self::VARIABLE
            )
        })
    }

    /// The folder itself.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The emulator.
    pub fn qemu(&self) -> PathBuf {
        self.folder.join("qemu-system-aarch64")
    }

    /// The flash image that holds the monitor.
    pub fn firmware(&self) -> PathBuf {
        self.folder.join("flash.bin")
    }

    /// The same for the monitor's second build, which records every call.
    pub fn traced_firmware(&self) -> PathBuf {
        self.folder.join("traced/flash.bin")
    }

    /// The usual monitor, for a vendor to sign.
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

    /// The folder of the PALs that come with Redoubt.
    pub fn pals(&self) -> PathBuf {
        self.folder.join("pals")
    }

    /// The source of the SDK for PALs.
    pub fn pal_sdk(&self) -> PathBuf {
        self.folder.join("pal-sdk")
    }

    /// The runtime of encrypted programs.
    pub fn runtime(&self) -> PathBuf {
        self.folder.join("runtime.bin")
    }

    /// The bare host, a payload.
    pub fn bare_host(&self) -> PathBuf {
        self.folder.join("bare.bin")
    }
}
