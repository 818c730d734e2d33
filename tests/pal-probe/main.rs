//! A PAL that does what a test tells it to.

#![no_std]
#![no_main]

use core::hint::{black_box, spin_loop};

use redoubt_pal::{Freshness, Pal, Result, Status, bail};

redoubt_pal::pal!(main, stack = 24 << 10, heap = 16 << 10);

/// A test changes a byte of this, which changes nothing but the PAL's identity.
static SPARE: &str = "spare bytes of the probe";

fn main(pal: &mut Pal) -> Result<Status> {
    match pal.arguments() {
        ["echo"] => {
            pal.yield_now();
            pal.write(pal.data())?;
        }
        ["seal"] => pal.seal(pal.data(), Freshness::Any)?,
        ["unseal"] => pal.write(&pal.unseal(Freshness::Any)?.unwrap_or_default())?,
        ["loop"] => loop {
            spin_loop();
        },
        ["overflow"] => writeln!(pal, "{}", recurse(0))?,
        ["panic", secret] => panic!("over {secret}"),
        _ => bail!("{SPARE}"),
    }
    Ok(Status::Success)
}

fn recurse(depth: u64) -> u64 {
    let frame = black_box([depth; 64]);
    if frame[0] == u64::MAX { 0 } else { black_box(recurse(depth + 1)) + frame[1] }
}
