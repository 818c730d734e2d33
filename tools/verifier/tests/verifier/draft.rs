//! Writes tokens, with the specification's numbers and none of the verifier's code.

use base64ct::{Base64UrlUnpadded, Encoding};
use p384::ecdsa::signature::Signer;
use p384::ecdsa::{Signature, SigningKey};
use redoubt_abi::token;
use redoubt_verifier::{Anchors, Claims, Expected, Failure, Token};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub const CHALLENGE: [u8; 64] = [0xc; 64];

/// Encoded CBOR.
pub type Cbor = Vec<u8>;
/// The entries of a map, which may repeat a key.
pub type Entries = Vec<(i64, Cbor)>;

fn head(major: u8, argument: usize) -> Cbor {
    let mut head = minicbor::to_vec(argument).unwrap();
    head[0] |= major << 5;
    head
}

pub fn int(value: i64) -> Cbor {
    minicbor::to_vec(value).unwrap()
}

pub fn bytes(value: &[u8]) -> Cbor {
    [&head(2, value.len()), value].concat()
}

pub fn text(value: &str) -> Cbor {
    minicbor::to_vec(value).unwrap()
}

pub fn array(items: &[Cbor]) -> Cbor {
    [head(4, items.len()), items.concat()].concat()
}

pub fn map(entries: &[(i64, Cbor)]) -> Cbor {
    let pairs = entries.iter().flat_map(|(key, value)| [int(*key), value.clone()]);
    head(5, entries.len()).into_iter().chain(pairs.flatten()).collect()
}

pub fn tagged(tag: usize, item: Cbor) -> Cbor {
    [head(6, tag), item].concat()
}

pub fn key(seed: u8) -> SigningKey {
    SigningKey::from_slice(&[seed; 48]).unwrap()
}

/// The public half, as an uncompressed SEC1 point.
pub fn point(key: &SigningKey) -> Vec<u8> {
    key.verifying_key().to_sec1_point(false).as_bytes().to_vec()
}

/// The entry of a trust anchor store for [`key`].
pub fn anchor(seed: u8) -> Value {
    let point = point(&key(seed));
    let base64 = Base64UrlUnpadded::encode_string;
    json!({
        "instance-id": hex::encode(token::instance_id(&point)),
        "implementation-id": hex::encode_upper(token::implementation_id()),
        "pkey": { "kty": "EC", "crv": "P-384", "x": base64(&point[1..49]), "y": base64(&point[49..]) },
        "comment": "unknown fields are fine",
    })
}

pub fn cose_key(key: &SigningKey) -> Entries {
    let point = point(key);
    vec![(1, int(2)), (-1, int(2)), (-2, bytes(&point[1..49])), (-3, bytes(&point[49..]))]
}

/// One of a token's two signed messages.
#[derive(Clone)]
pub struct Half {
    pub protected: Entries,
    pub unprotected: Entries,
    pub claims: Entries,
    /// With no key, the signature is zeros. That is quicker, and good enough for the format.
    pub key: Option<SigningKey>,
}

impl Half {
    fn new(key: SigningKey, claims: Entries) -> Self {
        Self { protected: vec![(1, int(-35))], unprotected: Vec::new(), claims, key: Some(key) }
    }

    pub fn set(&mut self, label: i64, value: Cbor) {
        self.remove(label);
        self.claims.push((label, value));
    }

    pub fn remove(&mut self, label: i64) {
        self.claims.retain(|claim| claim.0 != label);
    }

    pub fn encode(&self) -> Cbor {
        let (protected, payload) = (bytes(&map(&self.protected)), bytes(&map(&self.claims)));
        let signed = array(&[text("Signature1"), protected.clone(), bytes(&[]), payload.clone()]);
        let signature: Option<Signature> = self.key.as_ref().map(|key| key.sign(&signed));
        let signature = signature.map_or(vec![0; 96], |signature| signature.to_bytes().to_vec());
        tagged(18, array(&[protected, map(&self.unprotected), payload, bytes(&signature)]))
    }
}

/// A good token, until a test changes it.
#[derive(Clone)]
pub struct Draft {
    pub platform: Half,
    pub realm: Half,
}

impl Draft {
    pub fn new() -> Self {
        let (platform_key, realm_key) = (key(1), key(2));
        let public_key = map(&cose_key(&realm_key));
        let component = map(&[(1, text("ROM")), (2, bytes(&[2; 32])), (5, bytes(&[5; 32]))]);
        let platform = vec![
            (265, text("tag:arm.com,2023:cca_platform#1.0.0")),
            (10, bytes(&Sha256::digest(&public_key))),
            (2396, bytes(&token::implementation_id())),
            (256, bytes(&token::instance_id(&point(&platform_key)))),
            (2401, bytes(&[3])),
            (2395, int(0x3000)),
            (2399, array(&[component])),
            (2402, text("sha-256")),
        ];
        let realm = vec![
            (10, bytes(&CHALLENGE)),
            (44235, bytes(&[0xb; 64])),
            (44236, text("sha-256")),
            (44237, bytes(&public_key)),
            (44238, bytes(&[0xa; 32])),
            (44239, array(&vec![bytes(&[0; 32]); 4])),
            (44240, text("sha-256")),
        ];
        Self { platform: Half::new(platform_key, platform), realm: Half::new(realm_key, realm) }
    }

    pub fn unsigned() -> Self {
        Self::new().with(|draft| (draft.platform.key, draft.realm.key) = (None, None))
    }

    pub fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut changed = self.clone();
        change(&mut changed);
        changed
    }

    pub fn parts(&self) -> Entries {
        vec![(44234, bytes(&self.platform.encode())), (44241, bytes(&self.realm.encode()))]
    }

    pub fn encode(&self) -> Cbor {
        tagged(399, map(&self.parts()))
    }

    pub fn parse(&self) -> Result<Token, Failure> {
        Token::parse(&self.encode())
    }

    pub fn verify_for(&self, expected: &Expected) -> Result<Claims, Failure> {
        self.parse()?.verify(&Anchors::from_sec1(&point(&key(1)))?, expected)
    }

    pub fn verify(&self) -> Result<Claims, Failure> {
        self.verify_for(&Expected::new(CHALLENGE))
    }
}
