//! What the owner of an encrypted program, its runtime and the VMM agree on.
//!
//! `docs/program-protocol.md` describes it all. Numbers are little-endian.

#![no_std]
#![forbid(unsafe_code)]

pub mod cargo;
pub mod mailbox;
pub mod package;
pub mod results;
pub mod tree;

use redoubt_abi::GRANULE_SIZE;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The size of a program's pages.
pub const PAGE: u64 = GRANULE_SIZE as u64;

/// An AES-256-GCM key.
pub type Key = [u8; 32];

/// A SHA-256 digest.
pub type Digest = [u8; 32];

/// SHA-256 of one run of bytes followed by another. Each side has its own implementation.
pub type Sha256 = fn(&[u8], &[u8]) -> Digest;

/// A page of a package or of results, under AES-256-GCM.
///
/// Its nonce is its number in the file, and its associated data is its address. So it opens in no
/// other place in the file, and at no other address.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Block {
    /// Where the page belongs.
    pub address: u64,
    /// The ciphertext.
    pub text: [u8; GRANULE_SIZE],
    /// The tag.
    pub tag: [u8; 16],
}
