//! An allocator that refuses large requests.
//!
//! A table's capacity is a hint that a replica tries to reserve, and does without if it cannot. Any
//! other allocation that is refused aborts, which shows that its size was taken on trust.
#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};

/// Far more than any input here has a right to.
const MAX_BYTES: usize = 8 << 20;

struct Limited;

#[global_allocator]
static ALLOCATOR: Limited = Limited;

// SAFETY: every block comes from `System` and goes back to it, and any request may be refused.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MAX_BYTES {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller makes the promises that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` had the block from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}
