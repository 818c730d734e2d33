//! A read-only mapping that survives pages which cannot be read.
//!
//! Reading a realm's page raises a granule protection fault, which arrives as `SIGBUS`. The handler
//! counts the page and maps zeros in its place, so the read then succeeds.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result};
use nix::libc::{self, siginfo_t};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use redoubt_protocol::sync::lock;

/// The host kernel's page size, which is also the size of a granule.
pub const PAGE_SIZE: usize = 4096;

/// The handler's view of the one mapping that exists at a time.
static START: AtomicUsize = AtomicUsize::new(0);
static END: AtomicUsize = AtomicUsize::new(0);
static REFUSED: AtomicUsize = AtomicUsize::new(0);
static EXCLUSIVE: Mutex<()> = Mutex::new(());

/// An integer: any bytes are a valid value.
pub trait Integer: Copy {}
impl Integer for u8 {}
impl Integer for u64 {}

pub struct Mapping {
    base: NonNull<c_void>,
    length: usize,
    _exclusive: MutexGuard<'static, ()>,
}

impl Mapping {
    /// Maps a range of whole pages of `file`.
    pub fn new(file: &File, range: &Range<usize>) -> Result<Self> {
        let exclusive = lock(&EXCLUSIVE);
        let action =
            SigAction::new(SigHandler::SigAction(on_bus_error), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler uses only atomics and plain system calls.
        unsafe { sigaction(Signal::SIGBUS, &action) }?;
        let length = NonZeroUsize::new(range.len()).context("the range is empty")?;
        let offset = range.start.try_into()?;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let base = unsafe {
            mmap(None, length, ProtFlags::PROT_READ, MapFlags::MAP_SHARED, file, offset)
        }?;
        START.store(base.addr().get(), SeqCst);
        END.store(base.addr().get() + length.get(), SeqCst);
        REFUSED.store(0, SeqCst);
        Ok(Self { base, length: length.get(), _exclusive: exclusive })
    }

    pub fn len(&self) -> usize {
        self.length
    }

    /// How many pages could not be read so far.
    pub fn refused_pages(&self) -> usize {
        REFUSED.load(SeqCst)
    }

    /// Reads the aligned integer at `offset`, or zero if its page is refused.
    pub fn read<T: Integer>(&self, offset: usize) -> T {
        assert!(offset < self.length && offset.is_multiple_of(size_of::<T>()));
        // SAFETY: the address is aligned and in the mapping, which ends on a page boundary. The
        // read is volatile because others write this memory.
        unsafe { self.base.byte_add(offset).cast().read_volatile() }
    }

    /// Replaces whole pages with zeros. Each refused page splits the mapping, and Linux limits the
    /// number of pieces, so this joins them up again.
    pub fn forget(&self, part: Range<usize>) -> nix::Result<()> {
        assert!(part.end <= self.length);
        // SAFETY: the pages are in this mapping.
        unsafe { map_zeros(self.base.addr().get() + part.start, part.len()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        END.store(0, SeqCst);
        // SAFETY: these are this mapping's pages, and no reference into them was ever made.
        let _ = unsafe { munmap(self.base, self.length) };
    }
}

/// # Safety
///
/// The pages must be in the current [`Mapping`].
unsafe fn map_zeros(address: usize, length: usize) -> nix::Result<()> {
    let Some(length) = NonZeroUsize::new(length) else { return Ok(()) };
    let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED;
    // SAFETY: a mapping is only read by volatile reads, so its content may change at any time.
    unsafe { mmap_anonymous(NonZeroUsize::new(address), length, ProtFlags::PROT_READ, flags) }
        .map(drop)
}

extern "C" fn on_bus_error(_: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, which for `SIGBUS` holds an address.
    let page = unsafe { (*info).si_addr() }.addr() / PAGE_SIZE * PAGE_SIZE;
    let ours = (START.load(SeqCst)..END.load(SeqCst)).contains(&page);
    // SAFETY: the page is in the current mapping.
    if ours && unsafe { map_zeros(page, PAGE_SIZE) }.is_ok() {
        REFUSED.fetch_add(1, SeqCst);
    } else {
        // SAFETY: restoring the default action is always sound. The fault then recurs, and kills.
        unsafe { libc::signal(libc::SIGBUS, libc::SIG_DFL) };
    }
}
