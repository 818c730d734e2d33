//! What a provider gives an owner who wants to run an encrypted program. All is public.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use redoubt_abi::{boot::Digest, session::Coordinate};
use serde::{Deserialize, Serialize};

use crate::{Anchor, Hex, VendorKey, certificate, document};

const FORMAT: &str = "redoubt-offer";

/// A processor, and one session on it. None of it counts before [`Self::check`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// The certificate of the machine's attestation key, in PEM.
    pub attestation_certificate: String,
    /// The certificate of its processor's key, in PEM.
    pub processor_certificate: String,
    /// The session's ticket. With a false one, the program only fails to run.
    pub ticket: u64,
    /// The SHA-256 of the runtime whose bills the provider trusts.
    #[serde(with = "hex")]
    pub runtime: Digest,
}

impl Offer {
    /// Reads a file that holds [`Self::to_json`].
    pub fn read(path: &Path) -> Result<Self> {
        document::read(FORMAT, path)
    }

    /// The content of an offer's file.
    pub fn to_json(&self) -> String {
        document::encode(FORMAT, self)
    }

    /// Checks that `vendor` has certified the processor's key. Returns the machine's serial number,
    /// and that key.
    pub fn check(&self, vendor: &VendorKey) -> Result<(Hex<16>, Coordinate)> {
        let (serial, _) = Anchor::certified(&self.attestation_certificate, vendor)?;
        let point = certificate::check(&self.processor_certificate, vendor, "processor", serial.0)
            .context("the processor's certificate is not valid")?;
        ensure!(point.len() == 97, "the processor's key is not on P-384");
        Ok((serial, point[1..49].try_into()?))
    }
}

impl Anchor {
    /// The serial number and the anchor of the machine with this attestation `certificate`, if
    /// `vendor` has made it.
    pub fn certified(certificate: &str, vendor: &VendorKey) -> Result<(Hex<16>, Self)> {
        let check = || {
            let key = certificate::public_key(certificate.as_bytes()).context("it is damaged")?;
            let serial = certificate::fingerprint(&key);
            let public_key = certificate::check(certificate, vendor, "attestation", serial)?;
            anyhow::Ok((Hex(serial), Self { public_key, secure_boot: true }))
        };
        check().context("the machine's certificate is not valid")
    }
}
