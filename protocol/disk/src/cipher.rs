//! AES-256 in XTS mode, with a sector's number as its tweak.

use aes::{Aes256, cipher::KeyInit};
use xts_mode::{Xts128, get_tweak_default};
use zeroize::Zeroizing;

/// What LUKS2 and dm-crypt call it.
pub const NAME: &str = "aes-xts-plain64";
/// One AES key for the data, and one for the tweak.
pub const KEY_SIZE: usize = 64;

pub type Key = Zeroizing<[u8; KEY_SIZE]>;

pub struct Cipher(Xts128<Aes256>);

impl Cipher {
    pub fn new(key: &[u8; KEY_SIZE]) -> Self {
        let halves = key.as_chunks::<32>().0;
        Self(Xts128::new(Aes256::new((&halves[0]).into()), Aes256::new((&halves[1]).into())))
    }

    /// `sector` counts 512 bytes, however large the unit of encryption, `data`, is.
    pub fn encrypt(&self, sector: u64, data: &mut [u8]) {
        self.0.encrypt_sector(data, get_tweak_default(sector.into()));
    }

    pub fn decrypt(&self, sector: u64, data: &mut [u8]) {
        self.0.decrypt_sector(data, get_tweak_default(sector.into()));
    }
}
