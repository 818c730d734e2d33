//! What the first stage reads and hands on.
//!
//! A machine's first stage is its ROM and is never updated. So nothing here may ever change: a new
//! need gets a new format number, and firmware keeps accepting the old ones.
//!
//! The flash holds the ROM, and from [`ROM_SIZE`] on the [`Firmware`].

use core::fmt;

use sha2::{Digest as _, Sha256};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, LE, U32};

use crate::assert_layout;

/// The room for the first stage, at the start of the flash.
pub const ROM_SIZE: usize = 1 << 20;
/// The largest image that the first stage loads.
pub const MAX_IMAGE_SIZE: usize = 2 << 20;

/// This firmware's security version. Raise it in a release that closes a hole: a machine that has
/// booted the release then refuses all earlier ones.
pub const SECURITY_VERSION: u32 = 1;

/// How the line starts with which the first stage refuses to boot, on the monitor's UART.
pub const REFUSAL_PREFIX: &str = "secure boot refused the firmware: ";

/// A SHA-256 digest.
pub type Digest = [u8; 32];

/// The SHA-256 of `bytes`.
pub fn digest(bytes: &[u8]) -> Digest {
    Sha256::digest(bytes).into()
}

/// The file behind the root-of-trust device. QEMU reads it, and rewrites it atomically.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Fuses {
    /// [`Self::MAGIC`].
    pub magic: [u8; 8],
    /// [`Self::FORMAT`].
    pub format: U32<LE>,
    /// 1 if secure boot is on, and 0 if it is off.
    pub secure_boot: U32<LE>,
    /// The lowest security version that may boot. It only rises.
    pub rollback_counter: U32<LE>,
    /// Zero.
    pub reserved: U32<LE>,
    /// Random, and different in every machine.
    pub unique_secret: [u8; 32],
    /// The digest of the firmware signer's public key.
    pub signer: Digest,
    /// The root hash of the monitor's replay-protected records.
    pub records: [u8; 64],
}

impl Fuses {
    /// How the file starts.
    pub const MAGIC: [u8; 8] = *b"RDBTFUSE";
    /// The version of its layout.
    pub const FORMAT: u32 = 1;
}

assert_layout!(Fuses, 152, { unique_secret @ 24, signer @ 56, records @ 88 });

/// An image, as a manifest describes it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Image {
    /// In bytes.
    pub size: U32<LE>,
    /// Of those bytes.
    pub digest: Digest,
}

/// What the vendor signs.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Manifest {
    magic: [u8; 8],
    format: U32<LE>,
    /// See [`SECURITY_VERSION`].
    pub security_version: U32<LE>,
    /// EL3's image, and then the RMM's.
    pub images: [Image; 2],
}

/// The names of a manifest's images, in messages, tokens and the event log.
pub const IMAGE_NAMES: [&str; 2] = ["EL3", "RMM"];

/// The start of the firmware. Its images follow at once, in order and with no gap.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Firmware {
    /// What is signed.
    pub manifest: Manifest,
    /// An Ed25519 public key.
    pub signer: [u8; 32],
    /// That key's signature of the bytes of `manifest`.
    pub signature: [u8; 64],
    _padding: [u8; 72],
}

assert_layout!(Firmware, 256, { signer @ 88, signature @ 120 });

impl Firmware {
    const MAGIC: [u8; 8] = *b"RDBTFIRM";
    const FORMAT: u32 = 1;

    /// The header for these images, not signed yet.
    pub fn describe(images: [&[u8]; 2]) -> Self {
        let image = |bytes: &[u8]| Image {
            size: u32::try_from(bytes.len()).unwrap_or(u32::MAX).into(),
            digest: digest(bytes),
        };
        let manifest = Manifest {
            magic: Self::MAGIC,
            format: Self::FORMAT.into(),
            security_version: SECURITY_VERSION.into(),
            images: images.map(image),
        };
        Self { manifest, ..Self::new_zeroed() }
    }

