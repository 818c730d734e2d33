//! The machines that a verifier trusts, in the format of `rust-ccatoken`'s trust anchor store.

use std::collections::BTreeMap;

use p384::ecdsa::VerifyingKey;
use redoubt_abi::token;
use redoubt_protocol::hex;
use serde::Deserialize;

use crate::cose::{self, FIELD_SIZE};
use crate::failure::Hex;
use crate::{Check, Failure, PlatformClaims, text};

/// The most bytes that a store may have.
pub const MAX_ANCHORS_SIZE: usize = 16 << 20;

/// The attestation keys of trusted machines, by their instance IDs.
#[derive(Clone, Debug)]
pub struct Anchors(BTreeMap<[u8; 33], Anchor>);

#[derive(Clone, Debug, PartialEq)]
struct Anchor {
    implementation_id: [u8; 32],
    key: Key,
}

#[derive(Clone, Debug, PartialEq)]
enum Key {
    P384(VerifyingKey),
    /// A store may also serve other verifiers, so this fails only the tokens that need it.
    Other {
        kty: String,
        crv: String,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", expecting = "an anchor")]
struct Entry {
    instance_id: String,
    implementation_id: String,
    pkey: Jwk,
}

#[derive(Deserialize)]
#[serde(expecting = "a JSON Web Key")]
struct Jwk {
    kty: String,
    #[serde(default)]
    crv: String,
    x: Option<String>,
    y: Option<String>,
}

impl Anchors {
    /// Reads a store: a JSON array of anchors, or several arrays one after another.
    pub fn from_json(file: &[u8]) -> Result<Self, Failure> {
        Self::read(file).map_err(|problem| Check::Anchor.failed(problem))
    }

    /// Trusts one Redoubt machine, by its attestation key as a SEC1 point.
    pub fn from_sec1(public_key: &[u8]) -> Result<Self, Failure> {
        let key = VerifyingKey::from_sec1_bytes(public_key)
            .map_err(|_| Check::Anchor.failed("the machine's key is not a point of P-384"))?;
        let instance_id = token::instance_id(key.to_sec1_point(false).as_bytes());
        let anchor = Anchor { implementation_id: token::implementation_id(), key: Key::P384(key) };
        Ok(Self([(instance_id, anchor)].into()))
    }

    fn read(file: &[u8]) -> Result<Self, String> {
        if file.len() > MAX_ANCHORS_SIZE {
            return Err(format!("the anchors are larger than {} MiB", MAX_ANCHORS_SIZE >> 20));
        }
        let text = text::decode(file).ok_or("the anchors are not text")?;
        let arrays = serde_json::Deserializer::from_str(&text).into_iter::<Vec<Entry>>();
        let arrays = arrays.collect::<Result<Vec<_>, _>>().map_err(|error| {
            format!("the anchors are not a JSON array as `redoubt anchors` prints it: {error}")
        })?;

        let mut anchors = BTreeMap::new();
        for (entry, number) in arrays.iter().flatten().zip(1..) {
            let (id, anchor) =
                entry.read().map_err(|problem| format!("anchor {number}: {problem}"))?;
            if *anchors.entry(id).or_insert_with(|| anchor.clone()) != anchor {
                return Err(format!("two different anchors have the instance-id {}", Hex(&id)));
            }
        }
        if anchors.is_empty() {
            return Err("there are no anchors".into());
        }
        Ok(Self(anchors))
    }

    pub(crate) fn key_of(&self, platform: &PlatformClaims) -> Result<&VerifyingKey, Failure> {
        let machine = Hex(&platform.instance_id);
        let problem = match self.0.get(&platform.instance_id) {
            None => format!("the token's machine, {machine}, is not among the anchors"),
            Some(anchor) if anchor.implementation_id != platform.implementation_id => {
                format!("the anchor for {machine} has another implementation-id")
            }
            Some(Anchor { key: Key::Other { kty, crv }, .. }) => format!(
                r#"the machine's anchor has kty {kty:?} and crv {crv:?}, not "EC" and "P-384""#
            ),
            Some(Anchor { key: Key::P384(key), .. }) => return Ok(key),
        };
        Err(Check::Anchor.failed(problem))
    }
}

impl Entry {
    fn read(&self) -> Result<([u8; 33], Anchor), String> {
        let instance_id = hex::decode_array(&self.instance_id)
            .map_err(|error| format!("its instance-id {error}"))?;
        let implementation_id = hex::decode_array(&self.implementation_id)
            .map_err(|error| format!("its implementation-id {error}"))?;
        Ok((instance_id, Anchor { implementation_id, key: self.pkey.read()? }))
    }
}

impl Jwk {
    fn read(&self) -> Result<Key, String> {
        if self.kty != "EC" || self.crv != "P-384" {
            return Ok(Key::Other { kty: self.kty.clone(), crv: self.crv.clone() });
        }
        let coordinate = |name, text: &Option<String>| {
            let bytes = text.as_deref().and_then(text::base64);
            bytes
                .and_then(|bytes| <[u8; FIELD_SIZE]>::try_from(bytes).ok())
                .ok_or_else(|| format!("its key's {name} needs {FIELD_SIZE} bytes, in base64"))
        };
        let key = cose::point(&coordinate("x", &self.x)?, &coordinate("y", &self.y)?);
        key.map(Key::P384).ok_or_else(|| "its key is not a point of P-384".into())
    }
}
