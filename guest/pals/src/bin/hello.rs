//! Greets whoever its arguments name, and throws a die that the host cannot load.

#![no_std]
#![no_main]

use redoubt_pal::{Pal, Result, Status, ensure};

redoubt_pal::pal!(main);

fn main(pal: &mut Pal) -> Result<Status> {
    ensure!(!pal.arguments().is_empty(), "give a name after --");
    let throw = u64::from_le_bytes(pal.random()) % 6 + 1;
    writeln!(pal, "Hello, {}. You have thrown a {throw}.", pal.arguments().join(" "))?;
    Ok(Status::Success)
}
