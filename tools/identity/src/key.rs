//! The file of an Ed25519 key.
//!
//! ```text
//! redoubt KIND key 1
//! secret 64 HEX DIGITS
//! public 64 HEX DIGITS
//! ```
//!
//! The public half shows whether the secret one is intact.

use std::ffi::OsStr;

use anyhow::{Context, Result, ensure};
use ed25519_dalek::SigningKey;
use zeroize::Zeroizing;

use crate::{Folder, random_secret};

const FORMAT: u32 = 1;
/// More than the file of any key takes.
pub(crate) const LIMIT: usize = 4096;

/// Makes a key in a new file. The caller holds the folder's lock.
pub(crate) fn create(kind: &str, folder: &Folder, name: &OsStr) -> Result<SigningKey> {
    let key = SigningKey::from_bytes(&*random_secret()?);
    let mut secret = Zeroizing::new([0; 64]);
    hex::encode_to_slice(key.as_bytes(), &mut *secret)?;
    let before = format!("redoubt {kind} key {FORMAT}\nsecret ");
    let after = format!("\npublic {}\n", hex::encode(key.verifying_key()));
    folder
        .write(name, &Zeroizing::new([before.as_bytes(), &*secret, after.as_bytes()].concat()))?;
    Ok(key)
}

/// No error quotes the file.
pub(crate) fn parse(kind: &str, file: &[u8]) -> Result<SigningKey> {
    ensure!(!file.is_empty(), "the key's file is empty. Name a new file to have a key made");
    let mut lines = str::from_utf8(file).unwrap_or_default().lines();
    let mut field = |label: &str| lines.next()?.strip_prefix(label);

    let format = field(&format!("redoubt {kind} key ")).and_then(|text| text.parse::<u32>().ok());
    let format =
        format.with_context(|| format!("the file is damaged, or no Redoubt {kind} key"))?;
    ensure!(format == FORMAT, "the key has format {format}, and this program knows only {FORMAT}");

    let mut bytes = |label| {
        let mut bytes = Zeroizing::new([0; 32]);
        hex::decode_to_slice(field(label)?, &mut *bytes).ok().map(|()| bytes)
    };
    let (secret, public) =
        bytes("secret ").zip(bytes("public ")).context("the key is damaged or cut off")?;
    let key = SigningKey::from_bytes(&secret);
    ensure!(key.verifying_key().as_bytes() == &*public, "the key is damaged: its halves differ");
    ensure!(lines.all(str::is_empty), "the key is damaged: more follows it");
    Ok(key)
}
