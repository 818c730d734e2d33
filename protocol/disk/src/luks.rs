//! A LUKS2 header in its smallest form: two copies of the metadata, and one key slot.

use anyhow::{Context, Result, ensure};
use base64ct::{Base64, Encoding};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use zerocopy::{
    FromZeros, Immutable, IntoBytes,
    big_endian::{U16, U64},
};

use crate::cipher::{self, KEY_SIZE, Key};
use crate::keyslot::{self, ITERATIONS, STRIPES};
use crate::{BLOCK_SIZE, random};

/// Each copy is a [`Preamble`] in a block of its own, and then JSON that zeros follow.
const COPY_SIZE: usize = 16 << 10;
const JSON_SIZE: usize = COPY_SIZE - BLOCK_SIZE;
const MAGICS: [[u8; 6]; 2] = [*b"LUKS\xba\xbe", *b"SKUL\xba\xbe"];

const SLOT_START: usize = MAGICS.len() * COPY_SIZE;
const SLOT_ROOM: usize = keyslot::SIZE.next_multiple_of(BLOCK_SIZE);
pub const SIZE: usize = SLOT_START + SLOT_ROOM;

#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct Preamble {
    magic: [u8; 6],
    version: U16,
    copy_size: U64,
    sequence: U64,
    label: [u8; 48],
    checksum_algorithm: [u8; 32],
    salt: [u8; 64],
    uuid: [u8; 40],
    subsystem: [u8; 48],
    offset: U64,
    padding: [u8; 184],
    /// Of the whole copy, with zeros here.
    checksum: [u8; 64],
}

/// The header for `data_size` bytes that follow it, encrypted under `volume_key`.
pub fn format(volume_key: &Key, passphrase: &[u8], data_size: u64) -> Result<Vec<u8>> {
    let (slot_salt, digest_salt) = (*random::<32>()?, *random::<32>()?);
    let digest = keyslot::stretch::<32>(&volume_key[..], &digest_salt);
    let metadata = json!({
        "config": { "json_size": JSON_SIZE.to_string(), "keyslots_size": SLOT_ROOM.to_string() },
        "digests": { "0": {
            "type": "pbkdf2", "hash": "sha256", "iterations": ITERATIONS,
            "salt": Base64::encode_string(&digest_salt),
            "digest": Base64::encode_string(&digest[..]),
            "keyslots": ["0"], "segments": ["0"],
        } },
        "keyslots": { "0": {
            "type": "luks2", "key_size": KEY_SIZE,
            "af": { "type": "luks1", "stripes": STRIPES, "hash": "sha256" },
            "area": {
                "type": "raw", "offset": SLOT_START.to_string(), "size": SLOT_ROOM.to_string(),
                "encryption": cipher::NAME, "key_size": KEY_SIZE,
            },
            "kdf": {
                "type": "pbkdf2", "hash": "sha256", "iterations": ITERATIONS,
                "salt": Base64::encode_string(&slot_salt),
            },
        } },
        "segments": { "0": {
            "type": "crypt", "offset": SIZE.to_string(), "size": data_size.to_string(),
            "encryption": cipher::NAME, "iv_tweak": "0", "sector_size": BLOCK_SIZE,
        } },
        "tokens": {},
    });

    let (uuid, mut header) = (random_uuid()?, Vec::new());
    for magic in MAGICS {
        let mut preamble = Preamble {
            magic,
            version: 2.into(),
            copy_size: U64::new(COPY_SIZE as u64),
            sequence: 1.into(),
            checksum_algorithm: padded(b"sha256"),
            salt: *random()?,
            uuid: padded(uuid.as_bytes()),
            offset: U64::new(header.len() as u64),
            ..Preamble::new_zeroed()
        };
        let json = padded::<JSON_SIZE>(metadata.to_string().as_bytes());
        let copy =
            |preamble: &Preamble| [&padded::<BLOCK_SIZE>(preamble.as_bytes())[..], &json].concat();
        preamble.checksum = padded(&Sha256::digest(copy(&preamble)));
        header.extend(copy(&preamble));
    }
    header.extend(keyslot::lock(volume_key, passphrase, &slot_salt)?);
    header.resize(SIZE, 0);
    Ok(header)
}

/// The volume key in a header that [`format()`] made.
pub fn open(header: &[u8], passphrase: &[u8]) -> Result<Key> {
    let damaged = "its LUKS2 header is damaged";
    let json = header.get(BLOCK_SIZE..COPY_SIZE).context(damaged)?;
    let json = json.split(|&byte| byte == 0).next().unwrap_or_default();
    let metadata: Value = serde_json::from_slice(json).context(damaged)?;

    let named = &metadata["segments"]["0"]["encryption"];
    ensure!(named == cipher::NAME, "its LUKS2 header names the cipher {named}");
    let salt = metadata["keyslots"]["0"]["kdf"]["salt"].as_str();
    let salt = salt.and_then(|salt| Base64::decode_vec(salt).ok()).context(damaged)?;
    let slot = header.get(SLOT_START..).and_then(<[u8]>::first_chunk).context(damaged)?;
    Ok(keyslot::unlock(slot, passphrase, &salt))
}

fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut field = [0; N];
    field[..bytes.len()].copy_from_slice(bytes);
    field
}

/// A UUID of version 4.
fn random_uuid() -> Result<String> {
    let mut id = *random::<16>()?;
    (id[6], id[8]) = (id[6] & 0x0f | 0x40, id[8] & 0x3f | 0x80);
    Ok([&id[..4], &id[4..6], &id[6..8], &id[8..10], &id[10..]].map(hex::encode).join("-"))
}
