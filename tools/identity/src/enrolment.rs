//! What an owner or a key server must know of a machine to make a lockbox for it. All is public.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use p384::ecdsa::{Signature, VerifyingKey, signature::Verifier};
use redoubt_abi::{
    boot::{Digest, digest},
    esm::StorageKey,
};
use serde::{Deserialize, Serialize};

use crate::{Hex, VendorKey, certificate, document, tpm};

const FORMAT: &str = "redoubt-enrolment";

/// A machine's enrolment data. None of it counts before [`Self::check`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enrolment {
    /// The vendor that made the machine.
    pub vendor: VendorKey,
    /// The certificate of the TPM's endorsement key, in PEM.
    pub endorsement_certificate: String,
    /// The certificate of the machine's attestation key, in PEM.
    pub attestation_certificate: String,
    /// The `TPMT_PUBLIC` of the firmware's storage key.
    #[serde(with = "hex")]
    pub storage_key: Vec<u8>,
    /// The digest of the ROM, as the ROM measures itself.
    #[serde(with = "hex")]
    pub rom: Digest,
    /// The digest of the key that must have signed the firmware.
    #[serde(with = "hex")]
    pub firmware_key: Digest,
    /// The attestation key's signature of the last three. The host can make keys of its own in the
    /// TPM, so only this tells which one is the firmware's.
    #[serde(with = "hex")]
    pub signature: Vec<u8>,
}

/// What follows from enrolment data that a vendor vouches for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Certified {
    /// The machine's serial number.
    pub serial: Hex<16>,
    /// The `TPMT_PUBLIC` of its endorsement key.
    pub endorsement_key: Vec<u8>,
    /// Its storage key.
    pub storage_key: StorageKey,
    /// Its PCR 6 after a secure boot.
    pub pcr6: Digest,
}

impl Enrolment {
    /// Reads a file that holds [`Self::to_json`].
    pub fn read(path: &Path) -> Result<Self> {
        document::read(FORMAT, path)
    }

    /// The content of an enrolment file.
    pub fn to_json(&self) -> String {
        document::encode(FORMAT, self)
    }

    /// The serial number that the data claims.
    pub fn serial(&self) -> Result<Hex<16>> {
        let key = certificate::public_key(self.attestation_certificate.as_bytes());
        Ok(Hex(certificate::fingerprint(&key.context("the attestation certificate is damaged")?)))
    }

    /// Checks that `vendor` made the machine, and that the storage key is its firmware's.
    pub fn check(&self, vendor: &VendorKey) -> Result<Certified> {
        ensure!(self.vendor == *vendor, "another vendor made the machine");
        let serial = self.serial()?;
        let attestation_key =
            certificate::check(&self.attestation_certificate, vendor, "attestation", serial.0)
                .and_then(|point| Ok(VerifyingKey::from_sec1_bytes(&point)?))
                .context("the attestation certificate is not valid")?;
        let endorsement_key =
            certificate::check(&self.endorsement_certificate, vendor, "endorsement", serial.0)
                .and_then(|point| tpm::endorsement_area(&point))
                .context("the endorsement certificate is not valid")?;
        let is_signed = Signature::from_slice(&self.signature)
            .is_ok_and(|signature| attestation_key.verify(&self.statement(), &signature).is_ok());
        ensure!(is_signed, "the machine has not signed this storage key, ROM and firmware key");
        let storage_key = StorageKey::from_public_area(&self.storage_key)
            .context("the storage key lacks the properties of the firmware's")?;
        Ok(Certified { serial, endorsement_key, storage_key, pcr6: self.pcr6() })
    }

    /// What the attestation key signs. A token's signed bytes start with a CBOR array, not a letter.
    pub(crate) fn statement(&self) -> Vec<u8> {
        let digests = [digest(&self.storage_key), self.rom, self.firmware_key];
        [b"redoubt enrolment 1\0", digests.as_flattened()].concat()
    }

    /// The events are those of `monitor/boot`, which never change for a machine.
    fn pcr6(&self) -> Digest {
        let (switch, realms, separator) = (b"secure boot on", b"realms on", &[0; 4]);
        let events =
            [self.rom, self.firmware_key, digest(switch), digest(realms), digest(separator)];
        events.iter().fold([0; 32], |pcr, event| digest([pcr, *event].as_flattened()))
    }
}
