//! A token, and the chain of checks from an anchor to its claims.

use p384::ecdsa::VerifyingKey;
use redoubt_abi::boot::BootFlags;
use redoubt_abi::token::{CHALLENGE_SIZE, COLLECTION_TAG, PLATFORM_TOKEN, REALM_TOKEN, lifecycle};
use sha2::{Digest, Sha256, Sha384, Sha512};

use crate::cbor::{self, Item, Malformed, malformed, within};
use crate::cose::{self, Sign1};
use crate::failure::Hex;
use crate::{Anchors, Check, Claims, Failure, PlatformClaims, RealmClaims, text};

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
}

/// A token that has passed the format check, and no other.
#[derive(Clone, Debug)]
pub struct Token {
    platform: Sign1,
    realm: Sign1,
    realm_key: VerifyingKey,
    claims: Claims,
}

impl Token {
    /// Parses a token as a realm gets it.
    pub fn parse(bytes: &[u8]) -> Result<Self, Failure> {
        Self::decode(bytes).map_err(|Malformed(problem)| Check::Format.failed(problem))
    }

    /// Parses a token as a person keeps it: raw, in hex or in base64.
    pub fn parse_any_form(file: &[u8]) -> Result<Self, Failure> {
        Self::parse(&text::raw_token(file).map_err(|problem| Check::Format.failed(problem))?)
    }

    fn decode(bytes: &[u8]) -> cbor::Result<Self> {
        let (platform, realm) = within("the token", || split(bytes))?;
        let (platform, platform_claims) =
            signed("the platform token", platform, PlatformClaims::decode)?;
        let (realm, realm_claims) = signed("the realm token", realm, RealmClaims::decode)?;
        let realm_key =
            within("the realm token's key", || cose::public_key(&realm_claims.public_key))?;
        let claims = Claims { platform: platform_claims, realm: realm_claims };
        Ok(Self { platform, realm, realm_key, claims })
    }

    /// What the token says, which anyone may have written.
    pub fn unverified_claims(&self) -> &Claims {
        &self.claims
    }

    /// Makes each further [`Check`] in order, and returns the claims if all pass.
    pub fn verify(&self, anchors: &Anchors, expected: &Expected) -> Result<Claims, Failure> {
        let Claims { platform, realm } = &self.claims;
        let life_cycle = check_life_cycle(platform, expected);
        // No anchor can exist for a machine without a root of trust, so say what is really wrong.
        let key =
            anchors.key_of(platform).or_else(|unknown| life_cycle.clone().and(Err(unknown)))?;
        if !self.platform.is_signed_by(key) {
            return Err(
                Check::PlatformSignature.failed("the machine's key did not sign this token")
            );
        }
        life_cycle?;
        check_binding(platform, realm)?;
        if !self.realm.is_signed_by(&self.realm_key) {
            return Err(Check::RealmSignature.failed("the realm token's key did not sign it"));
        }
        compare(Check::Challenge, &realm.challenge, &expected.challenge)?;
        if let Some(measurement) = &expected.measurement {
            compare(Check::Measurement, &realm.initial_measurement, measurement)?;
        }
        if let Some(owner) = &expected.owner {
            compare(Check::Owner, &realm.personalization, owner)?;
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

fn signed<T>(
    name: &str,
    bytes: &[u8],
    decode_claims: fn(&[u8]) -> cbor::Result<T>,
) -> cbor::Result<(Sign1, T)> {
    within(name, || {
        let message = Sign1::decode(bytes)?;
        let claims = decode_claims(&message.payload)?;
        Ok((message, claims))
    })
}

fn check_life_cycle(platform: &PlatformClaims, expected: &Expected) -> Result<(), Failure> {
    let (is_traced, is_debugged) = (platform.is_traced(), platform.is_debugged());
    let secure_boot = platform.boot_flags().contains(BootFlags::SECURE_BOOT);
    let cause = match platform.life_cycle.state() {
        lifecycle::SECURED => return Ok(()),
        lifecycle::RECOVERABLE_DEBUG if expected.allow_debug => return Ok(()),
        lifecycle::RECOVERABLE_DEBUG if is_traced && !expected.allow_traced => ", as it is traced",
        lifecycle::RECOVERABLE_DEBUG if is_debugged && !expected.allow_debugger => {
            ", as it has a debugger"
        }
        lifecycle::RECOVERABLE_DEBUG if (is_traced || is_debugged) && secure_boot => return Ok(()),
        lifecycle::RECOVERABLE_DEBUG => ", as with secure boot off",
        lifecycle::ASSEMBLY_AND_TEST => ", as with no root of trust",
        _ => "",
    };
    let state = platform.life_cycle;
    Err(Check::LifeCycle.failed(format!("the machine is not secured: its state is {state}{cause}")))
}

fn check_binding(platform: &PlatformClaims, realm: &RealmClaims) -> Result<(), Failure> {
    let digest = match realm.public_key_hash.as_str() {
        "sha-256" => Sha256::digest(&realm.public_key).to_vec(),
        "sha-384" => Sha384::digest(&realm.public_key).to_vec(),
        "sha-512" => Sha512::digest(&realm.public_key).to_vec(),
        name => return Err(Check::Binding.failed(format!("there is no hash algorithm {name:?}"))),
    };
    if digest != platform.challenge {
        return Err(Check::Binding.failed("the platform token vouches for another realm key"));
    }
    Ok(())
}

fn compare(check: Check, found: &[u8], expected: &[u8]) -> Result<(), Failure> {
    if found != expected {
        return Err(check.failed(format!("the token has {}, not {}", Hex(found), Hex(expected))));
    }
    Ok(())
}
