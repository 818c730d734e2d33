//! Checks a password that a client has encrypted to this PAL, against a salted hash.
//!
//! The host keeps the hashes. Each also depends on a sealed secret, so a stolen one is of no use for
//! guessing on another machine.

#![no_std]
#![no_main]

use hex::FromHex;
use redoubt_pal::{Context, Freshness, Pal, Result, Status, bail};
use redoubt_password::KeyPair;
use sha2::Sha256;
use subtle::ConstantTimeEq;

redoubt_pal::pal!(main, stack = 64 << 10, heap = 16 << 10);

/// Names the way of hashing, and starts each record.
const SCHEME: &str = "pal1";
const ROUNDS: u32 = 10_000;

type Salt = [u8; 16];
type Hash = [u8; 32];

/// The sealed state.
struct Secrets {
    seed: [u8; 32],
    pepper: [u8; 32],
}

fn main(pal: &mut Pal) -> Result<Status> {
    match pal.arguments() {
        ["key"] => {
            let secrets = Secrets::unseal(pal)?.map_or_else(|| Secrets::create(pal), Ok)?;
            writeln!(pal, "{}", hex::encode(KeyPair::derive(&secrets.seed).public_key()))?;
            Ok(Status::Success)
        }
        ["hash"] => {
            let salt = pal.random();
            let hash = hash_password(pal, salt)?;
            writeln!(pal, "{SCHEME}:{}:{}", hex::encode(salt), hex::encode(hash))?;
            Ok(Status::Success)
        }
        // The challenge only has to be new, so that an old message does not open.
        ["check", record, _challenge] => {
            let (salt, known) = parse(record).context("the record is not one of this PAL's")?;
            let is_right = bool::from(hash_password(pal, salt)?.ct_eq(&known));
            writeln!(pal, "{}", if is_right { "accepted" } else { "rejected" })?;
            Ok(if is_right { Status::Success } else { Status::Negative })
        }
        _ => bail!("usage: password -- key | hash | check RECORD CHALLENGE"),
    }
}

fn hash_password(pal: &Pal, salt: Salt) -> Result<Hash> {
    let secrets = Secrets::unseal(pal)?.context("there is no key yet: run `key` with --state")?;
    let password = KeyPair::derive(&secrets.seed).decrypt(pal.data(), pal.arguments());
    let password = password.context("the input is no password for this key and these arguments")?;
    // HMAC pads its key with zeros, so without its length a password would equal some others.
    let salt = [&secrets.pepper[..], &salt, &password.len().to_le_bytes()].concat();
    Ok(pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(&password, &salt, ROUNDS))
}

fn parse(record: &str) -> Option<(Salt, Hash)> {
    let (salt, hash) = record.strip_prefix(SCHEME)?.strip_prefix(':')?.split_once(':')?;
    Some((Salt::from_hex(salt).ok()?, Hash::from_hex(hash).ok()?))
}

impl Secrets {
    fn create(pal: &Pal) -> Result<Self> {
        let (seed, pepper) = (pal.random(), pal.random());
        pal.seal(&[seed, pepper].concat(), Freshness::Any)?;
        Ok(Self { seed, pepper })
    }

    fn unseal(pal: &Pal) -> Result<Option<Self>> {
        let Some(state) = pal.unseal(Freshness::Any)? else { return Ok(None) };
        let (&[seed, pepper], []) = state.as_chunks() else { bail!("the state is not two keys") };
        Ok(Some(Self { seed, pepper }))
    }
}
