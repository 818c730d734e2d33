//! How an image's key derives from its seed, with HKDF-SHA-256. Images depend on every byte here.

use hkdf::Hkdf;
use sha2::Sha256;
use zeroize::Zeroizing;

use super::{Header, Seed};

/// What a seed gives under one header's owner and salt.
///
/// Anyone can copy an image's ciphertext and lockbox, and sign them as their own. The monitor then
/// derives other keys, since the owner is another.
pub struct Keys {
    /// The AES-256-GCM key of the pages.
    pub pages: Zeroizing<[u8; 32]>,
    /// The header's [`seed_check`](Header::seed_check), which is public.
    pub seed_check: [u8; 32],
}

impl Keys {
    /// Uses only the `owner` and the `salt` of `header`.
    pub fn derive(seed: &Seed, header: &Header) -> Self {
        let hkdf = Hkdf::<Sha256>::new(Some(&header.salt), seed);
        let expand = |label: &[u8]| {
            let mut key = Zeroizing::new([0; 32]);
            hkdf.expand_multi_info(&[b"redoubt esm 1 ", label, &[0], &header.owner], &mut *key)
                .expect("HKDF gives up to 8160 bytes");
            key
        };
        Self { pages: expand(b"pages"), seed_check: *expand(b"seed check") }
    }
}
