//! A LUKS key slot: the volume key, spread over many stripes and encrypted under a passphrase.

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::SECTOR_SIZE;
use crate::cipher::{Cipher, KEY_SIZE, Key};

/// The only number that `cryptsetup` reads.
pub const STRIPES: usize = 4000;
pub const SIZE: usize = STRIPES * KEY_SIZE;
/// The fewest that `cryptsetup` writes. Stretching adds nothing to a passphrase of 256 random bits.
pub const ITERATIONS: u32 = 1000;

pub fn lock(volume_key: &Key, passphrase: &[u8], salt: &[u8]) -> Result<Vec<u8>> {
    let mut slot = vec![0; SIZE];
    let (noise, last) = slot.split_at_mut(SIZE - KEY_SIZE);
    getrandom::fill(noise).ok().context("this computer gives no random numbers")?;
    last.copy_from_slice(&mix(noise)[..]);
    xor(last, &volume_key[..]);

    let cipher = Cipher::new(&stretch(passphrase, salt));
    for (number, sector) in (0..).zip(slot.chunks_mut(SECTOR_SIZE)) {
        cipher.encrypt(number, sector);
    }
    Ok(slot)
}

pub fn unlock(slot: &[u8; SIZE], passphrase: &[u8], salt: &[u8]) -> Key {
    let mut slot = Zeroizing::new(slot.to_vec());
    let cipher = Cipher::new(&stretch(passphrase, salt));
    for (number, sector) in (0..).zip(slot.chunks_mut(SECTOR_SIZE)) {
        cipher.decrypt(number, sector);
    }

    let (noise, last) = slot.split_at(SIZE - KEY_SIZE);
    let mut volume_key = mix(noise);
    xor(&mut volume_key[..], last);
    volume_key
}

/// PBKDF2, which LUKS uses for a slot's key and for the volume key's digest.
pub fn stretch<const N: usize>(secret: &[u8], salt: &[u8]) -> Zeroizing<[u8; N]> {
    Zeroizing::new(pbkdf2::pbkdf2_hmac_array::<Sha256, N>(secret, salt, ITERATIONS))
}

/// LUKS's anti-forensic splitter: a value that depends on every bit of the stripes.
fn mix(stripes: &[u8]) -> Key {
    let mut mixed = Key::new([0; KEY_SIZE]);
    for stripe in stripes.chunks(KEY_SIZE) {
        xor(&mut mixed[..], stripe);
        for (index, half) in (0u32..).zip(mixed.chunks_mut(Sha256::output_size())) {
            let digest = Sha256::new().chain_update(index.to_be_bytes()).chain_update(&half);
            half.copy_from_slice(&digest.finalize());
        }
    }
    mixed
}

fn xor(bytes: &mut [u8], with: &[u8]) {
    bytes.iter_mut().zip(with).for_each(|(byte, other)| *byte ^= other);
}
