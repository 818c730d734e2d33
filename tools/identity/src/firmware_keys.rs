//! A vendor's signed list of the firmware keys that it stands behind.

use std::path::Path;

use anyhow::{Result, ensure};
use redoubt_abi::boot::Digest;
use serde::{Deserialize, Serialize};

use crate::{Hex, Vendor, VendorKey, document};

const FORMAT: &str = "redoubt-firmware-keys";
const MAX_KEYS: usize = 64;

/// The list. None of it counts before [`Self::check`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirmwareKeys {
    /// Who signed it.
    pub vendor: VendorKey,
    /// When, in seconds since 1970. A later list replaces an earlier one.
    pub issued: i64,
    /// The digests of the keys, as a machine's fuses hold one.
    pub keys: Vec<Hex<32>>,
    /// The vendor's signature of `issued` and `keys`.
    #[serde(with = "hex")]
    pub signature: Vec<u8>,
}

impl FirmwareKeys {
    /// Has `vendor` sign a list.
    pub fn issue(vendor: &Vendor, issued: i64, keys: &[Digest]) -> Result<Self> {
        let keys = keys.iter().copied().map(Hex).collect();
        let mut list = Self { vendor: vendor.public_key(), issued, keys, signature: Vec::new() };
        list.signature = vendor.sign_statement(&list.statement()).to_vec();
        list.check().map(|()| list)
    }

    /// Reads a file that holds [`Self::to_json`].
    pub fn read(path: &Path) -> Result<Self> {
        document::read(FORMAT, path)
    }

    /// The content of a list's file.
    pub fn to_json(&self) -> String {
        document::encode(FORMAT, self)
    }

    /// Checks that the vendor which the list names has signed it.
    pub fn check(&self) -> Result<()> {
        ensure!(self.keys.len() <= MAX_KEYS, "a list holds up to {MAX_KEYS} firmware keys");
        let is_signed = self.vendor.has_signed(&self.statement(), &self.signature);
        ensure!(is_signed, "the vendor has not signed this list of firmware keys");
        Ok(())
    }

    fn statement(&self) -> Vec<u8> {
        let head = [&b"redoubt firmware keys 1\0"[..], &self.issued.to_be_bytes()].concat();
        head.into_iter().chain(self.keys.iter().flat_map(|key| key.0)).collect()
    }
}
