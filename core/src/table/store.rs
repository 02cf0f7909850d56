//! One table's rows, their indexes and, for orders and price levels, their books.
//!
//! A row lives in a *slot*, which is a cell of the slab:
//!
//! ```text
//! fixed rows     | slab's word | row ...
//! varying rows   | slab's word | address in the heap |
//! levels         | slab's word, level | row ...
//! orders         | slab's word, level | previous, next | row ...
//! ```

use std::ops::Bound;

use bytemuck::{Pod, Zeroable};

use super::indexes::{ALL_INDEXES, IndexSet, Indexes, affected};
use crate::ladders::{Ladders, Placement, ahead_of, queue_by_queue, queue_of};
use crate::row::{BookKind, Layout, Order, PriceLevel, Shape, slot_header_words};
use crate::storage::{
    BTree, Cells, Column, Cursor, Found, Frozen, Heap, Map, NONE, Probe, Search, Vacant,
};

#[derive(Debug)]
pub(crate) struct Store<C = Column> {
    pub(crate) slots: Map<C>,
    heap: Heap<C>,
    pub(crate) ladders: Option<Ladders<C>>,
    indexes: Indexes<C>,
}

/// The start of the slot of a price level.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LevelSlot {
    _slab: u32,
    level: u32,
}

#[inline(always)]
fn row<'a, C: Cells>(slots: &'a C, heap: &'a Heap<C>, shape: impl Shape, slot: u32) -> &'a [u64] {
    if shape.is_variable() {
        return heap.get(slots.words(shape.slot(slot), 2)[1]);
    }
    let offset = slot_header_words(shape.book());
    &slots.words(shape.slot(slot), offset + shape.words())[offset..]
}

/// The books of a table of orders. For an exact shape, whether there are any is a constant.
#[inline(always)]
fn books(ladders: &mut Option<Ladders>, shape: impl Shape) -> Option<&mut Ladders> {
    ladders.as_mut().filter(|_| shape.is_orders())
}

/// The books of a table of price levels, with the level of the row in `slot`.
#[inline(always)]
fn levels<'a>(
    ladders: &'a mut Option<Ladders>,
    slots: &'a mut Map,
    shape: impl Shape,
    slot: u32,
) -> Option<(&'a mut Ladders, &'a mut u32)> {
    let ladders = ladders.as_mut().filter(|_| shape.is_levels())?;
    Some((ladders, &mut slots.cells_mut().get_mut::<LevelSlot>(shape.slot(slot)).level))
}

impl<C: Cells> Store<C> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.slots.slab.len()
    }

    #[inline(always)]
    pub(crate) fn row(&self, shape: impl Shape, slot: u32) -> &[u64] {
        row(self.slots.cells(), &self.heap, shape, slot)
    }

    /// Looks for the row with the same key as `row`.
    #[inline(always)]
    pub(crate) fn probe(&self, shape: impl Shape, row: &[u64]) -> Probe {
        self.finish_probe(shape, self.slots.index.begin(shape.hash(row)), row)
    }

    /// Looks for the row with the same key as `row`, after the first step of the `search`.
    #[inline(always)]
    pub(crate) fn finish_probe(&self, shape: impl Shape, search: Search, row: &[u64]) -> Probe {
        self.slots.index.finish(
            search,
            #[inline(always)]
            |slot| shape.same_key(self.row(shape, slot), row),
        )
    }

    /// The secondary index at this position in the layout.
    #[inline(always)]
    pub(super) fn tree(&self, index: usize) -> &BTree<C> {
        &self.indexes.trees[index]
    }

    /// The first slot in a secondary index whose sort key has this `start`.
    pub(super) fn find_by_index(&self, layout: &Layout, index: usize, start: &[u8]) -> Option<u32> {
        self.indexes.find((index, &layout.indexes[index]), start, |slot| self.row(layout, slot))
    }

    /// The first and the last entry of a secondary index between two starts of sort keys.
    pub(super) fn ends_by_index(
        &self,
        layout: &Layout,
        index: usize,
        bounds: [Bound<&[u8]>; 2],
    ) -> Option<[Cursor<'_>; 2]> {
        self.indexes.ends((index, &layout.indexes[index]), bounds, |slot| self.row(layout, slot))
    }
}

impl Store {
    pub(crate) fn new(layout: &Layout) -> Self {
        Self {
            slots: Map::new(layout.stride as usize),
            heap: Heap::default(),
            ladders: (layout.book != BookKind::None).then(Ladders::new),
            indexes: Indexes::new(&layout.indexes),
        }
    }

    /// Reserves space for `rows`, and changes none. A large table that may grow reserves one level for
    /// every eight orders, and one ladder for every four levels. Any other reserves one for each.
    pub(crate) fn reserve(&mut self, layout: &Layout, rows: usize, grows: bool) -> Option<()> {
        let share = |of: usize, part| if grows { of.min(1 << 12).max(of / part) } else { of };
        let levels = if layout.is_levels() { rows } else { share(rows, 8) };
        self.slots
            .reserve(rows, |slots, slot| layout.hash(row(slots, &self.heap, layout, slot)))?;
        self.indexes.reserve(rows)?;
        self.ladders.as_mut().map_or(Some(()), |ladders| ladders.reserve(levels, share(levels, 4)))
    }

