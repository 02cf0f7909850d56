//! Cache-aligned memory that is touched before it is used.
#![allow(unsafe_code, reason = "a Vec offers neither the alignment nor huge pages")]

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::slice;

use rustix::mm::{Advice, madvise};

/// The words in a cache line.
pub(super) const LINE_WORDS: usize = 8;
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// An array whose items start as their default, and are never dropped.
#[derive(Debug)]
pub(super) struct Buffer<T = u64> {
    start: NonNull<T>,
    len: usize,
}

// SAFETY: a buffer owns its items, as a `Box<[T]>` would.
unsafe impl<T: Send> Send for Buffer<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for Buffer<T> {}

/// Ends the process, as a `Vec` does, when a table that must grow by this many words cannot.
#[cold]
pub(crate) fn out_of_memory(words: usize) -> ! {
    alloc::handle_alloc_error(Layout::array::<u64>(words).unwrap_or(Layout::new::<u64>()))
}

fn layout<T>(len: usize) -> Option<Layout> {
    const { assert!(size_of::<T>() > 0 && align_of::<T>() <= LINE_WORDS * 8) };
    let bytes = len.max(1).checked_mul(size_of::<T>())?;
    let align = if bytes >= HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { LINE_WORDS * 8 };
    Layout::from_size_align(bytes, align).ok()
}

impl<T: Default> Buffer<T> {
    /// Ends the process if the memory cannot be had.
    pub(super) fn new(len: usize) -> Self {
        Self::try_new(len).unwrap_or_else(|| out_of_memory(len.saturating_mul(size_of::<T>()) / 8))
    }

    /// Gives `None` if the memory cannot be had.
    pub(super) fn try_new(len: usize) -> Option<Self> {
        let layout = layout::<T>(len)?;
        // SAFETY: the layout is never empty.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })?;
        if layout.align() == HUGE_PAGE_BYTES {
            // SAFETY: the range is this allocation, and the advice changes no content. A kernel
            // without huge pages refuses it, which costs only speed.
            let _ = unsafe { madvise(start.as_ptr().cast(), layout.size(), Advice::LinuxHugepage) };
        }
        // Hidden from the optimiser, which would otherwise ask for zeroed pages and not touch them.
        let start = std::hint::black_box(start).cast::<T>();
        for index in 0..len {
            // SAFETY: the allocation is aligned for a `T`, and holds `len` of them.
            unsafe { start.add(index).write(T::default()) };
        }
        Some(Self { start, len })
    }

    /// The start. It may be written through while the buffer is not borrowed as a slice.
    #[inline(always)]
    pub(super) fn start(&self) -> NonNull<T> {
        self.start
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: `try_new` allocated and wrote this many items, and they live as long as `self`.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        let layout = layout::<T>(self.len).expect("it was allocated with this");
        // SAFETY: `start` came from `alloc` with the same layout.
        unsafe { alloc::dealloc(self.start.as_ptr().cast(), layout) }
    }
}
