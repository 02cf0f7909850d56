//! Zeroed, cache-aligned memory that is touched before it is used.
#![allow(unsafe_code, reason = "a Vec offers neither the alignment nor huge pages")]

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::slice;

use rustix::mm::{Advice, madvise};

const CACHE_LINE_BYTES: usize = 64;
const HUGE_PAGE_BYTES: usize = 2 << 20;

#[derive(Debug)]
pub(super) struct Buffer {
    start: NonNull<u64>,
    words: usize,
}

// SAFETY: a buffer owns its words, as a `Box<[u64]>` would.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

fn layout(words: usize) -> Option<Layout> {
    let bytes = words.max(1).checked_mul(8)?;
    let align = if bytes >= HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { CACHE_LINE_BYTES };
    Layout::from_size_align(bytes, align).ok()
}

impl Buffer {
    /// Gives `None` if the memory cannot be had.
    pub(super) fn try_new(words: usize) -> Option<Self> {
        let layout = layout(words)?;
        // SAFETY: the layout is never empty.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })?;
        if layout.align() == HUGE_PAGE_BYTES {
            // SAFETY: the range is this allocation, and the advice changes no content. A kernel
            // without huge pages refuses it, which costs only speed.
            let _ = unsafe { madvise(start.as_ptr().cast(), layout.size(), Advice::LinuxHugepage) };
        }
        // Hidden from the optimiser, which would otherwise ask for zeroed pages and not touch them.
        let start = std::hint::black_box(start);
        // SAFETY: the range is this allocation.
        unsafe { start.write_bytes(0, layout.size()) };
        Some(Self { start: start.cast(), words })
    }

    /// The start. It may be written through while the buffer is not borrowed as a slice.
    #[inline(always)]
    pub(super) fn start(&self) -> NonNull<u64> {
        self.start
    }
}

impl Deref for Buffer {
    type Target = [u64];

    #[inline]
    fn deref(&self) -> &[u64] {
        // SAFETY: `try_new` allocated and zeroed this many words, and they live as long as `self`.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.words) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u64] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.words) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let layout = layout(self.words).expect("it was allocated with this");
        // SAFETY: `start` came from `alloc` with the same layout.
        unsafe { alloc::dealloc(self.start.as_ptr().cast(), layout) }
    }
}