    /// Adds a row whose key was just probed for. An order gives the priority that it has now.
    #[inline(always)]
    pub(crate) fn insert(
        &mut self,
        shape: impl Shape,
        at: Vacant,
        new: &[u64],
        place: Placement,
    ) -> Option<u64> {
        let heap = &self.heap;
        let slot = self
            .slots
            .take(at, shape.stride(), move |slots, slot| shape.hash(row(slots, heap, shape, slot)));
        self.write(shape, slot, new);
        if let Some((ladders, level)) = levels(&mut self.ladders, &mut self.slots, shape, slot) {
            *level = ladders.insert_level(PriceLevel::of(new));
        }
        let mut priority = None;
        if let Some(ladders) = books(&mut self.ladders, shape) {
            priority =
                Some(ladders.enqueue(shape, &mut self.slots.slab, slot, Order::of(new), place));
        }
        if shape.is_indexed() {
            self.add_to_indexes(shape.layout(), ALL_INDEXES, slot);
        }
        priority
    }

    /// Replaces a row by one with the same key. An order goes where its priority puts it, which is
    /// probably behind the one in the slot `hint`.
    #[inline(always)]
    pub(crate) fn replace(&mut self, shape: impl Shape, slot: u32, new: &[u64], hint: u32) {
        if shape.is_indexed() {
            return self.replace_indexed(shape.layout(), slot, new, hint);
        }
        self.replace_row(shape, slot, new, hint);
    }

    #[inline(never)]
    fn replace_indexed(&mut self, layout: &Layout, slot: u32, new: &[u64], hint: u32) {
        let set = affected(&layout.indexes, self.row(layout, slot), new);
        self.remove_from_indexes(layout, set, slot);
        self.replace_row(layout, slot, new, hint);
        self.add_to_indexes(layout, set, slot);
    }

    #[inline(always)]
    fn replace_row(&mut self, shape: impl Shape, slot: u32, new: &[u64], hint: u32) {
        let moves = books(&mut self.ladders, shape).is_some_and(|ladders| {
            !ladders.resize_in_place(shape, &self.slots.slab, slot, Order::of(new))
        });
        if let Some((ladders, level)) = levels(&mut self.ladders, &mut self.slots, shape, slot) {
            ladders.resize_level(*level, PriceLevel::of(new).size);
        }
        self.release_heap(shape, slot);
        if moves {
            return self.requeue(shape.layout(), slot, new, hint);
        }
        self.write(shape, slot, new);
    }

    #[inline(never)]
    fn requeue(&mut self, layout: &Layout, slot: u32, new: &[u64], hint: u32) {
        self.ladders.iter_mut().for_each(|books| books.dequeue(layout, &mut self.slots.slab, slot));
        self.write(layout, slot, new);
        let place = Placement::ByPriority { hint };
        for books in &mut self.ladders.iter_mut() {
            books.enqueue(layout, &mut self.slots.slab, slot, Order::of(new), place);
        }
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, shape: impl Shape, at: Found) {
        if shape.is_indexed() {
            self.remove_from_indexes(shape.layout(), ALL_INDEXES, at.cell);
        }
        self.remove_row(shape, at);
    }

    #[inline(always)]
    fn remove_row(&mut self, shape: impl Shape, at: Found) {
        if let Some(ladders) = books(&mut self.ladders, shape) {
            ladders.dequeue(shape, &mut self.slots.slab, at.cell);
        }
        if let Some((ladders, level)) = levels(&mut self.ladders, &mut self.slots, shape, at.cell) {
            ladders.remove_level(*level);
        }
        self.release_heap(shape, at.cell);
        self.slots.release(at, shape.stride());
    }

    #[inline(never)]
    fn add_to_indexes(&mut self, layout: &Layout, set: IndexSet, slot: u32) {
        let rows = |slot| row(self.slots.cells(), &self.heap, layout, slot);
        self.indexes.insert(&layout.indexes, set, slot, rows);
    }

    #[inline(never)]
    fn remove_from_indexes(&mut self, layout: &Layout, set: IndexSet, slot: u32) {
        let rows = |slot| row(self.slots.cells(), &self.heap, layout, slot);
        self.indexes.remove(&layout.indexes, set, slot, rows);
    }

    /// Whether a row in another slot than `own` has the values of `new` in a secondary index, none of them null.
    pub(crate) fn has_duplicate(
        &mut self,
        layout: &Layout,
        index: usize,
        new: &[u64],
        own: u32,
    ) -> bool {
        let rows = |slot| row(self.slots.cells(), &self.heap, layout, slot);
        self.indexes.has_duplicate((index, &layout.indexes[index]), new, own, rows)
    }

