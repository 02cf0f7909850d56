//! A flat array of equal cells, which can hand out frozen copies of itself.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut, from_bytes, from_bytes_mut};
use deltabus_journal::prefetch;

use super::buffer::Buffer;
use super::mirror::{self, Mirror};

/// A column as it was at one moment.
pub(crate) type Frozen = Arc<mirror::Version>;

/// Read access to a column, live or frozen.
pub(crate) trait Cells {
    /// The first `words` of a cell.
    fn words(&self, cell: u32, words: usize) -> &[u64];

    /// The start of a cell, as a struct.
    #[inline(always)]
    fn get<T: Pod>(&self, cell: u32) -> &T {
        from_bytes(cast_slice(self.words(cell, size_of::<T>() / 8)))
    }

    /// A cell that is exactly a `T`, so that its place takes no multiplication.
    #[inline(always)]
    fn whole<T: Pod>(&self, cell: u32) -> &T {
        self.get(cell)
    }
}

#[derive(Debug)]
pub(crate) struct Column {
    buffer: Buffer,
    /// Narrow, so that a cell's place is known not to overflow.
    stride: u32,
    /// None until the first freeze, so a column without views pays one predictable branch a write.
    mirror: Option<Box<Mirror>>,
}

impl Column {
    /// `cells` of `stride` words each, all zero.
    pub(crate) fn try_new(cells: usize, stride: usize) -> Option<Self> {
        let buffer = Buffer::try_new(cells.checked_mul(stride)?)?;
        Some(Self { buffer, stride: stride.try_into().ok()?, mirror: None })
    }

    #[inline(always)]
    pub(crate) fn stride(&self) -> usize {
        self.stride as usize
    }

    /// Copies every cell to the start of `larger`, and becomes it.
    pub(crate) fn grow_into(&mut self, mut larger: Self) {
        larger.buffer[..self.buffer.len()].copy_from_slice(&self.buffer);
        *self = larger;
    }

    #[inline(always)]
    pub(crate) fn words_mut(&mut self, cell: u32, words: usize) -> &mut [u64] {
        debug_assert!(words <= self.stride());
        self.note(cell);
        let start = cell as usize * self.stride();
        &mut self.buffer[start..start + words]
    }

    #[inline(always)]
    pub(crate) fn get_mut<T: Pod>(&mut self, cell: u32) -> &mut T {
        from_bytes_mut(cast_slice_mut(self.words_mut(cell, size_of::<T>() / 8)))
    }

    /// See [`Cells::whole`].
    #[inline(always)]
    pub(crate) fn whole_mut<T: Pod>(&mut self, cell: u32) -> &mut T {
        self.note(cell);
        let words = size_of::<T>() / 8;
        debug_assert_eq!(words, self.stride());
        from_bytes_mut(cast_slice_mut(
            &mut self.buffer[cell as usize * words..(cell as usize + 1) * words],
        ))
    }

    #[inline(always)]
    fn note(&mut self, cell: u32) {
        if let Some(mirror) = &mut self.mirror {
            mirror.touch(cell);
        }
    }

    /// Fetches the start of a cell, which need not exist.
    #[inline(always)]
    pub(crate) fn prefetch(&self, cell: u32) {
        prefetch::read(self.buffer.as_ptr().wrapping_add(cell as usize * self.stride()));
    }

    /// An immutable copy. The first costs a copy of the column, and so does the first after it has
    /// grown. The others cost in proportion to the cells written since the last.
    pub(crate) fn freeze(&mut self) -> Frozen {
        let (stride, Self { buffer, mirror, .. }) = (self.stride(), self);
        mirror
            .get_or_insert_with(|| Mirror::new(buffer.len() / stride, stride).into())
            .freeze(buffer)
    }

    pub(crate) fn thaw(&mut self) {
        self.mirror = None;
    }
}

impl Cells for Column {
    #[inline(always)]
    fn words(&self, cell: u32, words: usize) -> &[u64] {
        debug_assert!(words <= self.stride());
        let start = cell as usize * self.stride();
        &self.buffer[start..start + words]
    }

    #[inline(always)]
    fn whole<T: Pod>(&self, cell: u32) -> &T {
        let words = size_of::<T>() / 8;
        debug_assert_eq!(words, self.stride());
        from_bytes(cast_slice(&self.buffer[cell as usize * words..(cell as usize + 1) * words]))
    }
}

impl Cells for Frozen {
    #[inline(always)]
    fn words(&self, cell: u32, words: usize) -> &[u64] {
        &self.cell(cell)[..words]
    }
}