    /// Copies the header at the start of `bytes`, and finds its images. Checks only their form.
    pub fn parse(bytes: &[u8]) -> Result<(Self, [&[u8]; 2]), BootError> {
        let (header, mut rest) =
            Self::read_from_prefix(bytes).map_err(|_| BootError::NoManifest)?;
        if header.manifest.magic != Self::MAGIC {
            return Err(BootError::NoManifest);
        }
        if header.manifest.format != Self::FORMAT {
            return Err(BootError::Format(header.manifest.format.get()));
        }
        let mut images = [&[][..]; 2];
        for (index, image) in header.manifest.images.iter().enumerate() {
            let size = image.size.get() as usize;
            let found = rest.split_off(..size).filter(|_| (1..=MAX_IMAGE_SIZE).contains(&size));
            images[index] = found.ok_or(BootError::Size(IMAGE_NAMES[index]))?;
        }
        Ok((header, images))
    }
}

/// Why the first stage does not boot a firmware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootError {
    /// The flash holds no firmware.
    NoManifest,
    /// The manifest has this format number.
    Format(u32),
    /// This image is empty, too large or cut off.
    Size(&'static str),
    /// The signer is not the one in the fuses.
    Signer,
    /// The signature does not fit the manifest.
    Signature,
    /// The firmware is older than one that has booted before.
    Rollback {
        /// The firmware's security version.
        version: u32,
        /// The machine's counter.
        counter: u32,
    },
    /// This image is not the one that the manifest describes.
    Changed(&'static str),
}

impl fmt::Display for BootError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoManifest => write!(f, "the flash holds no manifest"),
            Self::Format(format) => write!(f, "the manifest has the unknown format {format}"),
            Self::Size(name) => write!(f, "the {name} image has an impossible size"),
            Self::Signer => write!(f, "its signer is not this machine's vendor"),
            Self::Signature => write!(f, "the manifest's signature is wrong"),
            Self::Rollback { version, counter } => {
                write!(f, "its version {version} is below the rollback counter {counter}")
            }
            Self::Changed(name) => write!(f, "the {name} image has been changed"),
        }
    }
}

impl core::error::Error for BootError {}

crate::call::flags! {
    /// How the machine booted. A platform token has these as its configuration, in little-endian.
    BootFlags {
        /// It has a root of trust. Without one, the firmware's secret is random at each boot.
        ROOT_OF_TRUST = 0,
        /// The firmware's signature and version were checked.
        SECURE_BOOT = 1,
        /// It is a throwaway copy of a machine, so nothing that it stores is fresh.
        COPY = 2,
        /// Its firmware records every call. That firmware sets this, and never the first stage.
        TRACED = 3,
        /// A debugger can reach its CPUs. EL3 sets this, as older first stages do not know it.
        DEBUGGED = 4,
        /// Its DRAM holds the Realm and Root worlds' memory encrypted and checked. EL3 sets this.
        ENCRYPTED_MEMORY = 5,
    }
}

/// The room for the event log in a [`Handover`].
pub const EVENT_LOG_SIZE: usize = 2048;

/// What the first stage leaves for EL3, in secure RAM.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Handover {
    /// [`Self::FORMAT`].
    pub format: u64,
    /// How the machine booted.
    pub flags: BootFlags,
    /// The firmware's secret, from which every later key derives.
    pub secret: [u8; 32],
    /// The digest of the signer's key, from the fuses. Zero without a root of trust.
    pub signer: Digest,
    /// The digest of the first stage itself.
    pub rom: Digest,
    /// The manifest of the images that are now in secure RAM.
    pub manifest: Manifest,
    /// How many bytes of `event_log` count. Zero without a root of trust.
    pub event_log_size: u64,
    /// The TCG event log of all that the first stage extended into the TPM.
    pub event_log: [u8; EVENT_LOG_SIZE],
}

impl Handover {
    /// The version of its layout.
    pub const FORMAT: u64 = 1;
}

assert_layout!(Handover, 2256, { secret @ 16, manifest @ 112, event_log @ 208 });
