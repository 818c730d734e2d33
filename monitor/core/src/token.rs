//! A REC's attestation token, while it is being made and handed out.

use redoubt_abi::el3::Evidence;
use redoubt_abi::measurement::{HashAlgorithm, Measurement};
use redoubt_abi::token::cose::{self, SIGNATURE_SIZE, Writer, Written};
use redoubt_abi::token::{self, realm};
use redoubt_hal::Cpu;
use zerocopy::{FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::realm::Realm;

/// Room for any token. One with SHA-512 has about 1300 bytes.
const CAPACITY: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq, FromZeros, IntoBytes, Immutable)]
#[repr(u64)]
enum Stage {
    /// The realm has asked for no token, or has had all of it.
    Idle = 0,
    /// The token is complete but for the realm token's signature, which is its last bytes.
    Signing,
    /// The realm is reading the token.
    Signed,
}

/// Lives in an auxiliary granule.
#[derive(FromZeros, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Token {
    stage: Stage,
    /// What has to be signed.
    digest: [u8; 48],
    size: usize,
    /// How many bytes the realm has had.
    sent: usize,
    bytes: [u8; CAPACITY],
}

impl Token {
    /// Starts a token over `realm`'s measurements as they are now. Returns its size.
    pub fn begin(&mut self, realm: &Realm, challenge: &[u8], evidence: &Evidence) -> usize {
        let (mut claims, mut signed) = ([0; CAPACITY / 2], [0; CAPACITY / 2]);
        let claims = cose::encode(&mut claims, |w| write_claims(w, realm, challenge, evidence));
        let signed = cose::encode(&mut signed, |w| cose::sign1(w, claims, &[0; SIGNATURE_SIZE]));
        let whole = cose::encode(&mut self.bytes, |w| {
            w.tag(cose::Tag::new(token::COLLECTION_TAG))?.map(2)?;
            w.u32(token::PLATFORM_TOKEN)?.bytes(evidence.platform_token())?;
            w.u32(token::REALM_TOKEN)?.bytes(signed).map(drop)
        });
        (self.size, self.sent) = (whole.len(), 0);
        (self.stage, self.digest) = (Stage::Signing, cose::digest(claims));
        self.size
    }

    pub fn is_begun(&self) -> bool {
        self.stage != Stage::Idle
    }

    /// Works on the signature until an interrupt is pending. True once it is there.
    pub fn sign(&mut self, cpu: &Cpu) -> bool {
        if self.stage == Stage::Signing
            && let Some(signature) = cpu.sign(&self.digest)
        {
            self.bytes[self.size - SIGNATURE_SIZE..self.size].copy_from_slice(&signature);
            self.stage = Stage::Signed;
        }
        self.stage == Stage::Signed
    }

    /// The next bytes of a signed token, `most` at most. After the last, it is no longer begun.
    pub fn take(&mut self, most: usize) -> &[u8] {
        let start = self.sent;
        self.sent += most.min(self.size - start);
        if self.sent == self.size {
            self.stage = Stage::Idle;
        }
        &self.bytes[start..self.sent]
    }
}

fn write_claims(w: &mut Writer, realm: &Realm, challenge: &[u8], evidence: &Evidence) -> Written {
    let digest = |w: &mut Writer, measurement: &Measurement| {
        w.bytes(&measurement.as_bytes()[..realm.hash.digest_size()]).map(drop)
    };
    w.map(8)?;
    w.u32(token::CHALLENGE)?.bytes(challenge)?;
    w.u32(token::PROFILE)?.str(realm::PROFILE_NAME)?;
    w.u32(realm::PERSONALIZATION)?.bytes(&realm.rpv)?;
    w.u32(realm::HASH_ALGORITHM)?.str(realm.hash.name())?;
    w.u32(realm::PUBLIC_KEY)?.bytes(&evidence.realm_key)?;
    digest(w.u32(realm::INITIAL_MEASUREMENT)?, &realm.rim)?;
    w.u32(realm::EXTENSIBLE_MEASUREMENTS)?.array(realm.rems.len() as u64)?;
    realm.rems.iter().try_for_each(|rem| digest(w, rem))?;
    w.u32(realm::PUBLIC_KEY_HASH_ALGORITHM)?.str(HashAlgorithm::Sha256.name()).map(drop)
}
