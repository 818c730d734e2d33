//! How a client encrypts a password to the PAL that checks it.
//!
//! It is HPKE (RFC 9180) in the base mode, with X25519, HKDF-SHA256 and ChaCha20-Poly1305. A message
//! is the encapsulated key, and then the ciphertext of the password's length in one byte, the
//! password, and zeros. The associated data is the PAL's arguments with a space between them, so
//! the host cannot use a message for anything else than the client did.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::vec::Vec;

use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256 as X25519;
use hpke::{Deserializable, Kem, OpModeR, Serializable};
use zeroize::Zeroizing;

/// The size of the longest password. All are padded to it.
pub const MAX_SIZE: usize = u8::MAX as usize;

const INFO: &[u8] = b"redoubt password 1";

/// What clients encrypt to.
pub type PublicKey = [u8; 32];

/// The PAL's keys.
pub struct KeyPair(<X25519 as Kem>::PrivateKey, <X25519 as Kem>::PublicKey);

impl KeyPair {
    /// The keys that come of a secret, random `seed`.
    pub fn derive(seed: &[u8; 32]) -> Self {
        let (private, public) = X25519::derive_keypair(seed);
        Self(private, public)
    }

    /// The public one.
    pub fn public_key(&self) -> PublicKey {
        self.1.to_bytes().into()
    }

    /// The password in `message`, if that is intact, and for this key and these `arguments`.
    pub fn decrypt(&self, message: &[u8], arguments: &[&str]) -> Option<Zeroizing<Vec<u8>>> {
        let (key, ciphertext) = message.split_at_checked(size_of::<PublicKey>())?;
        let padded = hpke::single_shot_open::<ChaCha20Poly1305, HkdfSha256, X25519>(
            &OpModeR::Base,
            &self.0,
            &Deserializable::from_bytes(key).ok()?,
            INFO,
            ciphertext,
            arguments.join(" ").as_bytes(),
        );
        let padded = Zeroizing::new(padded.ok()?);
        let (&length, rest) = padded.split_first()?;
        Some(Zeroizing::new(rest.get(..length.into())?.to_vec()))
    }
}

/// The message for a PAL that gets these `arguments`. There is none for a password beyond
/// [`MAX_SIZE`], or for a key that is no key.
#[cfg(feature = "client")]
pub fn encrypt(key: &PublicKey, password: &[u8], arguments: &[&str]) -> Option<Vec<u8>> {
    let mut padded = Zeroizing::new([0; 1 + MAX_SIZE]);
    padded[0] = password.len().try_into().ok()?;
    padded[1..=password.len()].copy_from_slice(password);
    let sealed = hpke::single_shot_seal::<ChaCha20Poly1305, HkdfSha256, X25519>(
        &hpke::OpModeS::Base,
        &Deserializable::from_bytes(key).ok()?,
        INFO,
        &padded[..],
        arguments.join(" ").as_bytes(),
    );
    let (key, ciphertext) = sealed.ok()?;
    Some([&key.to_bytes()[..], &ciphertext].concat())
}

#[cfg(all(test, feature = "client"))]
mod tests {
    use super::*;

    #[test]
    fn a_message_opens_only_with_its_key_and_arguments_and_hides_the_length() {
        let (keys, arguments) = (KeyPair::derive(&[1; 32]), ["check", "record", "challenge"]);
        let message = |password: &[u8]| encrypt(&keys.public_key(), password, &arguments);
        let (short, long) = (message(b"").unwrap(), message(&[7; MAX_SIZE]).unwrap());
        assert_eq!(short.len(), long.len());
        assert_eq!(message(&[7; MAX_SIZE + 1]), None);

        assert_eq!(**keys.decrypt(&short, &arguments).unwrap(), *b"");
        assert_eq!(**keys.decrypt(&long, &arguments).unwrap(), [7; MAX_SIZE]);
        assert!(keys.decrypt(&long, &["check", "record", "another"]).is_none());
        assert!(keys.decrypt(&long[..31], &arguments).is_none());
        assert!(KeyPair::derive(&[2; 32]).decrypt(&long, &arguments).is_none());
    }
}
