//! A machine: what of it lasts while it is off.
//!
//! Each file changes by a rename, under the lock of the folder. While the machine is on, QEMU owns
//! the fuses and swtpm the TPM's folder, and both hold the lock of the latter.

mod boot;
mod factory;
mod fuses;
mod storage_key;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use redoubt_abi::boot::{Firmware, MAX_IMAGE_SIZE, digest};
use zeroize::Zeroizing;

pub use self::boot::{Powered, Snapshot};
use crate::{Build, Folder, Vendor, default_path};

const VERSION: &str = "version";
const FUSES: &str = "fuses";
const ROM: &str = "rom";
const ROM_DIGEST: &str = "rom.sha256";
const FLASH: &str = "flash";
/// The digest of what was last installed in the flash, whatever has become of that since.
const INSTALLED: &str = "installed";
const TPM: &str = "tpm";
const TPM_STATE: &str = "tpm/tpm2-00.permall";
const ENDORSEMENT_CERTIFICATE: &str = "endorsement.pem";
const ATTESTATION_CERTIFICATE: &str = "attestation.pem";
const PROCESSOR_CERTIFICATE: &str = "processor.pem";
const VENDOR_CERTIFICATE: &str = "vendor.pem";
const ENTRIES: [&str; 13] = [
    VERSION,
    FUSES,
    ROM,
    ROM_DIGEST,
    FLASH,
    INSTALLED,
    TPM,
    TPM_STATE,
    "tpm/.lock",
    ENDORSEMENT_CERTIFICATE,
    ATTESTATION_CERTIFICATE,
    PROCESSOR_CERTIFICATE,
    VENDOR_CERTIFICATE,
];

/// The version of a folder that is set aside for a machine, and may have no identity yet.
const BLANK: &[u8] = b"redoubt machine 1\n";
/// The version of a folder that has all its files.
const MADE: &[u8] = b"redoubt machine 2\n";

const SMALL_FILE: usize = 4096;
const FLASH_ROOM: usize = size_of::<Firmware>() + 2 * MAX_IMAGE_SIZE;

/// A machine that has been made.
#[derive(Clone, Debug)]
pub struct Machine {
    folder: Folder,
}

impl Machine {
    /// The user's default machine: `redoubt/machine` in the XDG data folder.
    pub fn default_path() -> Result<PathBuf> {
        default_path("machine", "--machine")
    }

    /// Sets a missing or empty folder aside for a machine, or opens one that has been.
    pub fn reserve_folder(path: &Path) -> Result<Folder> {
        let reserve = || {
            let folder = Folder::create(path)?;
            let _lock = folder.lock()?;
            if read_version(&folder)?.is_none() {
                folder.make_private(&[])?;
                folder.write(VERSION, BLANK)?;
            }
            anyhow::Ok(folder)
        };
        reserve().with_context(|| unusable(path))
    }

    /// Opens the folder at `path`, if it has been set aside for a machine. It makes nothing.
    pub fn find_folder(path: &Path) -> Result<Option<Folder>> {
        Ok(find(path)?.map(|(folder, _)| folder))
    }

