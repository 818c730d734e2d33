//! The heap, and the granules that tests hand to the monitor. The two never overlap.

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::ptr::{self, NonNull};

use redoubt_abi::rmi::Client;
use redoubt_abi::{GRANULE_SIZE, Pa};
use spin::mutex::SpinMutex;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::arch::Smc;

/// The size of a granule, and of what a level 3 entry maps.
pub const PAGE: u64 = GRANULE_SIZE as u64;
/// What a level 2 entry maps.
pub const BLOCK: u64 = 512 * PAGE;
/// What a level 1 entry maps.
pub const GIB: u64 = 512 * BLOCK;

const HEAP: Range<usize> = 0x6100_0000..0x6200_0000;
/// Where [`pages`] takes from.
pub const POOL: Range<u64> = 0x6200_0000..0x7000_0000;

/// A granule's content.
pub type Page = [u64; 512];

struct Heap(SpinMutex<buddy_system_allocator::Heap<25>>);

#[global_allocator]
static ALLOCATOR: Heap = Heap(SpinMutex::new(buddy_system_allocator::Heap::new()));

// SAFETY: the buddy allocator keeps the contract, and the lock serializes it.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.lock().alloc(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller got this block from `alloc`, with this layout.
        unsafe { self.0.lock().dealloc(NonNull::new_unchecked(block), layout) }
    }
}

static UNUSED: SpinMutex<u64> = SpinMutex::new(POOL.start);

/// Sets up the heap. Call it once.
pub fn init() {
    // SAFETY: the contract gives this RAM to the normal world, and the image ends below it.
    unsafe { ALLOCATOR.0.lock().add_to_heap(HEAP.start, HEAP.end) };
}

/// `count` unused granules, aligned to their size.
pub fn pages(count: u64) -> Pa {
    let mut unused = UNUSED.lock();
    let start = unused.next_multiple_of(count.next_power_of_two() * PAGE);
    *unused = start + count * PAGE;
    assert!(*unused <= POOL.end, "out of granules");
    Pa(start)
}

/// Runs `work`, which must leave none of the granules that it took delegated or in use. Later calls
/// of [`pages`] give those again, as they are.
pub fn borrowing<R>(work: impl FnOnce() -> R) -> R {
    let start = *UNUSED.lock();
    let result = work();
    *UNUSED.lock() = start;
    result
}

/// An unused granule that holds `content`.
pub fn page_with<T: IntoBytes + Immutable>(content: &T) -> Pa {
    let page = pages(1);
    write(page.0, content);
    page
}

/// Like [`pages`], but delegated.
pub fn delegated(count: u64) -> Pa {
    let start = pages(count);
    granules(start, count).for_each(|granule| Smc.granule_delegate(granule).ok().unwrap());
    start
}

/// The `count` granules from `start`.
pub fn granules(start: Pa, count: u64) -> impl Iterator<Item = Pa> {
    (0..count).map(move |index| start + index * PAGE)
}

/// Reads memory that no Rust value owns. A fault fails the test.
pub fn read<T: FromBytes>(address: u64) -> T {
    assert_ne!(address, 0);
    // SAFETY: any bytes are a `T`, and a bad address ends in the vectors.
    unsafe { ptr::read(address as *const T) }
}

/// Writes memory that no Rust value owns. A fault fails the test.
pub fn write<T: IntoBytes + Immutable>(address: u64, value: &T) {
    assert_ne!(address, 0);
    // SAFETY: no reference points there, and a bad address ends in the vectors.
    unsafe { ptr::copy_nonoverlapping(value, address as *mut T, 1) }
}

/// Reads a word, even at address 0, where realms have memory.
pub fn read64(address: u64) -> u64 {
    // SAFETY: as in `read`.
    unsafe { ptr::read_volatile(address as *const u64) }
}

/// Writes a word, even at address 0.
pub fn write64(address: u64, value: u64) {
    // SAFETY: as in `write`.
    unsafe { ptr::write_volatile(address as *mut u64, value) }
}

/// Reads a device's register, or a flag that another CPU writes.
pub fn read32(address: u64) -> u32 {
    // SAFETY: as in `read`.
    unsafe { ptr::read_volatile(address as *const u32) }
}

/// Writes a device's register, or a flag that another CPU reads.
pub fn write32(address: u64, value: u32) {
    // SAFETY: as in `write`.
    unsafe { ptr::write_volatile(address as *mut u32, value) }
}
