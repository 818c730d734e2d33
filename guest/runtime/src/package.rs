//! Opening the package. No instruction of the program runs before all of it is found authentic.

use redoubt_program::cargo::{self, Cargo};
use redoubt_program::mailbox::Refusal;
use redoubt_program::package::Header;
use redoubt_program::{Block, PAGE};
use zerocopy::{FromZeros, IntoBytes};

use crate::crypto::{self, sha256};
use crate::host::Input;
use crate::memory::{Fault, Frames, Space};
use crate::monitor;

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Denied => Self::Malformed,
            Fault::Exhausted => Self::TooLarge,
        }
    }
}

pub fn open(mut frames: Frames) -> Result<(Header, Cargo<'static>, Space), Refusal> {
    let (mut input, mut header) = (Input::default(), Header::new_zeroed());
    input.read(header.as_mut_bytes());
    let session_key = monitor::session_key(header.peer)?;
    if Header::key_check(sha256, &session_key) != header.key_check {
        return Err(Refusal::OtherKey);
    }

    let (key, mut number) = (header.block_key(sha256, &session_key), 0);
    let mut next = |block: &mut Block| {
        input.read(block.as_mut_bytes());
        number += 1;
        crypto::decrypt(&key, number - 1, block).then_some(()).ok_or(Refusal::Changed)
    };

    // The key depends on the header, so the counts are the owner's only once a block has opened.
    let mut block = Block::new_zeroed();
    next(&mut block)?;
    let bytes = frames.set_aside(header.cargo_blocks).ok_or(Refusal::TooLarge)?;
    for (index, page) in (0..).zip(bytes.chunks_exact_mut(PAGE as usize)) {
        if index > 0 {
            next(&mut block)?;
        }
        if block.address != cargo::ADDRESS + index * PAGE {
            return Err(Refusal::Malformed);
        }
        page.copy_from_slice(&block.text);
    }
    let cargo = Cargo::parse(bytes).ok_or(Refusal::Malformed)?;

    let mut space = Space::new(frames).ok_or(Refusal::TooLarge)?;
    for region in cargo.regions {
        space.map(region.start..region.end, Some(region.protection))?;
    }
    for _ in 0..header.program_blocks {
        next(&mut block)?;
        space.fill(block.address, &block.text)?;
    }
    space.synchronize();
    Ok((header, cargo, space))
}
