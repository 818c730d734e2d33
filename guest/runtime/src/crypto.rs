//! Calls into `redoubt-crypto`, which uses the SIMD registers. The program's are in its `Context`.

use redoubt_abi::movable::nonce;
use redoubt_program::{Block, Digest, Key};

unsafe extern "C" {
    fn redoubt_sha256(head: *const u8, _: usize, tail: *const u8, _: usize, digest: &mut Digest);
    fn redoubt_aes256_gcm_encrypt(
        key: &Key,
        nonce: &[u8; 12],
        associated: &u64,
        _: usize,
        text: *mut u8,
        _: usize,
        tag: &mut [u8; 16],
    );
    fn redoubt_aes256_gcm_decrypt(
        key: &Key,
        nonce: &[u8; 12],
        associated: &u64,
        _: usize,
        text: *mut u8,
        _: usize,
        tag: &[u8; 16],
    ) -> bool;
}

pub fn sha256(head: &[u8], tail: &[u8]) -> Digest {
    let mut digest = [0; _];
    // SAFETY: both are readable for their sizes.
    unsafe { redoubt_sha256(head.as_ptr(), head.len(), tail.as_ptr(), tail.len(), &mut digest) };
    digest
}

/// Encrypts the block with this `number` in place.
pub fn encrypt(key: &Key, number: u64, Block { address, text, tag }: &mut Block) {
    let (text, size) = (text.as_mut_ptr(), text.len());
    // SAFETY: the address and the text have these sizes, and are apart.
    unsafe { redoubt_aes256_gcm_encrypt(key, &nonce(number), address, 8, text, size, tag) }
}

/// Its inverse. False if the block is not what was encrypted with this number and its address.
#[must_use]
pub fn decrypt(key: &Key, number: u64, Block { address, text, tag }: &mut Block) -> bool {
    let (text, size) = (text.as_mut_ptr(), text.len());
    // SAFETY: the address and the text have these sizes, and are apart.
    unsafe { redoubt_aes256_gcm_decrypt(key, &nonce(number), address, 8, text, size, tag) }
}
