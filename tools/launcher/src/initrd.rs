//! Putting the user's files into a guest's initrd, and the memory that they need there.

use anyhow::{Result, ensure};

use crate::{GuestOptions, Size, additions, rootfs, tree::Packed};

pub(crate) const LARGEST_INITRD: Size = Size::from_mib(2048);
/// What the guest's kernel and agent take beside the kernel's image and its page descriptors.
const GUEST_OVERHEAD: Size = Size::from_mib(16);
/// Memory that is chosen to fit the files is a multiple of this, and leaves some room beside them.
const MEMORY_STEP: Size = Size::from_mib(64);
const ROOM_TO_WRITE: Size = Size::from_mib(32);

/// Appends the root file system and the additions. `memory` grows if `options` let it.
pub(crate) fn add_files(
    options: &GuestOptions,
    kernel: &[u8],
    initrd: &mut Vec<u8>,
    memory: &mut u64,
) -> Result<()> {
    let Packed { archive, footprint } = match &options.root {
        Some(root) => {
            ensure!(options.initrd.is_none(), "with its own initrd, a guest takes no other root");
            rootfs::pack(root, &options.additions, LARGEST_INITRD)?
        }
        None if options.additions.is_empty() => return Ok(()),
        None => additions::pack(&options.additions, initrd, LARGEST_INITRD)?,
    };
    let mut enough = 0;
    while room(kernel, initrd, enough).bytes() < footprint + ROOM_TO_WRITE.bytes() {
        enough += MEMORY_STEP.bytes();
    }
    if options.memory_grows {
        *memory = enough.max(*memory);
    }
    let (footprint, room) = (Size::from_bytes(footprint), room(kernel, initrd, *memory));
    ensure!(
        footprint <= room,
        "the files take {footprint}, and with this much memory they may take {room} at most: \
        use --memory {}M",
        enough >> 20
    );
    // Linux takes archives one after another, each on a four-byte boundary.
    initrd.resize(initrd.len().next_multiple_of(4), 0);
    initrd.extend(archive);
    Ok(())
}

/// The root file system may fill half of what is free while the initrd is still in memory. So
/// each added byte needs three.
pub(crate) fn room(kernel: &[u8], initrd: &[u8], memory: u64) -> Size {
    let free = memory.saturating_sub(kernel.len() as u64 + memory / 32 + GUEST_OVERHEAD.bytes());
    Size::from_bytes((free / 3).saturating_sub(initrd.len() as u64))
}
