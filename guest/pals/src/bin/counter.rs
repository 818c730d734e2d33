//! Counts its launches. The host can start it anew, under a new name, but cannot set it back.

#![no_std]
#![no_main]

use redoubt_pal::{Context, Freshness, Pal, Result, Status};

redoubt_pal::pal!(main, stack = 24 << 10, heap = 8 << 10);

fn main(pal: &mut Pal) -> Result<Status> {
    let (name, count): ([u8; 8], u64) = match pal.unseal(Freshness::Latest)? {
        Some(state) => {
            let (name, count) = state.split_first_chunk().context("the state is too short")?;
            (*name, u64::from_le_bytes(count.try_into()?) + 1)
        }
        None => (pal.random(), 1),
    };
    pal.seal(&[name, count.to_le_bytes()].concat(), Freshness::Latest)?;
    writeln!(pal, "counter {} is at {count}", hex::encode(name))?;
    Ok(Status::Success)
}
