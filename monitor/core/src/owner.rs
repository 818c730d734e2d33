//! The word of a realm's owner.

use ed25519_dalek::{Signature, VerifyingKey};
use redoubt_abi::ultra::OwnerKey;

/// Whether `signature` is `owner`'s, of `message`.
pub fn signs(owner: &OwnerKey, message: &[u8], signature: &[u8; 64]) -> bool {
    let signature = Signature::from_bytes(signature);
    VerifyingKey::from_bytes(owner).is_ok_and(|key| key.verify_strict(message, &signature).is_ok())
}
