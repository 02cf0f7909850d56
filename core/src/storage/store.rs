//! One table's rows, their key index and, for orders, their books.
//!
//! A row lives in a *slot*, which is a cell of the slab:
//!
//! ```text
//! fixed rows     | slab's word | row ...
//! varying rows   | slab's word | address in the heap |
//! orders         | slab's word, level | previous, next | row ...
//! ```

use std::sync::Arc;

use super::heap::Heap;
use super::{Cells, Column, Found, Frozen, Index, NONE, Probe, Slab, Vacant};
use crate::book::{Ladders, Placement, QUEUE_WORDS};
use crate::row::Layout;
use crate::{Order, TableInfo};

/// A table or an event stream in a writer, a replica or a view.
#[derive(Debug)]
pub(crate) struct TableState<C = Column> {
    pub(crate) info: Arc<TableInfo>,
    /// The `modifyCount` of the last attempt that is known.
    pub(crate) count: u64,
    /// It stays empty for an event stream, and for a table that a replica has not selected.
    pub(crate) store: Store<C>,
}

#[derive(Debug)]
pub(crate) struct Store<C = Column> {
    pub(crate) slots: Slab<C>,
    index: Index<C>,
    heap: Heap<C>,
    pub(crate) ladders: Option<Ladders<C>>,
}

/// The words of a slot before its row.
#[inline]
fn offset(layout: &Layout) -> usize {
    if layout.orders { QUEUE_WORDS } else { 1 }
}

impl<C: Cells> Store<C> {
    #[inline]
    pub(crate) fn row(&self, layout: &Layout, slot: u32) -> &[u64] {
        if layout.variable {
            return self.heap.get(self.slots.cells.words(slot, 2)[1]);
        }
        &self.slots.cells.words(slot, offset(layout) + layout.words)[offset(layout)..]
    }

    /// Looks for the row with the same key as `row`.
    #[inline]
    pub(crate) fn probe(&self, layout: &Layout, row: &[u64]) -> Probe {
        self.index.probe(layout.hash(row), |slot| layout.same_key(self.row(layout, slot), row))
    }
}

impl Store {
    pub(crate) fn new(layout: &Layout) -> Self {
        Self {
            slots: Slab::new(offset(layout) + if layout.variable { 1 } else { layout.words }),
            index: Index::new(),
            heap: Heap::default(),
            ladders: layout.orders.then(Ladders::new),
        }
    }

    /// Makes room for `rows`, and changes none. Orders that may not grow get room for a level
    /// each; others for one level to eight orders, or to one in a small table.
    pub(crate) fn reserve(&mut self, rows: usize, grows: bool) -> Option<()> {
        let levels = if grows { rows.min(1 << 12).max(rows / 8) } else { rows };
        self.slots.reserve(rows)?;
        self.index.reserve(rows)?;
        self.ladders.as_mut().map_or(Some(()), |ladders| ladders.reserve(levels))
    }

    /// Adds a row whose key was just probed for. An order gives the priority that it has now.
    #[inline]
    pub(crate) fn insert(
        &mut self,
        layout: &Layout,
        at: Vacant,
        row: &[u64],
        place: Placement,
    ) -> Option<u64> {
        let slot = self.slots.take();
        self.index.insert(at, slot);
        self.write(layout, slot, row);
        Some(self.ladders.as_mut()?.link(layout, &mut self.slots, slot, Order::of(row), place))
    }

    /// Replaces a row by one with the same key. An order that moves gives its new priority.
    #[inline]
    pub(crate) fn replace(
        &mut self,
        layout: &Layout,
        slot: u32,
        row: &[u64],
        place: Placement,
    ) -> Option<u64> {
        let mut requeued = None;
        if let Some(ladders) = &mut self.ladders
            && (place == Placement::Back
                || !ladders.resize_in_place(&self.slots, slot, Order::of(row)))
        {
            ladders.unlink(layout, &mut self.slots, slot);
            requeued = Some(());
        }
        self.release_heap(layout, slot);
        self.write(layout, slot, row);
        let ladders = requeued.and(self.ladders.as_mut())?;
        Some(ladders.link(layout, &mut self.slots, slot, Order::of(row), place))
    }

    #[inline]
    pub(crate) fn remove(&mut self, layout: &Layout, at: Found) {
        if let Some(ladders) = &mut self.ladders {
            ladders.unlink(layout, &mut self.slots, at.cell);
        }
        self.release_heap(layout, at.cell);
        self.index.remove(at);
        self.slots.release(at.cell);
    }

