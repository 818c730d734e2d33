//! How a client proves who it is: `Authorization: Redoubt KEY TIME NONCE SIGNATURE`.

use std::{
    fmt,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use ed25519_dalek::{Signature, VerifyingKey};
use redoubt_abi::boot::digest;
use redoubt_identity::{Hex, Owner, random_secret};

use crate::api::Key;

/// What a signature covers.
pub struct Signed<'a> {
    /// Names the server, so that one server cannot pass a request on to another.
    pub audience: &'a str,
    pub path: &'a str,
    pub body: &'a [u8],
}

/// The header's value.
pub struct Authorization {
    pub key: Key,
    /// In seconds since 1970.
    pub time: i64,
    /// Random. The server takes each only once.
    pub nonce: Hex<32>,
    signature: Hex<64>,
}

impl Authorization {
    pub fn new(client: &Owner, time: i64, request: &Signed) -> Result<Self> {
        let (key, nonce) = (Hex(client.public_key()), Hex(*random_secret()?));
        let unsigned = Self { key, time, nonce, signature: Hex([0; 64]) };
        Ok(Self { signature: Hex(client.sign(unsigned.message(request).as_bytes())), ..unsigned })
    }

    pub fn parse(value: &str) -> Option<Self> {
        let ["Redoubt", key, time, nonce, signature] = value.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Self {
            key: key.parse().ok()?,
            time: time.parse().ok()?,
            nonce: nonce.parse().ok()?,
            signature: signature.parse().ok()?,
        })
    }

    pub fn covers(&self, request: &Signed) -> bool {
        let (message, signature) =
            (self.message(request), Signature::from_bytes(&self.signature.0));
        VerifyingKey::from_bytes(&self.key.0)
            .is_ok_and(|key| key.verify_strict(message.as_bytes(), &signature).is_ok())
    }

    fn message(&self, Signed { audience, path, body }: &Signed) -> String {
        let (Self { time, nonce, .. }, body) = (self, Hex(digest(body)));
        format!("redoubt key server request 1\n{audience}\n{path}\n{time}\n{nonce}\n{body}\n")
    }
}

impl fmt::Display for Authorization {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Redoubt {} {} {} {}", self.key, self.time, self.nonce, self.signature)
    }
}

/// The time, in seconds since 1970.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs().cast_signed())
}
