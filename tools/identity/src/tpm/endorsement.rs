//! The endorsement key, which is template L-2 of the TCG's EK Credential Profile, and the proof
//! that another key lives in the same TPM.

use std::io;

use anyhow::{Context, Result};
use redoubt_abi::esm::StorageKey;
use serde::{Deserialize, Serialize};

use super::{Authorization, ENDORSEMENT, NO_PASSWORD, NULL, SHA256, Tpm, sized, split_sized};
use crate::random_secret;

const ACTIVATE_CREDENTIAL: u32 = 0x147;
const POLICY_SECRET: u32 = 0x151;
const POLICY_COMMAND_CODE: u32 = 0x16c;
const START_AUTH_SESSION: u32 = 0x176;

const POLICY_SESSION: u8 = 1;
const NO_CIPHER: u16 = 0x10;
const COORDINATE_SIZE: usize = 32;

/// The endorsement key's `TPMT_PUBLIC`, up to its point.
const KEY_TEMPLATE: &str = concat!(
    "0023",                                                                 // ECC
    "000b",                                                                 // named by SHA-256
    "000300b2",                                                             // a fixed storage key
    "0020837197674484b3f81a90cc8d46a5d724fd52d76e06520b64f2a1da1b331469aa", // the profile's policy A
    "000600800043",                                                         // AES-128-CFB
    "0010",                                                                 // no scheme
    "0003",                                                                 // P-256
    "0010",                                                                 // no KDF
);

/// A secret that only a TPM with both a given endorsement key and a given storage key can read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Challenge {
    /// The content of `TPM2_MakeCredential`'s `credentialBlob`.
    #[serde(with = "hex")]
    pub credential: Vec<u8>,
    /// The content of its `secret`.
    #[serde(with = "hex")]
    pub secret: Vec<u8>,
}

impl Challenge {
    /// Has the TPM of a machine that is up read the secret. It takes no password of the firmware's.
    /// `exchange` sends one command, and its end must free all that the TPM has loaded for it.
    pub fn answer(
        &self,
        mut exchange: impl FnMut(&[u8]) -> io::Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        Tpm(&mut exchange).activate(self)
    }
}

impl Tpm<'_> {
    /// Loads the endorsement key. Returns its handle, and its uncompressed SEC1 point.
    pub(super) fn endorsement_key(&mut self) -> Result<(u32, Vec<u8>)> {
        let template = endorsement_area(&[&[4][..], &[0; 2 * COORDINATE_SIZE]].concat())?;
        let (handle, public) = self.create_primary(ENDORSEMENT, &[], &template)?;
        let point = || {
            let (x, rest) = split_sized(public.get(KEY_TEMPLATE.len() / 2..)?)?;
            Some([&[4], x, split_sized(rest)?.0].concat())
        };
        Ok((handle, point().context("its endorsement key is malformed")?))
    }

    fn activate(&mut self, challenge: &Challenge) -> Result<Vec<u8>> {
        let (endorsement_key, _) = self.endorsement_key()?;
        let for_storage_key = self.policy_session()?;
        let command = ACTIVATE_CREDENTIAL.to_be_bytes();
        self.call(POLICY_COMMAND_CODE, &[for_storage_key], &[], &[&command])?;
        let for_endorsement_key = self.policy_session()?;
        // No nonce, no command's hash, no reference and no expiry.
        let no_limits = [0; 10];
        self.call(
            POLICY_SECRET,
            &[ENDORSEMENT, for_endorsement_key],
            &[NO_PASSWORD],
            &[&no_limits],
        )?;

        let response = self.call(
            ACTIVATE_CREDENTIAL,
            &[StorageKey::HANDLE, endorsement_key],
            &[for_storage_key, for_endorsement_key].map(Authorization::Policy),
            &[&sized(&challenge.credential), &sized(&challenge.secret)],
        )?;
        let answer = response.get(4..).and_then(split_sized).context("its answer is malformed")?;
        Ok(answer.0.to_vec())
    }

    fn policy_session(&mut self) -> Result<u32> {
        let (nonce, no_salt) = (sized(&*random_secret()?), [0; 2]);
        let parameters: [&[u8]; _] =
            [&nonce, &no_salt, &[POLICY_SESSION], &NO_CIPHER.to_be_bytes(), &SHA256.to_be_bytes()];
        let response = self.call(START_AUTH_SESSION, &[NULL, NULL], &[], &parameters)?;
        Ok(u32::from_be_bytes(*response.first_chunk().context("its session has no handle")?))
    }
}

/// The `TPMT_PUBLIC` of the endorsement key that has this uncompressed SEC1 point.
pub(crate) fn endorsement_area(point: &[u8]) -> Result<Vec<u8>> {
    let coordinates = point.strip_prefix(&[4]).filter(|rest| rest.len() == 2 * COORDINATE_SIZE);
    let (x, y) = coordinates.context("its key is not on P-256")?.split_at(COORDINATE_SIZE);
    Ok([&hex::decode(KEY_TEMPLATE)?[..], &sized(x), &sized(y)].concat())
}
