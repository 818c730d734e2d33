//! RustCrypto's primitives, compiled to use the CPU's cryptographic instructions.
//!
//! The rest of the monitor is built for a target without SIMD, so that no compiled code can touch
//! registers that hold the host's values or a realm's. This crate is built apart, for a target with
//! SIMD, into a library that the RMM links. Its functions take only pointers and integers, which
//! both targets pass alike. Their one caller is `arm/realm/crypto.rs` in `redoubt-hal`.

#![no_std]

use core::panic::PanicInfo;
use core::slice;

use sha2::{Digest, Sha256, Sha512};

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

/// The RMM reports the exception.
#[panic_handler]
fn panic(_: &PanicInfo) -> ! {
    // SAFETY: the instruction only traps.
    unsafe { core::arch::asm!("udf #0", options(noreturn)) }
}
