//! Rows of varying length. Each lies whole in a slab of cells that are a power of two long.

use super::{Cells, Column, Frozen, Slab};

/// A row's length in words above its cell, in one word.
pub(crate) type Address = u64;

#[derive(Debug)]
pub(crate) struct Heap<C = Column> {
    /// Class `n` has cells of `1 << n` words, the first of which is the slab's.
    classes: Vec<Slab<C>>,
}

fn class(words: usize) -> usize {
    (1 + words).next_power_of_two().ilog2() as usize
}

fn split(address: Address) -> (usize, u32) {
    ((address >> 32) as usize, address as u32)
}

impl<C> Default for Heap<C> {
    fn default() -> Self {
        Self { classes: Vec::new() }
    }
}

impl<C: Cells> Heap<C> {
    pub(crate) fn get(&self, address: Address) -> &[u64] {
        let (words, cell) = split(address);
        let cells = &self.classes[class(words)].cells;
        &cells.words(cells.at(cell), 1 + words)[1..]
    }
}

impl Heap {
    pub(crate) fn put(&mut self, row: &[u64]) -> Address {
        while self.classes.len() <= class(row.len()) {
            self.classes.push(Slab::new(1 << self.classes.len()));
        }
        let slab = &mut self.classes[class(row.len())];
        let cell = slab.take_or_grow();
        slab.cells.words_mut(slab.cells.at(cell), 1 + row.len())[1..].copy_from_slice(row);
        (row.len() as u64) << 32 | u64::from(cell)
    }

    pub(crate) fn release(&mut self, address: Address) {
        let (words, cell) = split(address);
        let slab = &mut self.classes[class(words)];
        slab.release(slab.cells.at(cell));
    }

    pub(crate) fn thaw(&mut self) {
        self.classes.iter_mut().for_each(|class| class.cells.thaw());
    }

    /// Freezes into the allocation of an earlier frozen heap.
    pub(crate) fn freeze(&mut self, mut reused: Heap<Frozen>) -> Heap<Frozen> {
        reused.classes.clear();
        reused.classes.extend(self.classes.iter_mut().map(Slab::freeze));
        reused
    }
}
