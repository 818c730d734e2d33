//! What a verifier must know of a machine.

use base64ct::{Base64UrlUnpadded, Encoding};
use redoubt_abi::token;
use serde::{Deserialize, Serialize};
use serde_json::json;

const COORDINATE_SIZE: usize = 48;

/// A machine's trust anchor: the public half of the key that signs its platform tokens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchor {
    pub(crate) public_key: Vec<u8>,
    pub(crate) secure_boot: bool,
}

impl Anchor {
    /// The P-384 key, as an uncompressed SEC1 point.
    pub fn public_key(&self) -> &[u8] {
        &self.public_key
    }

    /// How the machine's tokens name it.
    pub fn instance_id(&self) -> [u8; 33] {
        token::instance_id(&self.public_key)
    }

    /// Whether secure boot is on. If not, any firmware that the machine boots gets this key.
    pub fn secure_boot(&self) -> bool {
        self.secure_boot
    }

    /// A trust-anchor store, in the JSON that Veraison's `rust-ccatoken` reads.
    pub fn store(anchors: &[Self]) -> String {
        format!("{:#}", anchors.iter().map(Self::entry).collect::<serde_json::Value>())
    }

    fn entry(&self) -> serde_json::Value {
        let coordinates = self.public_key.get(1..).unwrap_or_default();
        let mut coordinates =
            coordinates.chunks(COORDINATE_SIZE).map(Base64UrlUnpadded::encode_string);
        json!({
            "implementation-id": hex::encode(token::implementation_id()),
            "instance-id": hex::encode(self.instance_id()),
            "pkey": { "crv": "P-384", "kty": "EC", "x": coordinates.next(), "y": coordinates.next() },
        })
    }
}