    /// Where the index has a slot that is in use.
    pub(crate) fn locate(&self, layout: &Layout, slot: u32) -> Found {
        self.index.locate(layout.hash(self.row(layout, slot)), slot)
    }

    /// The slot ahead of an order in its queue, or [`NONE`].
    #[inline]
    pub(crate) fn ahead_of(&self, slot: u32) -> u32 {
        if self.ladders.is_some() { crate::book::ahead_of(&self.slots, slot) } else { NONE }
    }

    /// Removes every row, and keeps the memory.
    pub(crate) fn clear(&mut self, layout: &Layout) {
        let mut from = 0;
        while let Some(slot) = self.slots.next_in_use(from) {
            self.remove(layout, self.locate(layout, slot));
            from = slot + 1;
        }
        self.slots.rewind();
    }

    /// Every row, orders in the order of their queues, so that adding them again is cheap.
    pub(crate) fn rows_in_order<'a>(
        &'a self,
        layout: &'a Layout,
    ) -> impl Iterator<Item = &'a [u64]> {
        let queued = self.ladders.iter().flat_map(|ladders| ladders.all_orders(&self.slots));
        let others = self.ladders.is_none().then(|| self.slots.in_use()).into_iter().flatten();
        queued.chain(others).map(|slot| self.row(layout, slot))
    }

    /// Adds a row as it is, unless its key is taken.
    #[inline]
    pub(crate) fn restore(&mut self, layout: &Layout, row: &[u64]) -> bool {
        let Probe::Vacant(at) = self.probe(layout, row) else { return false };
        self.insert(layout, at, row, Placement::BY_PRIORITY);
        true
    }

    /// The same rows, which have the layout `old`, in the layout `new`.
    fn widened(&self, old: &Layout, new: &Layout) -> Self {
        let (mut store, mut wide) = (Self::new(new), Vec::new());
        for row in self.rows_in_order(old) {
            new.widen(old, row, &mut wide);
            store.restore(new, &wide);
        }
        store
    }

    /// Freezes into the allocations of an earlier frozen store, if there is one.
    pub(crate) fn freeze(&mut self, reused: Option<Store<Frozen>>) -> Store<Frozen> {
        Store {
            slots: self.slots.freeze(),
            index: self.index.freeze(),
            heap: self.heap.freeze(reused.map(|store| store.heap).unwrap_or_default()),
            ladders: self.ladders.as_mut().map(Ladders::freeze),
        }
    }

    /// Stops noting changes for the next freeze.
    pub(crate) fn thaw(&mut self) {
        self.slots.cells.thaw();
        self.index.thaw();
        self.heap.thaw();
        self.ladders.iter_mut().for_each(Ladders::thaw);
    }

    #[inline]
    fn write(&mut self, layout: &Layout, slot: u32, row: &[u64]) {
        if layout.variable {
            self.slots.cells.words_mut(slot, 2)[1] = self.heap.put(row);
        } else {
            let offset = offset(layout);
            self.slots.cells.words_mut(slot, offset + row.len())[offset..].copy_from_slice(row);
        }
    }

    #[inline]
    fn release_heap(&mut self, layout: &Layout, slot: u32) {
        if layout.variable {
            self.heap.release(self.slots.cells.words(slot, 2)[1]);
        }
    }
}

impl TableState {
    /// The table as `info` declares it, with the rows of its earlier self if it has one.
    pub(crate) fn declared(earlier: Option<&Self>, info: Arc<TableInfo>) -> Self {
        // A layout has its own hash seeds, so the rows are indexed anew even if no field is new.
        let (store, count) = match earlier {
            Some(earlier) => {
                (earlier.store.widened(&earlier.info.layout, &info.layout), earlier.count)
            }
            None => (Store::new(&info.layout), 0),
        };
        Self { info, count, store }
    }

    /// Makes room for `rows` on the word of another process, so within a limit. Without the memory
    /// the table can still grow as far as the rows that really come.
    pub(crate) fn reserve_on_trust(&mut self, rows: usize) {
        const MAX_BYTES: usize = 4 << 30;
        let _ = self.store.reserve(rows.min(MAX_BYTES / (self.info.layout.words * 8)), true);
    }

    /// Puts the table at its id in `tables`.
    pub(crate) fn take_place_in(self, tables: &mut Vec<Self>) {
        match tables.get_mut(self.info.id as usize) {
            Some(earlier) => *earlier = self,
            None => tables.push(self),
        }
    }
}
