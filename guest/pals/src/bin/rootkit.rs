//! Hashes the code of the running host kernel, and compares that with a known hash.
//!
//! The host says where its code is. So the output has the range, for the verifier to judge.

#![no_std]
#![no_main]

use redoubt_pal::{Context, Pal, Result, Status, bail, ensure};
use sha2::{Digest, Sha256};

redoubt_pal::pal!(main, stack = 24 << 10, heap = 8 << 10);

fn main(pal: &mut Pal) -> Result<Status> {
    let known: Option<[u8; 32]> = match pal.arguments() {
        [] => None,
        [text] => Some(hex::FromHex::from_hex(text).ok().context("a hash has 64 hex digits")?),
        _ => bail!("usage: rootkit -- [SHA256]"),
    };
    let code = pal.host_memory();
    ensure!(!code.is_empty(), "the host shows none of its memory");

    let mut hash = Sha256::new();
    pal.read_host_memory(|page| hash.update(page))?;
    let found: [u8; 32] = hash.finalize().into();

    let (verdict, status) = match known {
        None => ("none, as no hash was given", Status::Success),
        Some(known) if known == found => ("clean", Status::Success),
        Some(_) => ("changed", Status::Negative),
    };
    writeln!(pal, "address: {:#x}\nbytes: {}", code.start, code.end - code.start)?;
    writeln!(pal, "sha256: {}\nverdict: {verdict}", hex::encode(found))?;
    Ok(status)
}
