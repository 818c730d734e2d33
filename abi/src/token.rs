//! The vocabulary of an attestation token: section A7.2 of the RMM specification.
//!
//! A token is a tagged map of two `COSE_Sign1` messages. The platform's is signed with the machine's
//! key, and its challenge is the hash of the key that signs the realm's.

pub mod cose;

use sha2::{Digest, Sha256};

/// The CBOR tag of a whole token.
pub const COLLECTION_TAG: u64 = 399;
/// The key of the platform token in that map.
pub const PLATFORM_TOKEN: u32 = 44234;
/// The key of the realm token in that map.
pub const REALM_TOKEN: u32 = 44241;

/// The size of a realm's challenge, in bytes.
pub const CHALLENGE_SIZE: usize = 64;

/// The label of the challenge, in both tokens.
pub const CHALLENGE: u32 = 10;
/// The label of the profile, in both tokens.
pub const PROFILE: u32 = 265;

/// The claims of a realm token.
pub mod realm {
    /// The value of its profile.
    pub const PROFILE_NAME: &str = "tag:arm.com,2023:realm#1.0.0";
    /// The personalization value.
    pub const PERSONALIZATION: u32 = 44235;
    /// The name of the measurements' hash algorithm.
    pub const HASH_ALGORITHM: u32 = 44236;
    /// The `COSE_Key` that signs the token.
    pub const PUBLIC_KEY: u32 = 44237;
    /// The RIM.
    pub const INITIAL_MEASUREMENT: u32 = 44238;
    /// The four REMs.
    pub const EXTENSIBLE_MEASUREMENTS: u32 = 44239;
    /// The name of the hash algorithm that makes the platform's challenge from that key.
    pub const PUBLIC_KEY_HASH_ALGORITHM: u32 = 44240;
}

/// The claims of a platform token.
pub mod platform {
    /// The value of its profile.
    pub const PROFILE_NAME: &str = "tag:arm.com,2023:cca_platform#1.0.0";
    /// See [`instance_id`](super::instance_id).
    pub const INSTANCE_ID: u32 = 256;
    /// The life-cycle state.
    pub const LIFECYCLE: u32 = 2395;
    /// See [`implementation_id`](super::implementation_id).
    pub const IMPLEMENTATION_ID: u32 = 2396;
    /// The boot stages, each a map of [`component`](super::component) claims.
    pub const SOFTWARE_COMPONENTS: u32 = 2399;
    /// Where to find a verifier for the token. It is optional.
    pub const VERIFICATION_SERVICE: u32 = 2400;
    /// The [`BootFlags`](crate::boot::BootFlags).
    pub const CONFIG: u32 = 2401;
    /// The name of the boot measurements' hash algorithm.
    pub const HASH_ALGORITHM: u32 = 2402;
}

/// The claims about one boot stage.
pub mod component {
    /// Its name.
    pub const TYPE: u32 = 1;
    /// Its digest.
    pub const MEASUREMENT: u32 = 2;
    /// Its version, as text.
    pub const VERSION: u32 = 4;
    /// The digest of its signer's key.
    pub const SIGNER_ID: u32 = 5;
}

/// Life-cycle states. The low byte of each is free for an implementation to use.
pub mod lifecycle {
    /// A machine without a root of trust.
    pub const ASSEMBLY_AND_TEST: u16 = 0x1000;
    /// Secure boot is on. A verifier trusts no other state.
    pub const SECURED: u16 = 0x3000;
    /// Secure boot is off, or the machine is traced or debugged.
    pub const RECOVERABLE_DEBUG: u16 = 0x5000;
}

/// Names the design of the machine, which all of them share.
pub fn implementation_id() -> [u8; 32] {
    Sha256::digest("Redoubt root of trust 1").into()
}

/// Names one machine, by its attestation key as an uncompressed SEC1 point.
pub fn instance_id(public_key: &[u8]) -> [u8; 33] {
    const RANDOM_UEID: u8 = 1;
    let mut id = [RANDOM_UEID; 33];
    id[1..].copy_from_slice(&Sha256::digest(public_key));
    id
}