    /// Opens the machine at `path`, if one has been made there. It makes nothing.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        Ok(find(path)?.filter(|&(_, version)| version == MADE).map(|(folder, _)| Self { folder }))
    }

    /// Opens the machine at `path`. If there is none, `vendor` makes one with secure boot on.
    pub fn open_or_create(path: &Path, vendor: &Vendor, build: &Build) -> Result<Self> {
        let this = Self { folder: Self::reserve_folder(path)? };
        this.attempt(|| this.make(vendor, build, true))?;
        Ok(this)
    }

    /// Has `vendor` make a machine with the ROM and firmware of `build`. It never replaces one.
    pub fn create(path: &Path, vendor: &Vendor, build: &Build, secure_boot: bool) -> Result<Self> {
        let this = Self { folder: Self::reserve_folder(path)? };
        let is_new = this.attempt(|| this.make(vendor, build, secure_boot))?;
        ensure!(is_new, "there is a machine in {} already", path.display());
        Ok(this)
    }

    /// What the flash holds after the ROM. A missing file counts as an erased flash.
    pub fn flash(&self) -> Result<Vec<u8>> {
        self.attempt(|| self.read_flash())
    }

    /// Overwrites the flash, as anyone who can open the machine's case could. The content stays
    /// until another build, or another vendor's, is installed.
    pub fn write_flash(&self, content: &[u8]) -> Result<()> {
        self.attempt(|| {
            let _lock = self.folder.lock()?;
            self.folder.write(FLASH, content)
        })
    }

    /// The certificates of its attestation key and of its processor's key, in PEM.
    pub fn program_certificates(&self) -> Result<[String; 2]> {
        self.attempt(|| {
            let is_secure = self.fuses()?.enforced_signer().is_some();
            ensure!(is_secure, "its secure boot is off, so it has no certified keys");
            Ok([self.text(ATTESTATION_CERTIFICATE)?, self.text(PROCESSOR_CERTIFICATE)?])
        })
    }

    /// Installs `build`, signed by `vendor`, whatever the flash holds. It counts from the next boot.
    pub fn reflash(&self, vendor: &Vendor, build: &Build) -> Result<()> {
        self.attempt(|| {
            let signer = self.fuses()?.enforced_signer();
            ensure!(
                signer.is_none_or(|signer| signer == vendor.signer()),
                "another vendor made it: give that one's folder with --vendor"
            );
            let _lock = self.folder.lock()?;
            self.install(&vendor.sign(build))
        })
    }

    /// The caller holds the lock. With the note gone first, an update that is cut short is redone.
    fn install(&self, firmware: &[u8]) -> Result<()> {
        self.folder.remove(INSTALLED)?;
        self.folder.write(FLASH, firmware)?;
        self.folder.write(INSTALLED, &digest_line(firmware))
    }

    fn was_installed_last(&self, firmware: &[u8]) -> Result<bool> {
        let note = self.folder.read(INSTALLED, SMALL_FILE)?;
        Ok(note.is_some_and(|note| *note == digest_line(firmware)))
    }

    fn read_flash(&self) -> Result<Vec<u8>> {
        Ok(self.folder.read(FLASH, FLASH_ROOM)?.map(|flash| flash.to_vec()).unwrap_or_default())
    }

    /// Reads a file that the machine cannot do without.
    fn read(&self, name: &str, limit: usize) -> Result<Zeroizing<Vec<u8>>> {
        self.folder.read(name, limit)?.with_context(|| format!("its file `{name}` is missing"))
    }

    /// Names the machine in the errors of `work`.
    fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work().with_context(|| unusable(self.folder.path()))
    }
}

fn find(path: &Path) -> Result<Option<(Folder, &'static [u8])>> {
    let find = || {
        let Some(folder) = Folder::open(path)? else { return Ok(None) };
        let _lock = folder.lock()?;
        anyhow::Ok(read_version(&folder)?.map(|version| (folder, version)))
    };
    find().with_context(|| unusable(path))
}

/// Returns `None` for an empty folder, and makes a machine's private. The caller holds the lock.
fn read_version(folder: &Folder) -> Result<Option<&'static [u8]>> {
    folder.check_owner()?;
    let Some(found) = folder.read(VERSION, SMALL_FILE)? else {
        ensure!(folder.is_unused(VERSION)?, "it is not empty, and holds no machine");
        return Ok(None);
    };
    let Some(version) = [BLANK, MADE].into_iter().find(|known| **found == **known) else {
        bail!(
            "its version is \"{}\", and this program knows none after \"{}\"",
            found[..found.len().min(64)].trim_ascii().escape_ascii(),
            MADE.trim_ascii().escape_ascii()
        );
    };
    folder.make_private(&ENTRIES)?;
    Ok(Some(version))
}

fn digest_line(content: &[u8]) -> Vec<u8> {
    format!("{}\n", hex::encode(digest(content))).into()
}

fn unusable(path: &Path) -> String {
    format!("cannot use {} as a machine's folder", path.display())
}
