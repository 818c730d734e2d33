//! The VMM's view of guest RAM.
//!
//! For an ordinary VM this mapping is the RAM. For a realm it backs only the shared view: KVM keeps
//! the private pages elsewhere. So a descriptor that points at private memory reaches a page that
//! the guest is not using, and cannot fault the VMM.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use redoubt_layout::map::UNPROTECTED_BIT;
use vm_memory::{GuestAddress, GuestMemoryBackend, GuestMemoryMmap, GuestRegionMmap, MmapRegion};

/// Guest RAM. It is never unmapped, because KVM uses it until the process ends.
pub type Memory = &'static GuestMemoryMmap;

/// Maps `ram`, at its own addresses and at their unprotected aliases.
///
/// A realm may give a device either: Linux sets the bit in DMA addresses only since 6.15.
pub fn map(ram: &Range<u64>) -> Result<Memory> {
    let size = usize::try_from(ram.end - ram.start)?;
    let mapping = Arc::new(MmapRegion::new(size).context("cannot map the guest's memory")?);
    let views = [ram.start, ram.start | UNPROTECTED_BIT]
        .into_iter()
        .map(|base| GuestRegionMmap::with_arc(mapping.clone(), GuestAddress(base)))
        .collect::<Option<_>>()
        .context("the guest's memory ends beyond its address space")?;
    Ok(Box::leak(Box::new(GuestMemoryMmap::from_regions(views)?)))
}

/// Makes all of `ram` read as zeros, and gives its pages back to the host.
pub fn wipe(memory: Memory, ram: &Range<u64>) -> Result<()> {
    let mapping = memory.get_slice(GuestAddress(ram.start), (ram.end - ram.start).try_into()?)?;
    let start = mapping.ptr_guard_mut().as_ptr();
    // SAFETY: the range is one private, anonymous mapping, only accessed as volatile memory.
    let result = unsafe { libc::madvise(start.cast(), mapping.len(), libc::MADV_DONTNEED) };
    ensure!(result == 0, io::Error::last_os_error());
    Ok(())
}
