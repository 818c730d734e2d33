//! The owner's side of the encryption that the monitor undoes.

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};

use super::{Extent, Header, Keys, MAX_EXTENTS, Seed, Tag, nonce};
use crate::{GRANULE_SIZE, Ipa};

/// Encrypts `regions` in place, and fills in `tags` and the header's extents and seed check. The
/// header then lacks only the address of the tags, the RIM and the signature.
///
/// # Panics
///
/// If there are more than [`MAX_EXTENTS`] regions, one is not whole pages, or tags are lacking.
pub fn seal(seed: &Seed, header: &mut Header, regions: &mut [(Ipa, &mut [u8])], tags: &mut [Tag]) {
    assert!(regions.len() <= MAX_EXTENTS, "a header has no room for so many extents");
    let keys = Keys::derive(seed, header);
    let cipher = Aes256Gcm::new((&*keys.pages).into());
    header.seed_check = keys.seed_check;

    let mut index = 0;
    for ((address, bytes), extent) in regions.iter_mut().zip(&mut header.extents) {
        let (pages, rest) = bytes.as_chunks_mut::<GRANULE_SIZE>();
        assert!(rest.is_empty(), "a region is whole pages");
        *extent = Extent { address: address.0.into(), pages: (pages.len() as u64).into() };
        for page in pages {
            let nonce = nonce(index as u64).into();
            let tag = cipher.encrypt_inout_detached(&nonce, &[], page.as_mut_slice().into());
            tags[index] = tag.expect("GCM takes far more than a page").into();
            index += 1;
        }
    }
}
