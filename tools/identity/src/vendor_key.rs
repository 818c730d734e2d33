//! A vendor, as those who trust it know it.

use std::{fmt, fs::File, path::Path};

use anyhow::{Context, Result};
use ed25519_dalek::{Signature, VerifyingKey};
use serde::{Deserialize, Serialize};

use crate::{
    Vendor, certificate,
    folder::{if_present, read_up_to},
    key,
    vendor::CERTIFICATE,
};

/// A vendor's Ed25519 public key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VendorKey(#[serde(with = "hex")] pub [u8; 32]);

impl VendorKey {
    /// The key of the vendor at `path`, or of the default one. The folder needs only the vendor's
    /// certificate. Without that, this is [`Vendor::open`].
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let folder = path.map_or_else(Vendor::default_path, |path| Ok(path.to_owned()))?;
        let certificate = folder.join(CERTIFICATE);
        let read = || match if_present(File::open(&certificate))? {
            Some(file) => Self::from_certificate(&read_up_to(file, key::LIMIT)?),
            None => Ok(Vendor::open(path)?.public_key()),
        };
        read().with_context(|| format!("cannot read {}", certificate.display()))
    }

    pub(crate) fn from_certificate(pem: &[u8]) -> Result<Self> {
        let key = certificate::public_key(pem).and_then(|key| key.try_into().ok());
        key.map(Self).context("the vendor's certificate is damaged")
    }

    pub(crate) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        let verify =
            |key: VerifyingKey| key.verify_strict(message, &Signature::from_slice(signature)?);
        VerifyingKey::from_bytes(&self.0).and_then(verify).is_ok()
    }
}

impl fmt::Display for VendorKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}
