//! A flat array of equal cells, which can hand out frozen copies of itself.
#![allow(unsafe_code, reason = "slices would take four checks for each access, where one will do")]

use std::slice;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice, from_bytes};
use deltabus_support::prefetch;

use super::buffer::Buffer;
use super::dirty::DirtyLines;
use super::mirror::{self, Mirror};

/// The most changes that are prefetched at once. Their lines fit the first-level cache together.
pub const PREFETCH_BATCH: usize = 64;

/// The buffer goes on for this many words after the last cell, so that an access of up to a cache
/// line that starts in the column needs no check of its end.
const SLACK_WORDS: usize = 8;

/// A column as it was at one moment.
pub(crate) type Frozen = Arc<mirror::Version>;

/// A cell, with the stride of its column. Where that is a constant, finding the cell takes no
/// multiplication. A wrong stride gives the wrong cell, and nothing worse.
#[derive(Clone, Copy, Debug)]
pub(crate) struct At {
    pub(crate) cell: u32,
    pub(crate) stride: u32,
}

impl At {
    /// A cell of a column whose cells are exactly a `T`.
    #[inline(always)]
    fn whole<T>(cell: u32) -> Self {
        Self { cell, stride: (size_of::<T>() / 8) as u32 }
    }

    #[inline(always)]
    fn word(self) -> usize {
        self.cell as usize * self.stride as usize
    }
}

/// Read access to a column, live or frozen.
pub(crate) trait Cells {
    fn at(&self, cell: u32) -> At;

    /// The first `words` of a cell.
    fn words(&self, at: At, words: usize) -> &[u64];

    /// The start of a cell, as a struct.
    #[inline(always)]
    fn get<T: Pod>(&self, at: At) -> &T {
        from_bytes(cast_slice(self.words(at, size_of::<T>() / 8)))
    }

    /// A cell that is exactly a `T`.
    #[inline(always)]
    fn whole<T: Pod>(&self, cell: u32) -> &T {
        self.get(At::whole::<T>(cell))
    }
}

#[derive(Debug)]
pub(crate) struct Column {
    buffer: Buffer,
    /// The words of all cells.
    len: usize,
    /// The words that can be written without a note of it: all, or none if there is a mirror. So
    /// one comparison checks both the bounds and whether the column has views.
    unmirrored: usize,
    stride: u32,
    /// None until the first freeze. The set is of lines in which a cell that was written starts.
    views: Option<Box<(DirtyLines, Mirror)>>,
}

impl Column {
    /// `cells` of `stride` words each, all zero.
    pub(crate) fn try_new(cells: usize, stride: usize) -> Option<Self> {
        let len = cells.checked_mul(stride)?;
        let buffer = Buffer::try_new(len.checked_add(SLACK_WORDS)?)?;
        Some(Self { buffer, len, unmirrored: len, stride: stride.try_into().ok()?, views: None })
    }

    pub(crate) fn stride(&self) -> usize {
        self.stride as usize
    }

    /// Copies every cell to the start of `larger`, and becomes it.
    pub(crate) fn grow_into(&mut self, mut larger: Self) {
        larger.buffer[..self.len].copy_from_slice(&self.buffer[..self.len]);
        *self = larger;
    }

    /// Whether `words` from a start in the column end in its buffer.
    #[inline(always)]
    fn is_in_bounds(&self, at: At, words: usize) -> bool {
        debug_assert_eq!(at.stride, self.stride);
        words <= SLACK_WORDS || words <= self.len - at.word()
    }

    #[inline(always)]
    pub(crate) fn words_mut(&mut self, at: At, words: usize) -> &mut [u64] {
        if at.word() >= self.unmirrored {
            assert!(at.word() < self.len);
            if let Some((dirty, _)) = self.views.as_deref_mut() {
                // SAFETY: the set was made for `len` words, and a column that grows is replaced whole.
                unsafe { dirty.add(at.word()) }
            }
        }
        assert!(self.is_in_bounds(at, words));
        // SAFETY: the start is in the column, or that would have panicked above, and the end has just
        // been checked. The buffer is borrowed exclusively with `self`.
        unsafe { slice::from_raw_parts_mut(self.buffer.start().as_ptr().add(at.word()), words) }
    }

    #[inline(always)]
    pub(crate) fn get_mut<T: Pod>(&mut self, at: At) -> &mut T {
        // SAFETY: the words are enough for a `T` and aligned for it, and any bits are a valid `Pod`.
        unsafe { &mut *self.words_mut(at, words_in::<T>()).as_mut_ptr().cast() }
    }

    /// A cell that is exactly a `T`.
    #[inline(always)]
    pub(crate) fn whole_mut<T: Pod>(&mut self, cell: u32) -> &mut T {
        self.get_mut(At::whole::<T>(cell))
    }

    /// Fetches the start of a cell, which need not exist.
    #[inline(always)]
    pub(crate) fn prefetch(&self, cell: u32) {
        prefetch::read(self.buffer.as_ptr().wrapping_add(self.at(cell).word()));
    }

    /// Fetches a cell that is about to be written. Stores leave the processor in order, so without this
    /// each that misses the cache waits for the one before.
    #[inline(always)]
    pub(crate) fn prefetch_for_writing(&self, at: At) {
        prefetch::write(self.buffer.as_ptr().wrapping_add(at.word()));
    }

    /// Fetches the first `words` of a cell, which need not exist.
    #[inline(always)]
    pub(crate) fn prefetch_words(&self, cell: u32, words: usize) {
        let start = self.buffer.as_ptr().wrapping_add(self.at(cell).word());
        (0..words).step_by(8).for_each(|word| prefetch::read(start.wrapping_add(word)));
    }

    /// An immutable copy. The first costs a copy of the column, and so does the first after it has
    /// grown. The others cost in proportion to the cells written since the last.
    pub(crate) fn freeze(&mut self) -> Frozen {
        let stride = self.stride();
        let words = &self.buffer[..self.len];
        self.unmirrored = 0;
        let new = || Box::new((DirtyLines::new(words.len()), Mirror::new(words, stride)));
        let (dirty, mirror) = &mut **self.views.get_or_insert_with(new);
        mirror.freeze(words, dirty.take())
    }

    /// Stops noting changes for the next freeze.
    pub(crate) fn thaw(&mut self) {
        self.views = None;
        self.unmirrored = self.len;
    }
}

const fn words_in<T>() -> usize {
    const { assert!(size_of::<T>().is_multiple_of(8) && align_of::<T>() <= 8) };
    size_of::<T>() / 8
}

impl Cells for Column {
    #[inline(always)]
    fn at(&self, cell: u32) -> At {
        At { cell, stride: self.stride }
    }

    #[inline(always)]
    fn words(&self, at: At, words: usize) -> &[u64] {
        assert!(at.word() < self.len && self.is_in_bounds(at, words));
        // SAFETY: both ends have just been checked, and the buffer lives as long as `self`.
        unsafe { slice::from_raw_parts(self.buffer.start().as_ptr().add(at.word()), words) }
    }

    #[inline(always)]
    fn get<T: Pod>(&self, at: At) -> &T {
        // SAFETY: as in `get_mut`.
        unsafe { &*self.words(at, words_in::<T>()).as_ptr().cast() }
    }
}

impl Cells for Frozen {
    #[inline(always)]
    fn at(&self, cell: u32) -> At {
        At { cell, stride: self.stride() as u32 }
    }

    #[inline(always)]
    fn words(&self, at: At, words: usize) -> &[u64] {
        &self.cell(at.cell)[..words]
    }
}
