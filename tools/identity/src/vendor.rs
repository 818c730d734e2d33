//! Whoever makes machines, and signs their firmware.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ed25519_dalek::{Signer, SigningKey};
use redoubt_abi::{
    boot::{Digest, digest},
    movable::transfer::certificate_message,
};
use x509_cert::Certificate;
use zerocopy::IntoBytes;

use crate::{
    Build, Folder, Machine, VendorKey,
    certificate::{self, Subject},
    default_path, key,
};

const KIND: &str = "vendor";
const KEY: &str = "key";
pub(crate) const CERTIFICATE: &str = "certificate.pem";

/// A vendor's Ed25519 key. Dropping it wipes it.
pub struct Vendor(SigningKey);

impl Vendor {
    /// The user's default vendor: `redoubt/vendor` in the XDG data folder.
    pub fn default_path() -> Result<PathBuf> {
        default_path("vendor", "--vendor")
    }

    /// Opens the vendor at `path`, or the default one. A missing or empty folder becomes a vendor.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let path = path.map_or_else(Self::default_path, |path| Ok(path.to_owned()))?;
        Self::load(&path)
            .with_context(|| format!("cannot use {} as a vendor's folder", path.display()))
    }

    fn load(path: &Path) -> Result<Self> {
        let folder = Folder::create(path)?;
        folder.check_owner()?;
        let _lock = folder.lock()?;
        let this = Self(match folder.read(KEY, key::LIMIT)? {
            Some(file) => key::parse(KIND, &file)?,
            None => {
                ensure!(folder.is_unused(KEY)?, "it is not empty, and holds no vendor's key");
                key::create(KIND, &folder, KEY.as_ref())?
            }
        });
        folder.make_private(&[KEY, CERTIFICATE])?;
        if !folder.has(CERTIFICATE)? {
            certificate::write(&folder, CERTIFICATE, &this.certify(Subject::Vendor)?)?;
        }
        Ok(this)
    }

    /// The key's public half.
    pub fn public_key(&self) -> VendorKey {
        VendorKey(self.0.verifying_key().to_bytes())
    }

    /// What the fuses of this vendor's machines hold: the digest of its public key.
    pub fn signer(&self) -> Digest {
        digest(self.0.verifying_key().as_bytes())
    }

    /// The signed firmware of `build`, as a machine's flash holds it. It is the same every time.
    pub fn sign(&self, build: &Build) -> Vec<u8> {
        let mut header = build.header;
        header.signer = self.0.verifying_key().to_bytes();
        header.signature = self.0.sign(header.manifest.as_bytes()).to_bytes();
        [header.as_bytes(), &build.images].concat()
    }

    /// Signs the [transfer key](Machine::transfer_key) of a machine that this vendor made.
    pub fn vouch_for(&self, machine: &Machine) -> Result<[u8; 64]> {
        ensure!(machine.signer()? == self.signer(), "another vendor made the machine");
        Ok(self.sign_statement(&certificate_message(&machine.transfer_key()?)))
    }

    /// A `statement` starts with `redoubt`, which neither a manifest nor a certificate does.
    pub(crate) fn sign_statement(&self, statement: &[u8]) -> [u8; 64] {
        self.0.sign(statement).to_bytes()
    }

    /// A manifest starts with its magic and a certificate with a DER tag, so one key may sign both.
    pub(crate) fn certify(&self, subject: Subject) -> Result<Certificate> {
        certificate::issue(&self.0, subject).context("cannot make a certificate")
    }
}
