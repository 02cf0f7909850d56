//! Blocks of one change. [`OpenBlock`] says what each change does.
//!
//! If the ring has room, nothing can fail once such a change has been checked. Its delta then goes
//! straight into the ring, with no log to undo it from.

use deltabus_journal::Vacancy;

use super::change::{Change, Put, Sink};
use super::draft::table_of;
use super::{OpenBlock, Writer};
use crate::entry::Entry;
use crate::row::Exact;
use crate::storage::TableState;
use crate::table::Handle;
use crate::{Decimal, EventStream, OrderRow, Position, Result, Row, RowType, Table, Timestamp};

/// The longest row that goes straight into the ring.
const MAX_ROW_WORDS: usize = 16;

/// A block of the one delta that it is given.
struct Direct<'w> {
    vacancy: Vacancy<'w>,
    time: Option<Timestamp>,
    published_count: &'w mut u64,
}

impl Sink for Direct<'_> {
    #[inline(always)]
    fn push(self, entry: Entry<'_>, _: u32) {
        let (mut payload, old, new) =
            ([0; 1 + 2 * MAX_ROW_WORDS], entry.old.len(), entry.new.len());
        payload[0] = entry.short_header();
        payload[1..][..old].copy_from_slice(entry.old);
        payload[1 + old..][..new].copy_from_slice(entry.new);
        *self.published_count = entry.count;
        let time = self.time.unwrap_or_else(Timestamp::now);
        self.vacancy.append(time.as_nanos(), &payload[..1 + old + new]);
    }
}

impl Writer {
    /// Counts an attempt that is a block by itself, unless it needs an open block.
    #[inline(always)]
    #[track_caller]
    fn attempt_alone<R: RowType>(
        &mut self,
        handle: Handle,
    ) -> Option<Change<'_, Exact<'_, R>, Direct<'_>>> {
        let (table, words) = (table_of(&mut self.draft.tables, handle), R::BYTES.div_ceil(8));
        let is_simple = words <= MAX_ROW_WORDS
            && Entry::has_short_header(handle.id, table.count + 1, words)
            && self.listeners.is_empty();
        let vacancy = is_simple.then(|| self.journal.vacancy(1 + 2 * words))??;
        table.attempt_exact(|published_count| Direct { vacancy, time: self.time, published_count })
    }

    #[doc(hidden)]
    #[inline(always)]
    #[track_caller]
    pub fn put<R: RowType>(
        &mut self,
        table: Table<R>,
        row: R::Input<'_>,
        put: Put,
    ) -> Result<Position> {
        match self.attempt_alone::<R>(table.0) {
            Some(change) => change.put(R::words(row).as_mut(), put)?,
            None => self.in_block(move |block| block.put(table, row, put))?,
        }
        Ok(self.position())
    }

    #[inline(never)]
    fn in_block<T>(&mut self, change: impl FnOnce(&mut OpenBlock<'_>) -> Result<T>) -> Result<T> {
        Ok(self.block(change)?.1)
    }

    /// Adds a row. It is an error if its key is taken.
    #[inline]
    #[track_caller]
    pub fn insert<R: RowType>(&mut self, table: Table<R>, row: R::Input<'_>) -> Result<Position> {
        self.put(table, row, Put::Insert)
    }

    /// Replaces the row with the same key. It is an error if there is none.
    #[inline]
    #[track_caller]
    pub fn update<R: RowType>(&mut self, table: Table<R>, row: R::Input<'_>) -> Result<Position> {
        self.put(table, row, Put::Update)
    }

    /// Adds a row, or replaces the one with the same key.
    #[inline]
    #[track_caller]
    pub fn upsert<R: RowType>(&mut self, table: Table<R>, row: R::Input<'_>) -> Result<Position> {
        self.put(table, row, Put::Upsert)
    }

    /// Changes the row that has `key`. It is an error if there is none.
    #[inline]
    pub fn modify<R: Row>(
        &mut self,
        table: Table<R>,
        key: &R::Key,
        change: impl FnOnce(&mut R),
    ) -> Result<Position> {
        Ok(self.block(|block| block.modify(table, key, change))?.0)
    }

    /// Removes the row that has `key`, and tells whether there was one.
    #[inline]
    #[track_caller]
    pub fn delete<R: RowType>(&mut self, table: Table<R>, key: &R::Key) -> Result<bool> {
        match self.attempt_alone::<R>(table.0) {
            Some(change) => Ok(change.delete::<R>(key)? > 0),
            None => self.in_block(|block| Ok(block.delete(table, key)?.is_some())),
        }
    }

    /// Removes the row that has `key`. It is an error if there is none.
    #[inline]
    pub fn delete_strict<R: RowType>(&mut self, table: Table<R>, key: &R::Key) -> Result<Position> {
        Ok(self.block(|block| block.delete_strict(table, key).map(drop))?.0)
    }

    /// Removes every row that `matches`, and tells how many.
    pub fn delete_where<R: RowType>(
        &mut self,
        table: Table<R>,
        matches: impl FnMut(&R::Output<'_>) -> bool,
    ) -> Result<usize> {
        self.in_block(|block| block.delete_where(table, matches))
    }

    /// Takes `size` off an order or removes it, and gives it as it was, if there was one.
    #[inline]
    #[track_caller]
    pub fn reduce<R: OrderRow>(
        &mut self,
        orders: Table<R>,
        key: &(u32, u64),
        size: Decimal,
    ) -> Result<Option<R>> {
        match self.attempt_alone::<R>(orders.0) {
            Some(change) => change.reduce_exact(key, size),
            None => self.in_block(|block| block.reduce(orders, key, size)),
        }
    }

    /// Adds an event.
    #[inline]
    #[track_caller]
    pub fn emit<R: RowType>(
        &mut self,
        stream: EventStream<R>,
        event: R::Input<'_>,
    ) -> Result<Position> {
        match self.attempt_alone::<R>(stream.0) {
            Some(change) => change.emit(R::words(event).as_ref()),
            None => self.in_block(move |block| block.emit(stream, event))?,
        }
        Ok(self.position())
    }

    /// Removes every row, with one delta.
    pub fn truncate<R: RowType>(&mut self, table: Table<R>) -> Result<Position> {
        if !self.listeners.is_empty() {
            return Ok(self.block(|block| block.truncate(table))?.0);
        }
        // Nothing can fail once this is published, so no copy of the rows is kept for undoing it.
        let TableState { info, store, count, published_count, .. } = self.draft.table(table.0);
        *count += 1;
        let payload = Entry::truncate(table.0.id, *count).long_header();
        self.journal.append(self.time.unwrap_or_else(Timestamp::now).as_nanos(), &payload)?;
        *published_count = *count;
        store.clear(&info.layout);
        Ok(self.position())
    }
}
