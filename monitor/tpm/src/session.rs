//! Salted sessions, after part 1 of the TPM 2.0 Library: their keys, HMACs and encryption.
//!
//! Every hash is SHA-256, and every nonce has 32 bytes.

use hmac::{Hmac, KeyInit, Mac};
use redoubt_abi::boot::Digest;
use redoubt_abi::el3::StorageAccess;
use redoubt_abi::esm::StorageKey;
use sha2::{Digest as _, Sha256};
use tpm2_protocol::data::{TpmAlgId, TpmCc, TpmRh, TpmSe};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};
use zeroize::Zeroizing;

use crate::wire::{Reader, Writer};

pub type Nonce = [u8; 32];

/// An attribute: the session outlasts the command.
pub const CONTINUE: u8 = 1 << 0;
/// An attribute: the response's first parameter is encrypted.
pub const ENCRYPT: u8 = 1 << 6;

/// The monitor's half of a session.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Session {
    handle: [u8; 4],
    key: [u8; 32],
    /// The TPM's latest.
    pub nonce: Nonce,
}

/// How one command uses a session.
#[derive(Clone, Copy)]
pub struct Use<'a> {
    /// The monitor's nonce for this command.
    pub nonce: &'a Nonce,
    pub attributes: u8,
    /// That of the object which the session authorizes. It never leaves the monitor.
    pub password: &'a [u8],
}

impl Session {
    /// The command that starts one, with a salt that only the storage key recovers.
    pub fn start(kind: TpmSe, access: &StorageAccess, nonce: &Nonce) -> Writer {
        let (mut point, mut parameters) = (Writer::default(), Writer::default());
        point.sized(&access.salt_point[0]).sized(&access.salt_point[1]);
        parameters.sized(nonce).sized(point.bytes()).put(&[kind.value()]);
        let (cipher, hash) = (TpmAlgId::Xor.value(), TpmAlgId::Sha256.value());
        parameters.u16(cipher).u16(hash).u16(hash);
        let (salt_key, bound_to) = (StorageKey::HANDLE, TpmRh::Null.value());
        Writer::command(TpmCc::StartAuthSession, &[salt_key, bound_to], &[], parameters.bytes())
    }

    /// Takes the response to that. Nothing authenticates it: until [`Self::verify`] has succeeded,
    /// the handle and the nonce may be those of a session of the host's.
    pub fn started(
        &mut self,
        mut response: Reader,
        access: &StorageAccess,
        nonce: &Nonce,
    ) -> Option<()> {
        (self.handle, self.nonce) = (response.array()?, response.sized_32()?);
        self.key = *derive(&access.salt, b"ATH", &self.nonce, nonce);
        response.end()
    }

    pub fn handle(&self) -> u32 {
        u32::from_be_bytes(self.handle)
    }

    /// Adds its entry to a command's `sessions`. The first entry's HMAC also covers the TPM's nonce
    /// of an `other` session that encrypts.
    pub fn sign(&self, sessions: &mut Writer, command: &Digest, how: Use, other: &[u8]) {
        let mac = self.mac(how, &[command, how.nonce, &self.nonce, other]).finalize().into_bytes();
        sessions.put(&self.handle).sized(how.nonce).put(&[how.attributes]).sized(&mac);
    }

    /// Reads and checks its entry in the `sessions` of a response with this digest.
    pub fn verify(&mut self, sessions: &mut Reader, response: &Digest, how: Use) -> Option<()> {
        let (nonce, [attributes]) = (sessions.sized_32()?, sessions.array()?);
        self.mac(how, &[response, &nonce, how.nonce]).verify_slice(sessions.sized()?).ok()?;
        self.nonce = nonce;
        (attributes == how.attributes).then_some(())
    }

    /// Decrypts the parameter of the response just verified, for an object without a password.
    /// The cipher is the TPM's XOR: a key stream from HMAC, over both sides' fresh nonces.
    pub fn decrypt(&self, ciphertext: &[u8; 32], nonce: &Nonce) -> Zeroizing<[u8; 32]> {
        let mut bytes = derive(&self.key, b"XOR", &self.nonce, nonce);
        bytes.iter_mut().zip(ciphertext).for_each(|(byte, cipher)| *byte ^= cipher);
        bytes
    }

    fn mac(&self, how: Use, parts: &[&[u8]]) -> Hmac<Sha256> {
        let mut key = Zeroizing::new([0; 64]);
        // HMAC pads its key with zeros to this length anyway.
        key[..32].copy_from_slice(&self.key);
        key[32..][..how.password.len()].copy_from_slice(how.password);
        hmac(&*key, parts).chain_update([how.attributes])
    }
}

/// What a command's HMACs cover. `names` are those of its handles.
pub fn command_digest(code: TpmCc, names: &[&[u8]], parameters: &[u8]) -> Digest {
    let hash = Sha256::new().chain_update(code.value().to_be_bytes());
    names.iter().fold(hash, Sha256::chain_update).chain_update(parameters).finalize().into()
}

/// What the HMACs of a successful response cover.
pub fn response_digest(code: TpmCc, parameters: &[u8]) -> Digest {
    let codes = [0, code.value()].map(u32::to_be_bytes);
    Sha256::new().chain_update(codes.as_flattened()).chain_update(parameters).finalize().into()
}

/// KDFa, for 256 bits.
fn derive(key: &[u8], label: &[u8], newer: &Nonce, older: &Nonce) -> Zeroizing<[u8; 32]> {
    let (counter, bits) = (1_u32.to_be_bytes(), 256_u32.to_be_bytes());
    let mac = hmac(key, &[&counter, label, &[0], newer, older, &bits]);
    Zeroizing::new(mac.finalize().into_bytes().into())
}

fn hmac(key: &[u8], parts: &[&[u8]]) -> Hmac<Sha256> {
    let mac = Hmac::new_from_slice(key).expect("HMAC takes a key of any length");
    parts.iter().fold(mac, Mac::chain_update)
}