    /// The first slot in a secondary index that [has a duplicate](Self::has_duplicate).
    pub(crate) fn first_duplicate(&mut self, layout: &Layout, index: usize) -> Option<u32> {
        let rows = |slot| row(self.slots.cells(), &self.heap, layout, slot);
        self.indexes.first_duplicate((index, &layout.indexes[index]), rows)
    }

    /// Adds a row as it is, unless its key is taken.
    #[inline]
    pub(crate) fn restore(&mut self, layout: &Layout, row: &[u64]) -> bool {
        let Probe::Vacant(at) = self.probe(layout, row) else { return false };
        self.insert(layout, at, row, Placement::BY_PRIORITY);
        true
    }

    /// Where the index has a slot that is in use.
    pub(crate) fn locate(&self, layout: &Layout, slot: u32) -> Found {
        self.slots.index.locate(layout.hash(self.row(layout, slot)), slot)
    }

    /// The slot ahead of an order in its queue, or [`NONE`].
    #[inline(always)]
    pub(crate) fn ahead_of(&self, shape: impl Shape, slot: u32) -> u32 {
        if shape.is_orders() { ahead_of(&self.slots.slab, shape.slot(slot)) } else { NONE }
    }

    /// The priority that the order in `slot` would get at the back of the queue of `new`.
    pub(crate) fn priority_at_back(&self, slot: u32, new: &Order) -> u64 {
        let ladders = self.ladders.as_ref().expect("the rows are orders");
        ladders.priority_at_back(&self.slots.slab, slot, new)
    }

    /// Fetches the level of the row in `slot` of a table of price levels.
    #[inline(always)]
    pub(super) fn prefetch_price_level(&self, layout: &Layout, slot: u32) {
        let level = self.slots.cells().get::<LevelSlot>(layout.slot(slot)).level;
        self.ladders.iter().for_each(|ladders| ladders.prefetch_cell(level));
    }

    /// Removes every row, and keeps the memory.
    pub(crate) fn clear(&mut self, layout: &Layout) {
        let mut from = 0;
        while let Some(slot) = self.slots.slab.next_in_use(from) {
            self.remove_row(layout, self.locate(layout, slot));
            from = slot + 1;
        }
        self.slots.slab.clear();
        self.indexes.clear();
    }

    /// Every row, orders in the order of their queues, so that adding them again is cheap.
    pub(crate) fn rows_in_order<'a>(
        &'a self,
        layout: &'a Layout,
    ) -> impl Iterator<Item = &'a [u64]> {
        let slots = &self.slots.slab;
        let order = move |slot| (slot, queue_of(slots, slot), self.row(layout, slot));
        let queued =
            layout.is_orders().then(|| queue_by_queue(slots.in_use().map(order), self.len()));
        let others = queued.is_none().then(|| slots.in_use()).into_iter().flatten();
        queued.into_iter().flatten().chain(others).map(move |slot| self.row(layout, slot))
    }

    /// A copy of the store, whose rows have the layout `old`, in the layout `new`.
    pub(super) fn widened(&self, old: &Layout, new: &Layout) -> Self {
        let mut store = Self::new(new);
        let mut wide = Vec::new();
        let _ = store.reserve(new, self.len(), true);
        for row in self.rows_in_order(old) {
            new.widen(old, row, &mut wide);
            store.restore(new, &wide);
        }
        store
    }

    /// Freezes into the allocations of an earlier frozen store, if there is one.
    pub(crate) fn freeze(&mut self, reused: Option<Store<Frozen>>) -> Store<Frozen> {
        // The rest of it is dropped first, so that its pages can serve again at once.
        let (heap, indexes) = reused.map(|store| (store.heap, store.indexes)).unwrap_or_default();
        Store {
            slots: self.slots.freeze(),
            heap: self.heap.freeze(heap),
            ladders: self.ladders.as_mut().map(Ladders::freeze),
            indexes: self.indexes.freeze(indexes),
        }
    }

    /// Stops noting changes for the next freeze.
    pub(crate) fn thaw(&mut self) {
        self.slots.thaw();
        self.heap.thaw();
        self.indexes.thaw();
        self.ladders.iter_mut().for_each(Ladders::thaw);
    }

    #[inline(always)]
    fn write(&mut self, shape: impl Shape, slot: u32, row: &[u64]) {
        let cells = self.slots.cells_mut();
        let offset = slot_header_words(shape.book());
        if shape.is_variable() {
            cells.words_mut(shape.slot(slot), 2)[1] = self.heap.put(row);
        } else {
            cells.words_mut(shape.slot(slot), offset + shape.words())[offset..]
                .copy_from_slice(row);
        }
    }

    #[inline(always)]
    fn release_heap(&mut self, shape: impl Shape, slot: u32) {
        if shape.is_variable() {
            self.heap.release(self.slots.cells().words(shape.slot(slot), 2)[1]);
        }
    }
}
