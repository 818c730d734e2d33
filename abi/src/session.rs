//! Sessions: the right to run one encrypted program on one machine, once.
//!
//! `docs/program-protocol.md` has the protocol. Packages depend on every byte here.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::ultra::OwnerKey;

/// The x coordinate of a point of P-384, big-endian. ECDH needs no more of a public key.
pub type Coordinate = [u8; 48];

/// The personalization value of a program's realm.
///
/// The host chooses that value, so this is how it hands a ticket to a realm. No other realm can
/// spend one.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Session {
    magic: [u8; 24],
    /// One of the machine's tickets.
    pub ticket: U64,
    /// Whose program it is.
    pub owner: OwnerKey,
}

impl Session {
    const MAGIC: [u8; 24] = *b"redoubt: a session, v1\0\0";

    /// The session of `ticket`, for `owner`.
    pub fn new(ticket: u64, owner: OwnerKey) -> Self {
        Self { magic: Self::MAGIC, ticket: ticket.into(), owner }
    }

    /// The session of a realm with this `personalization` value, if it has one.
    pub fn of_realm(personalization: [u8; 64]) -> Option<Self> {
        let session: Self = transmute!(personalization);
        (session.magic == Self::MAGIC).then_some(session)
    }

    /// As a personalization value.
    pub fn personalization(self) -> [u8; 64] {
        transmute!(self)
    }
}

#[cfg(feature = "keys")]
pub use self::keys::agree;

#[cfg(feature = "keys")]
mod keys {
    use hkdf::Hkdf;
    use p384::ecdsa::SigningKey;
    use p384::{PublicKey, ecdh};
    use sha2::Sha256;
    use zerocopy::IntoBytes;
    use zeroize::Zeroizing;

    use super::{Coordinate, Session};
    use crate::measurement::Measurement;

    /// ECDH of `key` and `peer`, unless that is not on the curve.
    pub fn agree(key: &SigningKey, peer: &Coordinate) -> Option<Zeroizing<Coordinate>> {
        // Both points with this coordinate give the same secret.
        let mut compressed = [2; 49];
        compressed[1..].copy_from_slice(peer);
        let peer = PublicKey::from_sec1_bytes(&compressed).ok()?;
        let shared = ecdh::diffie_hellman(key.as_nonzero_scalar(), peer.as_affine());
        Some(Zeroizing::new((*shared.raw_secret_bytes()).into()))
    }

    impl Session {
        /// What `SESSION_KEY` gives a realm with this session and `rim`, from the secret that the
        /// owner has `shared` with the processor.
        pub fn key(&self, shared: &Coordinate, rim: &Measurement) -> Zeroizing<[u8; 32]> {
            let mut key = Zeroizing::new([0; 32]);
            Hkdf::<Sha256>::new(None, shared)
                .expand_multi_info(&[self.as_bytes(), rim.as_bytes()], &mut *key)
                .expect("HKDF gives up to 8160 bytes");
            key
        }
    }
}
