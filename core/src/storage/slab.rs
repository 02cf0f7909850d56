//! Cells that keep their index for as long as they are in use.

use bytemuck::{Pod, Zeroable};

use super::{Cells, Column, Frozen};

/// No cell.
pub(crate) const NONE: u32 = u32::MAX;
pub(crate) const MAX_CELLS: usize = 1 << 31;

/// Every cell starts with four bytes that belong to the slab.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Start {
    /// `IN_USE`, or the next free cell.
    state: u32,
    _owners: u32,
}

const IN_USE: u32 = NONE - 1;

#[derive(Debug)]
pub(crate) struct Slab<C = Column> {
    pub(crate) cells: C,
    capacity: u32,
    /// Cells from here on have never been used.
    high_water: u32,
    len: u32,
    /// The cell freed last is taken first. It is warm, and undoing changes in reverse order puts
    /// every row back in its old cell.
    free: u32,
}

/// Rounds up so that no cell touches more cache lines than it must.
fn stride(words: usize) -> usize {
    if words <= 8 { words.next_power_of_two() } else { words.next_multiple_of(8) }
}

impl<C: Cells> Slab<C> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    /// The first cell in use at or after `from`.
    pub(crate) fn next_in_use(&self, from: u32) -> Option<u32> {
        (from..self.high_water).find(|&cell| self.is_in_use(cell))
    }

    pub(crate) fn in_use(&self) -> impl Iterator<Item = u32> {
        (0..self.high_water).filter(|&cell| self.is_in_use(cell))
    }

    pub(crate) fn is_in_use(&self, cell: u32) -> bool {
        cell < self.high_water && self.cells.get::<Start>(cell).state == IN_USE
    }
}

impl Slab {
    /// An empty slab of cells of at least `words`.
    pub(crate) fn new(words: usize) -> Self {
        Self {
            cells: Column::new(0, stride(words)),
            capacity: 0,
            high_water: 0,
            len: 0,
            free: NONE,
        }
    }

    /// Makes room for `capacity` cells in all, or gives `None` and stays as it was.
    pub(crate) fn reserve(&mut self, capacity: usize) -> Option<()> {
        if capacity > self.capacity as usize {
            let stride = self.cells.stride();
            self.cells
                .grow_into(Column::try_new((capacity <= MAX_CELLS).then_some(capacity)?, stride)?);
            self.capacity = capacity as u32;
        }
        Some(())
    }

    /// Takes a cell. Apart from its first four bytes, it holds what it last did.
    #[inline]
    pub(crate) fn take(&mut self) -> u32 {
        let reused = self.free != NONE;
        let cell = if reused { self.free } else { self.take_fresh() };
        let next = std::mem::replace(&mut self.cells.get_mut::<Start>(cell).state, IN_USE);
        if reused {
            self.free = next;
        }
        self.len += 1;
        cell
    }

    #[inline]
    fn take_fresh(&mut self) -> u32 {
        if self.high_water == self.capacity {
            self.grow();
        }
        self.high_water += 1;
        self.high_water - 1
    }

    #[cold]
    fn grow(&mut self) {
        let capacity = (2 * self.capacity as usize).clamp(1, MAX_CELLS);
        assert!(capacity > self.len(), "a slab has at most {MAX_CELLS} cells");
        self.cells.grow_into(Column::new(capacity, self.cells.stride()));
        self.capacity = capacity as u32;
    }

    #[inline]
    pub(crate) fn release(&mut self, cell: u32) {
        self.cells.get_mut::<Start>(cell).state = std::mem::replace(&mut self.free, cell);
        self.len -= 1;
    }

    /// Forgets the cells of an empty slab, so that scans are short again.
    pub(crate) fn rewind(&mut self) {
        debug_assert_eq!(self.len, 0);
        (self.high_water, self.free) = (0, NONE);
    }

    pub(crate) fn freeze(&mut self) -> Slab<Frozen> {
        let Self { capacity, high_water, len, free, .. } = *self;
        Slab { cells: self.cells.freeze(), capacity, high_water, len, free }
    }
}
