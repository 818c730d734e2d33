//! RustCrypto's primitives, compiled to use the CPU's cryptographic instructions.
//!
//! The rest of the monitor is built for a target without SIMD, so that no compiled code can touch
//! registers that hold the host's values or a realm's. This crate is built apart, for a target with
//! SIMD, into a library that the RMM links. Its functions take only pointers and integers, which
//! both targets pass alike. Their one caller is `arm/realm/crypto.rs` in `redoubt-hal`.

#![no_std]

use core::panic::PanicInfo;
use core::slice;

use aes::Aes256;
use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use sha2::{Digest, Sha256, Sha512};
use xts_mode::{Xts128, get_tweak_default};

/// Defines a function that hashes one run of bytes followed by another.
macro_rules! export_hash {
    ($name:ident: $Hash:ty, $size:literal) => {
        /// # Safety
        ///
        /// `head` and `tail` must be readable for their sizes, and the SIMD registers free for use.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            head: *const u8,
            head_size: usize,
            tail: *const u8,
            tail_size: usize,
            digest: &mut [u8; $size],
        ) {
            let mut hash = <$Hash>::new();
            for (start, size) in [(head, head_size), (tail, tail_size)] {
                // SAFETY: the caller's promise.
                hash.update(unsafe { slice::from_raw_parts(start, size) });
            }
            hash.finalize_into(digest.into());
        }
    };
}

export_hash!(redoubt_sha256: Sha256, 32);
export_hash!(redoubt_sha512: Sha512, 64);

/// Encrypts `text` in place.
///
/// # Safety
///
/// As for decrypting.
#[unsafe(no_mangle)]
unsafe extern "C" fn redoubt_aes256_gcm_encrypt(
    key: &[u8; 32],
    nonce: &[u8; 12],
    associated: *const u8,
    associated_size: usize,
    text: *mut u8,
    text_size: usize,
    tag: &mut [u8; 16],
) {
    // SAFETY: the caller's promise.
    let (associated, text) = unsafe {
        (
            slice::from_raw_parts(associated, associated_size),
            slice::from_raw_parts_mut(text, text_size),
        )
    };
    let made =
        Aes256Gcm::new(key.into()).encrypt_inout_detached(nonce.into(), associated, text.into());
    *tag = made.expect("only gigabytes are too long").into();
}

/// Decrypts `text` in place if `tag` is right, and says whether it is.
///
/// # Safety
///
/// `associated` must be readable and `text` writable for their sizes, and the two apart. The SIMD
/// registers must be free for use.
#[unsafe(no_mangle)]
unsafe extern "C" fn redoubt_aes256_gcm_decrypt(
    key: &[u8; 32],
    nonce: &[u8; 12],
    associated: *const u8,
    associated_size: usize,
    text: *mut u8,
    text_size: usize,
    tag: &[u8; 16],
) -> bool {
    // SAFETY: the caller's promise.
    let associated = unsafe { slice::from_raw_parts(associated, associated_size) };
    // SAFETY: the caller's promise.
    let text = unsafe { slice::from_raw_parts_mut(text, text_size) };
    let cipher = Aes256Gcm::new(key.into());
    cipher.decrypt_inout_detached(nonce.into(), associated, text.into(), tag.into()).is_ok()
}

/// Defines a function that applies AES-256-XTS to a sector in place, with its `number` as the tweak.
macro_rules! export_xts {
    ($name:ident: $method:ident) => {
        /// # Safety
        ///
        /// `sector` must be writable for its size, and the SIMD registers free for use.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(key: &[[u8; 32]; 2], number: u64, sector: *mut u8, size: usize) {
            // SAFETY: the caller's promise.
            let sector = unsafe { slice::from_raw_parts_mut(sector, size) };
            let cipher = Xts128::new(Aes256::new((&key[0]).into()), Aes256::new((&key[1]).into()));
            cipher.$method(sector, get_tweak_default(number.into()));
        }
    };
}

export_xts!(redoubt_aes256_xts_encrypt: encrypt_sector);
export_xts!(redoubt_aes256_xts_decrypt: decrypt_sector);

/// The RMM reports the exception.
#[panic_handler]
fn panic(_: &PanicInfo) -> ! {
    // SAFETY: the instruction only traps.
    unsafe { core::arch::asm!("udf #0", options(noreturn)) }
}
