//! The TPM key to which a machine's lockboxes are wrapped: telling it, and replacing it.
//!
//! The firmware derives the key anew at each boot, from the TPM's storage seed and a secret of its
//! own. Doing the same on a copy of the TPM needs no boot, and changes nothing.

use std::fs::File;

use anyhow::{Context, Result, ensure};
use p384::ecdsa::{Signature, signature::Signer};
use redoubt_abi::{
    boot::{Digest, digest},
    esm::StorageKey,
    keys::{FirmwareSecret, Purpose},
};

use super::{
    ATTESTATION_CERTIFICATE, ENDORSEMENT_CERTIFICATE, Machine, SMALL_FILE, TPM, TPM_STATE,
    VENDOR_CERTIFICATE,
};
use crate::{Enrolment, VendorKey, certificate, tpm};

/// The ROM measures itself in blocks of this size.
const ROM_BLOCK: usize = 16;

impl Machine {
    /// The `serialNumber` of the machine's certificates: 32 hex digits that never change.
    pub fn serial(&self) -> Result<String> {
        self.attempt(|| {
            let key = self.fuses()?.certified_key(Purpose::PlatformAttestation);
            Ok(hex::encode(certificate::fingerprint(&key)))
        })
    }

    /// The enrolment data of the machine, and of its copies. The machine may be up or off.
    pub fn enrolment(&self) -> Result<Enrolment> {
        let enrolment = || {
            let fuses = self.fuses()?;
            let firmware_key = fuses
                .enforced_signer()
                .context("its secure boot is off, so nobody vouches for its firmware")?;
            let secret = fuses.firmware_secret(true);
            let mut enrolment = Enrolment {
                vendor: VendorKey::from_certificate(&self.read(VENDOR_CERTIFICATE, SMALL_FILE)?)?,
                endorsement_certificate: self.text(ENDORSEMENT_CERTIFICATE)?,
                attestation_certificate: self.text(ATTESTATION_CERTIFICATE)?,
                storage_key: self.storage_key(&secret)?,
                rom: measure(&self.rom()?),
                firmware_key,
                signature: Vec::new(),
            };
            let key = secret.key(Purpose::PlatformAttestation, &[]);
            let signature: Signature = key.sign(&enrolment.statement());
            enrolment.signature = signature.to_bytes().to_vec();
            anyhow::Ok(enrolment)
        };
        let path = self.folder.path().display();
        enrolment().with_context(|| format!("the machine {path} has no enrolment data"))
    }

    /// Gives the TPM of a machine that is off a new storage seed, so that no lockbox made so far
    /// opens again. The machine keeps its certificates, and can be authorized anew.
    pub fn retire(&self) -> Result<()> {
        self.attempt(|| {
            let _locks = (self.lock_power()?, self.folder.lock()?);
            let ((), state) = tpm::with_copy(&self.tpm_state()?, |tpm| tpm.clear())?;
            self.folder.write(TPM_STATE, &state)?;
            Ok(File::open(self.folder.entry(TPM))?.sync_all()?)
        })
    }

    fn storage_key(&self, secret: &FirmwareSecret) -> Result<Vec<u8>> {
        let template = StorageKey::template(secret);
        let password = secret.derive(Purpose::TpmAuthorization, &tpm::OWNER.to_be_bytes());
        let (key, _) = tpm::with_copy(&self.tpm_state()?, |tpm| {
            // The hierarchy has no password until the first boot.
            let mut create = |password| tpm.create_primary(tpm::OWNER, password, &*template);
            create(&*password).or_else(|_| create(&[])).context(
                "its TPM was taken while secure boot was off, and gets a new seed at its next \
                boot. Boot it with --machine, or retire it",
            )
        })?;
        Ok(key.1)
    }

    pub(super) fn text(&self, name: &str) -> Result<String> {
        let file = self.read(name, SMALL_FILE)?;
        ensure!(file.is_ascii(), "its file `{name}` is damaged");
        Ok(String::from_utf8_lossy(&file).into_owned())
    }
}

/// The digest of a ROM, without the blocks of zeros that pad it.
fn measure(rom: &[u8]) -> Digest {
    let padding = rom.rchunks(ROM_BLOCK).take_while(|block| **block == [0; ROM_BLOCK]).count();
    digest(&rom[..rom.len() - padding * ROM_BLOCK])
}
