//! A token, and the chain of checks from an anchor to its claims.

use p384::ecdsa::VerifyingKey;
use redoubt_abi::token::{CHALLENGE_SIZE, COLLECTION_TAG, PLATFORM_TOKEN, REALM_TOKEN};

use crate::cbor::{self, Item, malformed, within};
use crate::cose::{self, Sign1};
use crate::failure::compare;
use crate::platform::PlatformToken;
use crate::{Anchors, Check, Claims, Failure, RealmClaims, Tolerance, text};

/// The most bytes that a token may have.
pub const MAX_TOKEN_SIZE: usize = 64 << 10;

/// What a verifier wants of a token.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Expected {
    /// The challenge that the verifier chose.
    pub challenge: [u8; CHALLENGE_SIZE],
    /// The RIM, or `None` for any.
    pub measurement: Option<Vec<u8>>,
    /// The personalization value, or `None` for any.
    pub owner: Option<[u8; 64]>,
    /// Whether a machine with secure boot off will do. It runs any firmware.
    pub allow_debug: bool,
    /// Whether a traced machine will do. Whoever runs it reads the arguments of its realms' calls.
    pub allow_traced: bool,
    /// Whether a machine with a debugger will do.
    pub allow_debugger: bool,
}

impl Expected {
    /// Any realm on a secured machine, if it answers `challenge`.
    pub fn new(challenge: [u8; CHALLENGE_SIZE]) -> Self {
        Self {
            challenge,
            measurement: None,
            owner: None,
            allow_debug: false,
            allow_traced: false,
            allow_debugger: false,
        }
    }

    fn tolerance(&self) -> Tolerance {
        let Self { allow_debug: debug, allow_traced: traced, allow_debugger: debugger, .. } = *self;
        Tolerance { debug, traced, debugger }
    }
}

/// A token that has passed the format check, and no other.
#[derive(Clone, Debug)]
pub struct Token {
    platform: PlatformToken,
    realm: Sign1,
    realm_key: VerifyingKey,
    claims: Claims,
}

impl Token {
    /// Parses a token as a realm gets it.
    pub fn parse(bytes: &[u8]) -> Result<Self, Failure> {
        Ok(Self::decode(bytes)?)
    }

    /// Parses a token as a person keeps it: raw, in hex or in base64.
    pub fn parse_any_form(file: &[u8]) -> Result<Self, Failure> {
        Self::parse(&text::raw_token(file).map_err(|problem| Check::Format.failed(problem))?)
    }

    fn decode(bytes: &[u8]) -> cbor::Result<Self> {
        let (platform, realm) = within("the token", || split(bytes))?;
        let platform = PlatformToken::decode(platform)?;
        let (realm_claims, realm) = within("the realm token", || {
            let message = Sign1::decode(realm)?;
            Ok((RealmClaims::decode(&message.payload)?, message))
        })?;
        let realm_key =
            within("the realm token's key", || cose::public_key(&realm_claims.public_key))?;
        let claims = Claims { platform: platform.claims.clone(), realm: realm_claims };
        Ok(Self { platform, realm, realm_key, claims })
    }

    /// What the token says, which anyone may have written.
    pub fn unverified_claims(&self) -> &Claims {
        &self.claims
    }

    /// Makes each further [`Check`] in order, and returns the claims if all pass.
    pub fn verify(&self, anchors: &Anchors, expected: &Expected) -> Result<Claims, Failure> {
        let realm = &self.claims.realm;
        let (key, hash) = (&realm.public_key, &realm.public_key_hash);
        self.platform.verify(anchors, expected.tolerance(), key, hash)?;
        if !self.realm.is_signed_by(&self.realm_key) {
            return Err(Check::RealmSignature.failed("the realm token's key did not sign it"));
        }
        compare(Check::Challenge, "the token", &realm.challenge, &expected.challenge)?;
        if let Some(measurement) = &expected.measurement {
            compare(Check::Measurement, "the token", &realm.initial_measurement, measurement)?;
        }
        if let Some(owner) = &expected.owner {
            compare(Check::Owner, "the token", &realm.personalization, owner)?;
        }
        Ok(self.claims.clone())
    }
}

/// Returns the platform token and the realm token.
fn split(bytes: &[u8]) -> cbor::Result<(&[u8], &[u8])> {
    let tag = minicbor::Decoder::new(bytes).tag();
    if bytes.is_empty() {
        return malformed("it is empty");
    } else if bytes.len() > MAX_TOKEN_SIZE {
        return malformed(format!("it is larger than {} KiB", MAX_TOKEN_SIZE >> 10));
    } else if tag.is_err_and(|error| !error.is_end_of_input()) {
        return malformed(format!("it does not start with a CCA token's tag, {COLLECTION_TAG}"));
    }
    let collection = Item::decode(bytes)?;
    let parts = collection.tagged(COLLECTION_TAG)?.map()?;
    let platform = parts.required(PLATFORM_TOKEN, "the platform token", Item::bytes)?;
    let realm = parts.required(REALM_TOKEN, "the realm token", Item::bytes)?;
    if parts.len() > 2 {
        return malformed("it has more than its two signed parts");
    }
    Ok((platform, realm))
}
