//! The format of sealed data: a [`Header`], the ciphertext, and its tag. Stored data depends on
//! every constant here.

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit, Nonce};
use anyhow::{Context, Result, anyhow, bail, ensure};
use hkdf::Hkdf;
use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, Immutable, IntoBytes};
use zeroize::Zeroizing;

/// The most that can be sealed. All of it is in memory, so that none is let out unchecked.
pub const MAX_SIZE: usize = 64 << 20;
/// What sealing adds.
pub const OVERHEAD: usize = size_of::<Header>() + TAG_SIZE;

const MAGIC: [u8; 6] = *b"RDSEAL";
const VERSION: u8 = 1;
const TAG_SIZE: usize = 16;

/// A key from the monitor.
pub type Key = Zeroizing<[u8; 32]>;

/// Which guests get the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// All that the owner has approved.
    Owner = 0,
    /// Those with this guest's RIM and owner.
    ThisGuest = 1,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 6],
    version: u8,
    kind: u8,
    salt: [u8; 32],
    /// Tells a wrong key from damaged data, and lets the data open under no second key.
    key_check: [u8; 16],
}

/// What the monitor is given for the user's label. Other uses of its keys get other prefixes.
pub fn monitor_label(label: &[u8]) -> [u8; 32] {
    Sha256::new_with_prefix(b"redoubt-guest seal\0").chain_update(label).finalize().into()
}

/// Seals `data`. The `salt` must be random.
pub fn seal(key: &Key, kind: Kind, salt: [u8; 32], mut data: Vec<u8>) -> Result<Vec<u8>> {
    let (cipher, key_check) = derive(key, &salt);
    let header = Header { magic: MAGIC, version: VERSION, kind: kind as u8, salt, key_check };
    let tag = cipher
        .encrypt_inout_detached(&Nonce::default(), header.as_bytes(), (&mut data[..]).into())
        .map_err(|_| anyhow!("the data is too long to encrypt"))?;
    data.reserve_exact(OVERHEAD);
    data.splice(..0, header.as_bytes().iter().copied());
    data.extend(tag);
    Ok(data)
}

/// Opens what [`seal`] made, with the key that `key_for` gives for its kind.
pub fn unseal(mut data: Vec<u8>, key_for: impl FnOnce(Kind) -> Result<Key>) -> Result<Vec<u8>> {
    const CUT_SHORT: &str = "the sealed data is damaged: it is cut short";
    ensure!(data.starts_with(&MAGIC), "this is not sealed data");
    let (header, _) = Header::read_from_prefix(&data).ok().context(CUT_SHORT)?;
    ensure!(
        header.version == VERSION,
        "the sealed data is in format {}, and this program reads format {VERSION}",
        header.version
    );
    let (kind, other_guest) = match header.kind {
        0 => (Kind::Owner, ""),
        1 => (Kind::ThisGuest, ", by another guest"),
        _ => bail!("the sealed data is damaged: it names no kind of key"),
    };
    let (cipher, key_check) = derive(&key_for(kind)?, &header.salt);
    ensure!(
        key_check == header.key_check,
        "the key does not fit: the data was sealed on another machine, for another owner\
        {other_guest} or with another label, or its header is damaged"
    );
    let (body, tag) =
        data[size_of::<Header>()..].split_last_chunk_mut::<TAG_SIZE>().context(CUT_SHORT)?;
    cipher
        .decrypt_inout_detached(&Nonce::default(), header.as_bytes(), body.into(), &(*tag).into())
        .map_err(|_| anyhow!("the sealed data is damaged"))?;
    data.truncate(data.len() - TAG_SIZE);
    data.drain(..size_of::<Header>());
    Ok(data)
}

/// Each salt gives a cipher of its own, so the nonce can be zero.
fn derive(key: &Key, salt: &[u8; 32]) -> (Aes256Gcm, [u8; 16]) {
    let keys = Hkdf::<Sha256>::new(Some(salt), &key[..]);
    let (mut cipher_key, mut key_check) = (Zeroizing::new([0; 32]), [0; 16]);
    for (purpose, output) in [("cipher", &mut cipher_key[..]), ("check", &mut key_check)] {
        keys.expand(purpose.as_bytes(), output).expect("HKDF gives up to 255 blocks");
    }
    (Aes256Gcm::new((&*cipher_key).into()), key_check)
}

#[cfg(test)]
mod tests {
    use redoubt_protocol::hex;

    use super::*;

    /// Computed with Python's `cryptography`, from the description in `docs/sealing.md`.
    const SEALED: &str = "52445345414c 01 01
        0202020202020202020202020202020202020202020202020202020202020202
        f0a4f616677460aa1dc9855cbe4cfe5e f1ab37e9077e 130abbc721f470c0af65be38a23b01f8";
    const LABEL: &str = "6a7a50d228bced4c1f5dcd8214b5466cb168eecbd64969f0d55cccc81a108aa5";

    fn open(sealed: &[u8], key: u8) -> Result<Vec<u8>> {
        unseal(sealed.to_vec(), |_| Ok([key; 32].into()))
    }

    #[test]
    fn format_1_never_changes() {
        let sealed = seal(&[1; 32].into(), Kind::ThisGuest, [2; 32], b"secret".to_vec()).unwrap();
        assert_eq!(sealed, hex::decode(SEALED).unwrap());
        assert_eq!(open(&sealed, 1).unwrap(), b"secret");
        assert_eq!(Ok(monitor_label(b"disk")), hex::decode_array(LABEL));
    }

    #[test]
    fn empty_data_can_be_sealed() {
        let sealed = seal(&[1; 32].into(), Kind::Owner, [2; 32], Vec::new()).unwrap();
        assert_eq!((sealed.len(), open(&sealed, 1).unwrap()), (OVERHEAD, Vec::new()));
    }

    #[test]
    fn no_changed_cut_or_lengthened_data_opens() {
        let sealed = hex::decode(SEALED).unwrap();
        for index in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[index] ^= 1;
            assert!(open(&changed, 1).is_err() && open(&sealed[..index], 1).is_err(), "{index}");
        }
        assert!(open(&[&sealed[..], b"\n"].concat(), 1).is_err());
    }

    #[test]
    fn a_wrong_key_is_told_from_damage_and_from_a_later_format() {
        let mut sealed = hex::decode(SEALED).unwrap();
        let refusal = |sealed: &[u8], key| open(sealed, key).unwrap_err().to_string();
        assert!(refusal(&sealed, 9).contains("another machine"));
        assert_eq!(refusal(&sealed[..sealed.len() - 1], 1), "the sealed data is damaged");
        sealed[MAGIC.len()] = 2;
        assert!(refusal(&sealed, 1).contains("format 2"));
    }
}
