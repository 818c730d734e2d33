//! What a factory does to a new TPM.
//!
//! The place of the endorsement certificate is that of the TCG's EK Credential Profile, so standard
//! tools find it.

use std::{fs::File, os::fd::AsFd};

use anyhow::{Context, Result};

use super::{NO_PASSWORD, PLATFORM, SHA256, Tpm, sized, swtpm};
use crate::Folder;

const NV_DEFINE_SPACE: u32 = 0x12a;
const PCR_ALLOCATE: u32 = 0x12b;
const NV_WRITE: u32 = 0x137;
const NV_WRITE_LOCK: u32 = 0x138;
const GET_CAPABILITY: u32 = 0x17a;

const CERTIFICATE_INDEX: u32 = 0x01c0_000a;
/// PLATFORMCREATE, NO_DA, AUTHREAD, OWNERREAD, PPREAD, WRITEDEFINE and PPWRITE.
const CERTIFICATE_ATTRIBUTES: u32 = 0x4207_2001;

const TPM_PROPERTIES: u32 = 6;
const MANUFACTURER: u32 = 0x105;
const FIRMWARE_VERSION: u32 = 0x10b;

/// SHA-1, SHA-256, SHA-384 and SHA-512.
const BANKS: [u16; 4] = [0x04, SHA256, 0x0c, 0x0d];

/// What an endorsement certificate says of a TPM.
pub(crate) struct Endorsement {
    /// A P-256 key, as an uncompressed SEC1 point.
    pub public_key: Vec<u8>,
    pub manufacturer: u32,
    pub version: u32,
}

/// Makes a TPM in the empty `folder`, and stores in it the certificate that `certify` gives, in
/// DER. swtpm dies with this thread, and keeps `lock` open until then.
pub(crate) fn manufacture(
    folder: &Folder,
    lock: &File,
    certify: impl FnOnce(&Endorsement) -> Result<Vec<u8>>,
) -> Result<()> {
    // swtpm would make this file readable by its group.
    folder.write(".lock", b"")?;
    let folder = folder.as_fd().try_clone_to_owned()?;
    let state = format!("dir={},mode=0600", swtpm::inherited(&folder));
    swtpm::talk(&state, vec![folder, lock.try_clone()?.into()], |tpm| tpm.provision(certify))
        .context("cannot make its TPM")
}

impl Tpm<'_> {
    fn provision(&mut self, certify: impl FnOnce(&Endorsement) -> Result<Vec<u8>>) -> Result<()> {
        let certificate = certify(&Endorsement {
            public_key: self.endorsement_key()?.1,
            manufacturer: self.property(MANUFACTURER)?,
            version: self.property(FIRMWARE_VERSION)?,
        })?;
        self.store(&certificate)?;
        self.keep_only_sha256()?;
        self.shut_down()
    }

    fn property(&mut self, property: u32) -> Result<u32> {
        let query = [TPM_PROPERTIES, property, 1].map(u32::to_be_bytes).concat();
        let response = self.call(GET_CAPABILITY, &[], &[], &[&query])?;
        Ok(u32::from_be_bytes(*response.last_chunk().context("it has no properties")?))
    }

    fn store(&mut self, certificate: &[u8]) -> Result<()> {
        let content = sized(certificate);
        let (no_password, no_policy, size, offset) = (&[0; 2], &[0; 2], &content[..2], &[0; 2]);
        let public: [&[u8]; _] = [
            &CERTIFICATE_INDEX.to_be_bytes(),
            &SHA256.to_be_bytes(),
            &CERTIFICATE_ATTRIBUTES.to_be_bytes(),
            no_policy,
            size,
        ];
        self.call(
            NV_DEFINE_SPACE,
            &[PLATFORM],
            &[NO_PASSWORD],
            &[no_password, &sized(&public.concat())],
        )?;
        self.call(NV_WRITE, &[PLATFORM, CERTIFICATE_INDEX], &[NO_PASSWORD], &[&content, offset])?;
        self.call(NV_WRITE_LOCK, &[PLATFORM, CERTIFICATE_INDEX], &[NO_PASSWORD], &[]).map(drop)
    }

    /// The firmware measures with SHA-256 alone.
    fn keep_only_sha256(&mut self) -> Result<()> {
        let selections = BANKS.map(|bank| {
            let pcrs = if bank == SHA256 { 0xff } else { 0 };
            [&bank.to_be_bytes()[..], &[3, pcrs, pcrs, pcrs]].concat()
        });
        let count = (BANKS.len() as u32).to_be_bytes();
        self.call(PCR_ALLOCATE, &[PLATFORM], &[NO_PASSWORD], &[&count, &selections.concat()])
            .map(drop)
    }
}
