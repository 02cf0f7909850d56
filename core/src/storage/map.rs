//! A slab whose cells are found by a key that lies in them.

use super::{At, Cells, Column, Found, Frozen, Index, Slab, Vacant, out_of_memory};

#[derive(Debug)]
pub(crate) struct Map<C = Column> {
    pub(crate) slab: Slab<C>,
    pub(crate) index: Index<C>,
}

impl<C: Cells> Map<C> {
    #[inline(always)]
    pub(crate) fn cells(&self) -> &C {
        &self.slab.cells
    }
}

impl Map {
    /// An empty map of cells of at least `words`.
    pub(crate) fn new(words: usize) -> Self {
        Self { slab: Slab::new(words), index: Index::new(0) }
    }

    #[inline(always)]
    pub(crate) fn cells_mut(&mut self) -> &mut Column {
        &mut self.slab.cells
    }

    /// Reserves space for `capacity` cells in all, or gives `None` and stays as it was. The index keeps
    /// no hashes, so `hash` gives that of each cell.
    pub(crate) fn reserve(
        &mut self,
        capacity: usize,
        hash: impl Fn(&Column, u32) -> u32,
    ) -> Option<()> {
        if capacity > self.slab.capacity() {
            let mut index = Index::try_new(capacity)?;
            self.slab.reserve(capacity)?;
            index.extend(self.slab.in_use().map(|cell| (hash(self.cells(), cell), cell)));
            self.index = index;
        }
        Some(())
    }

    /// Takes a cell for a key that has none, and doubles the map first if it is full.
    #[inline(always)]
    pub(crate) fn take(
        &mut self,
        Vacant(key): Vacant,
        stride: u32,
        hash: impl Fn(&Column, u32) -> u32,
    ) -> u32 {
        if let Some(capacity) = self.slab.next_capacity() {
            self.grow(capacity, hash);
        }
        let cell = self.slab.take(stride);
        self.index.insert(key, cell);
        cell
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self, capacity: usize, hash: impl Fn(&Column, u32) -> u32) {
        let words = capacity * self.cells().stride();
        self.reserve(capacity, hash).unwrap_or_else(|| out_of_memory(words));
    }

    #[inline(always)]
    pub(crate) fn release(&mut self, at: Found, stride: u32) {
        self.index.remove(at);
        self.slab.release(At { cell: at.cell, stride });
    }

    pub(crate) fn thaw(&mut self) {
        self.slab.cells.thaw();
        self.index.thaw();
    }

    pub(crate) fn freeze(&mut self) -> Map<Frozen> {
        Map { slab: self.slab.freeze(), index: self.index.freeze() }
    }
}
