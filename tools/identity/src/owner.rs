//! Whoever controls a realm.

use std::{
    fs::File,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use curve25519_dalek::MontgomeryPoint;
use ed25519_dalek::{Signer, SigningKey};
use hkdf::Hkdf;
use redoubt_abi::{
    measurement::Measurement,
    ultra::{self, Approval, OwnerKey},
};
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::{
    Folder, default_path,
    folder::{if_present, make_private, read_up_to},
    key,
};

const KIND: &str = "owner";

/// An owner's Ed25519 key. Dropping it wipes it.
#[derive(Clone)]
pub struct Owner(SigningKey);

impl Owner {
    /// The user's default key: `redoubt/owner.key` in the XDG data folder.
    pub fn default_path() -> Result<PathBuf> {
        default_path("owner.key", "--key")
    }

    /// Opens the key at `path`, or the default one. If there is no such file, it makes the key.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let path = path.map_or_else(Self::default_path, |path| Ok(path.to_owned()))?;
        let key = read(&path).transpose().unwrap_or_else(|| create(&path));
        key.map(Self).with_context(|| format!("cannot use {} as an owner's key", path.display()))
    }

    /// The key's public half.
    pub fn public_key(&self) -> OwnerKey {
        self.0.verifying_key().to_bytes()
    }

    /// The personalization value of this owner's realms.
    pub fn personalization(&self) -> [u8; 64] {
        ultra::personalization(&self.public_key())
    }

    /// Signs `message`, which should start with words that tell its use from all others.
    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }

    /// A secret that only this owner can work out. Each `context` gives another.
    pub fn derive_key(&self, context: &[u8]) -> Zeroizing<[u8; 32]> {
        let mut key = Zeroizing::new([0; 32]);
        Hkdf::<Sha256>::new(Some(b"redoubt owner's keys 1"), self.0.as_bytes())
            .expand(context, &mut *key)
            .expect("HKDF gives up to 8160 bytes");
        key
    }

    /// The X25519 secret that the owner shares with `peer`. Dumps are encrypted under such secrets.
    pub fn agree(&self, peer: &[u8; 32]) -> Zeroizing<[u8; 32]> {
        let secret = Zeroizing::new(self.0.to_scalar_bytes());
        Zeroizing::new(MontgomeryPoint(*peer).mul_clamped(*secret).0)
    }

    /// Lets realms with this `rim` have the owner's sealing keys.
    pub fn approve(&self, rim: &Measurement) -> Approval {
        let signature = self.sign(&Approval::message(rim));
        Approval { owner: self.public_key(), signature, reserved: [0; 32] }
    }
}

fn read(path: &Path) -> Result<Option<SigningKey>> {
    let Some(file) = if_present(File::open(path))? else { return Ok(None) };
    let key = key::parse(KIND, &read_up_to(file, key::LIMIT)?)?;
    // Only now, so that a file named by mistake keeps its mode.
    make_private(path)?;
    Ok(Some(key))
}

fn create(path: &Path) -> Result<SigningKey> {
    let path = path::absolute(path)?;
    let (parent, name) = path.parent().zip(path.file_name()).context("it names no file")?;
    ensure!(!path.as_os_str().as_encoded_bytes().ends_with(b"/"), "it names no file");
    let folder = Folder::create(parent)?;
    let _lock = folder.lock()?;
    if let Some(key) = read(&path)? {
        return Ok(key);
    }
    ensure!(!folder.has(name)?, "it is a link to a file that is missing");
    key::create(KIND, &folder, name)
}
