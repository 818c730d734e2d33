//! Making a machine in a blank folder.

use std::fs::{self, File};

use anyhow::Result;
use redoubt_abi::keys::Purpose;
use x509_cert::der::Encode;

use super::{
    ATTESTATION_CERTIFICATE, ENDORSEMENT_CERTIFICATE, FUSES, MADE, Machine, PROCESSOR_CERTIFICATE,
    ROM, ROM_DIGEST, TPM, TPM_STATE, VENDOR_CERTIFICATE, VERSION, digest_line, fuses::Fuses,
    read_version,
};
use crate::{
    Build, Folder, Vendor,
    certificate::{self, Subject},
    folder::if_present,
    tpm,
};

impl Machine {
    /// Makes the machine unless it exists, and tells whether it did.
    ///
    /// The fuses are written last. A folder that has them is a machine, and is never made again.
    /// In one that lacks them, nothing has been used yet.
    pub(super) fn make(&self, vendor: &Vendor, build: &Build, secure_boot: bool) -> Result<bool> {
        let lock = self.folder.lock()?;
        if read_version(&self.folder)? == Some(MADE) {
            return Ok(false);
        }
        let is_new = !self.folder.has(FUSES)?;
        if is_new {
            let fuses = Fuses::new(vendor.signer(), secure_boot)?;
            self.provision(vendor, &fuses, &lock)?;
            self.folder.write(ROM, &build.rom)?;
            self.folder.write(ROM_DIGEST, &digest_line(&build.rom))?;
            self.install(&vendor.sign(build))?;
            self.folder.write(FUSES, fuses.as_bytes())?;
        }
        self.folder.write(VERSION, MADE)?;
        Ok(is_new)
    }

    /// Makes the TPM and the certificates.
    fn provision(&self, vendor: &Vendor, fuses: &Fuses, lock: &File) -> Result<()> {
        let issue = |name, subject: Subject| {
            let certificate = vendor.certify(subject)?;
            certificate::write(&self.folder, name, &certificate)?;
            anyhow::Ok(certificate)
        };
        let attestation = fuses.certified_key(Purpose::PlatformAttestation);
        let processor = fuses.certified_key(Purpose::Processor);
        let serial = certificate::fingerprint(&attestation);
        issue(VENDOR_CERTIFICATE, Subject::Vendor)?;
        issue(ATTESTATION_CERTIFICATE, Subject::Attestation(serial, &attestation))?;
        issue(PROCESSOR_CERTIFICATE, Subject::Processor(serial, &processor))?;

        if_present(fs::remove_dir_all(self.folder.entry(TPM)))?;
        let state = Folder::create(&self.folder.entry(TPM))?;
        tpm::manufacture(&state, lock, |key| {
            Ok(issue(ENDORSEMENT_CERTIFICATE, Subject::Endorsement(serial, key))?.to_der()?)
        })?;
        File::open(self.folder.entry(TPM_STATE))?.sync_all()?;
        Ok(File::open(state.entry("."))?.sync_all()?)
    }
}
