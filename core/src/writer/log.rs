//! The changes of the open block, already in the journal's format.
//!
//! A change goes into its table at once, so the block reads its own writes. The log has its old and
//! new rows, which is all it takes to undo it. When nothing coalesces, the log is the payload.

use super::change::Sink;
use crate::book::Placement;
use crate::entry::{Entry, Kind};
use crate::storage::{Probe, TableState};

#[derive(Clone, Copy, Debug)]
struct Change {
    /// Where its entry starts.
    start: usize,
    /// For an order, the slot that was ahead of it, so that undoing need not search a long queue.
    was_behind: u32,
}

#[derive(Debug)]
pub(super) struct Log {
    words: Vec<u64>,
    changes: Vec<Change>,
    /// How many of them are known to be events.
    pub(super) events: usize,
}

impl Sink for &mut Log {
    #[inline(always)]
    fn push(self, entry: Entry<'_>, was_behind: u32) {
        self.changes.push(Change { start: self.words.len(), was_behind });
        entry.write(&mut self.words);
    }
}

impl Log {
    pub(super) fn new() -> Self {
        Self { words: Vec::with_capacity(1 << 12), changes: Vec::with_capacity(1 << 9), events: 0 }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.changes.len()
    }

    #[inline]
    pub(super) fn words(&self) -> &[u64] {
        &self.words
    }

    pub(super) fn entry(&self, index: usize) -> Entry<'_> {
        Entry::take(&mut &self.words[self.changes[index].start..]).expect("this log wrote it")
    }

    /// The last row of the last change, which has this many words.
    #[inline]
    pub(super) fn last_row(&self, words: usize) -> &[u64] {
        &self.words[self.words.len() - words..]
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.words.clear();
        self.changes.clear();
        self.events = 0;
    }

    /// Removes the changes to one table, and gives them as a log of their own. `substitute` may put
    /// another in the place of each.
    pub(super) fn split_off(
        &mut self,
        table: u32,
        mut substitute: impl FnMut(&mut Self, Entry<'_>),
    ) -> Self {
        let (mut kept, mut own) = (Self::new(), Self::new());
        for (index, change) in self.changes.iter().enumerate() {
            let entry = self.entry(index);
            if entry.table == table {
                own.push(entry, change.was_behind);
                substitute(&mut kept, entry);
            } else {
                kept.push(entry, change.was_behind);
            }
        }
        *self = kept;
        own
    }

    /// Takes every change back out of the tables, last first. Counts stay raised.
    #[cold]
    pub(super) fn undo(&mut self, tables: &mut [TableState]) {
        for index in (0..self.len()).rev() {
            let entry = self.entry(index);
            let TableState { info, store, .. } = &mut tables[entry.table as usize];
            // A truncate is logged after a delete of each row, and those put the rows back.
            if info.is_event_stream() || entry.kind == Kind::Truncate {
                continue;
            }
            let (layout, hint) = (&info.layout, self.changes[index].was_behind);
            let place = Placement::ByPriority { hint };
            match store.probe(layout, entry.row()) {
                Probe::Found(at) if entry.kind == Kind::Insert => store.remove(layout, at),
                Probe::Found(at) => store.replace(layout, at.cell, entry.old, hint),
                Probe::Vacant(at) => _ = store.insert(layout, at, entry.old, place),
            }
        }
        self.clear();
    }
}
