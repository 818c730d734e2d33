//! The part of COSE (RFC 9052 and 9053) that tokens use: one ES384 signature, and its key.

use std::convert::Infallible;

use minicbor::{Encoder, encode};
use p384::ecdsa::signature::Verifier;
use p384::ecdsa::{Signature, VerifyingKey};

use crate::cbor::{Item, Result, malformed, within};

const SIGN1_TAG: u64 = 18;

const HEADER_ALGORITHM: i8 = 1;
const HEADER_CRITICAL: i8 = 2;

const KEY_TYPE: i8 = 1;
const KEY_ALGORITHM: i8 = 3;
const KEY_CURVE: i8 = -1;
const KEY_X: i8 = -2;
const KEY_Y: i8 = -3;

/// An entry of IANA's COSE registries: its number and its name.
type Registered = (i128, &'static str);
const ES384: Registered = (-35, "ES384");
const EC2: Registered = (2, "EC2");
const P384: Registered = (2, "P-384");

/// The size of a P-384 coordinate or scalar.
pub const FIELD_SIZE: usize = 48;

/// A `COSE_Sign1` message.
#[derive(Clone, Debug)]
pub struct Sign1 {
    protected: Vec<u8>,
    pub payload: Vec<u8>,
    signature: [u8; 2 * FIELD_SIZE],
}

impl Sign1 {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let message = Item::decode(bytes)?;
        let [protected, unprotected, payload, signature] = message.tagged(SIGN1_TAG)?.tuple()?;
        within("the protected header", || check_protected(protected.bytes()?))?;
        within("the unprotected header", || check_unprotected(unprotected))?;
        Ok(Self {
            protected: protected.bytes()?.to_vec(),
            payload: within("the payload", || payload.bytes())?.to_vec(),
            signature: within("the signature", || signature.byte_array())?,
        })
    }

    pub fn is_signed_by(&self, key: &VerifyingKey) -> bool {
        match (self.to_be_signed(), Signature::from_slice(&self.signature)) {
            (Ok(message), Ok(signature)) => key.verify(&message, &signature).is_ok(),
            _ => false,
        }
    }

    /// The `Sig_structure`, with no external data.
    fn to_be_signed(&self) -> std::result::Result<Vec<u8>, encode::Error<Infallible>> {
        let mut message = Encoder::new(Vec::new());
        message.array(4)?.str("Signature1")?;
        message.bytes(&self.protected)?.bytes(&[])?.bytes(&self.payload)?;
        Ok(message.into_writer())
    }
}

fn check_protected(bytes: &[u8]) -> Result<()> {
    let header = Item::decode(bytes)?;
    if header.map()?.has(HEADER_CRITICAL) {
        return malformed("it has critical parameters");
    }
    header.map()?.required(HEADER_ALGORITHM, "the algorithm", is(ES384))
}

fn check_unprotected(header: &Item) -> Result<()> {
    if header.map()?.has(HEADER_ALGORITHM) || header.map()?.has(HEADER_CRITICAL) {
        return malformed("it has a parameter that must be protected");
    }
    Ok(())
}

/// Decodes a `COSE_Key`.
pub fn public_key(bytes: &[u8]) -> Result<VerifyingKey> {
    let key = Item::decode(bytes)?;
    let key = key.map()?;
    key.required(KEY_TYPE, "the type", is(EC2))?;
    key.required(KEY_CURVE, "the curve", is(P384))?;
    key.optional(KEY_ALGORITHM, "the algorithm", is(ES384))?;
    let x = key.required(KEY_X, "x", Item::byte_array)?;
    let y = key.required(KEY_Y, "y", Item::byte_array)?;
    point(&x, &y).map_or_else(|| malformed("it is not a point of P-384"), Ok)
}

/// The key with these coordinates, if they are on the curve.
pub fn point(x: &[u8; FIELD_SIZE], y: &[u8; FIELD_SIZE]) -> Option<VerifyingKey> {
    const UNCOMPRESSED: &[u8] = &[4];
    VerifyingKey::from_sec1_bytes(&[UNCOMPRESSED, x, y].concat()).ok()
}

fn is((number, name): Registered) -> impl Fn(&Item) -> Result<()> {
    move |item| match item.integer()? {
        found if found == number => Ok(()),
        found => malformed(format!("it is {found}, not {name} ({number})")),
    }
}
