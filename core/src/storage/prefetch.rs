//! Fetches the cache lines that a batch of changes will touch, before any of them is made.
//!
//! A change to a large book follows a chain of three misses: the index, then the slot or the level,
//! then that one's neighbours. One change at a time, each waits for the one before. Here each link is
//! fetched for the whole batch at once, so the misses overlap. It is only ever a hint: it reads no
//! key, so it may fetch the wrong line, and it changes nothing.

use super::TableState;
use crate::Order;
use crate::row::Shape;

/// The most changes that are prefetched at once. Their lines fit the first-level cache together.
pub const PREFETCH_BATCH: usize = 32;
/// A smaller table stays in the processor's own caches, and prefetching would only cost time.
const LARGE_ROWS: usize = 1 << 13;
/// With room for this many rows, even a few are spread over an index that does not.
const LARGE_CAPACITY: usize = 1 << 16;

#[derive(Clone, Copy, Debug, Default)]
struct Hint {
    table: u32,
    /// The hash of the key, and then its slot.
    slot: u32,
    /// For a new order, the hash of its level, and then that level.
    level: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Prefetcher {
    hints: [Hint; PREFETCH_BATCH],
    len: usize,
}

impl TableState {
    #[inline(always)]
    pub(crate) fn is_large(&self) -> bool {
        self.store.len() >= LARGE_ROWS || self.store.slots.slab.capacity() >= LARGE_CAPACITY
    }
}

impl Prefetcher {
    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.len == PREFETCH_BATCH
    }

    /// Adds a change to the key of `row`, which fits the table. If it `joins` a queue, that of the
    /// row is fetched too. A full batch takes no more.
    #[inline(always)]
    pub(crate) fn add(&mut self, table: &TableState, shape: impl Shape, row: &[u64], joins: bool) {
        let Some(hint) = self.hints.get_mut(self.len) else { return };
        *hint = Hint { table: table.info.id, slot: shape.hash(row), level: 0 };
        self.len += 1;
        table.store.slots.index.prefetch(hint.slot);
        if let Some(ladders) = table.store.ladders.as_ref().filter(|_| shape.is_orders()) {
            hint.level = ladders.prefetch_index(Order::of(row), joins);
        }
    }

    /// Fetches the rest of each chain, and starts a new batch.
    #[inline(never)]
    pub(crate) fn finish(&mut self, tables: &[TableState]) {
        let hints = &mut self.hints[..std::mem::take(&mut self.len)];
        for hint in hints.iter_mut() {
            let store = &tables[hint.table as usize].store;
            hint.slot = store.slots.index.guess(hint.slot);
            store.slots.cells().prefetch(hint.slot);
            if let Some(ladders) = &store.ladders {
                hint.level = ladders.prefetch_level(hint.level);
            }
        }
        for hint in hints.iter() {
            let TableState { info, store, .. } = &tables[hint.table as usize];
            if store.len() > 0 {
                store.prefetch_book(&info.layout, hint.slot, hint.level);
            }
        }
    }
}
