//! The allocator. The monitor wipes the heap with the rest of the PAL.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::RefCell;
use core::ptr::{self, NonNull};

use linked_list_allocator::Heap;

struct Allocator(RefCell<Heap>);

// SAFETY: a PAL has one CPU and takes no interrupts.
unsafe impl Sync for Allocator {}

#[global_allocator]
static ALLOCATOR: Allocator = Allocator(RefCell::new(Heap::empty()));

/// # Safety
///
/// Nothing else may ever use `memory`, and this must be the only call.
pub unsafe fn init(memory: *mut [u8]) {
    // SAFETY: the caller promises just what it asks for.
    unsafe { ALLOCATOR.0.borrow_mut().init(memory.cast(), memory.len()) }
}

// SAFETY: the heap hands out each part of its memory once, as the layout asks.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.borrow_mut().allocate_first_fit(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller got the block from `alloc`, with this layout.
        unsafe { self.0.borrow_mut().deallocate(NonNull::new_unchecked(block), layout) }
    }
}
