//! Blocks of one change. [`OpenBlock`](super::OpenBlock) says what each change does.

use super::Writer;
use crate::entry::Entry;
use crate::storage::TableState;
use crate::{Decimal, EventStream, OrderRow, Position, Result, Row, RowType, Table, Timestamp};

impl Writer {
    /// Adds a row. It is an error if its key is taken.
    #[inline]
    pub fn insert<R: RowType>(&mut self, table: Table<R>, row: R::Input<'_>) -> Result<Position> {
        Ok(self.block(|block| block.insert(table, row))?.0)
    }

    /// Replaces the row with the same key. It is an error if there is none.
    #[inline]
    pub fn update<R: RowType>(&mut self, table: Table<R>, row: R::Input<'_>) -> Result<Position> {
        Ok(self.block(|block| block.update(table, row))?.0)
    }

    /// Adds a row, or replaces the one with the same key.
    #[inline]
    pub fn upsert<R: RowType>(&mut self, table: Table<R>, row: R::Input<'_>) -> Result<Position> {
        Ok(self.block(|block| block.upsert(table, row))?.0)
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
    pub fn delete<R: RowType>(&mut self, table: Table<R>, key: &R::Key) -> Result<bool> {
        Ok(self.block(|block| Ok(block.delete(table, key)?.is_some()))?.1)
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
        Ok(self.block(|block| block.delete_where(table, matches))?.1)
    }

    /// Takes `size` off an order or removes it, and gives it as it was, if there was one.
    #[inline]
    pub fn reduce<R: OrderRow>(
        &mut self,
        orders: Table<R>,
        key: &(u32, u64),
        size: Decimal,
    ) -> Result<Option<R>> {
        Ok(self.block(|block| block.reduce(orders, key, size))?.1)
    }

    /// Adds an event.
    #[inline]
    pub fn emit<R: RowType>(
        &mut self,
        stream: EventStream<R>,
        event: R::Input<'_>,
    ) -> Result<Position> {
        Ok(self.block(|block| block.emit(stream, event))?.0)
    }

    /// Removes every row, with one delta.
    pub fn truncate<R: RowType>(&mut self, table: Table<R>) -> Result<Position> {
        if !self.listeners.is_empty() {
            return Ok(self.block(|block| block.truncate(table))?.0);
        }
        // Nothing can fail once this is published, so no copy of the rows is kept for undoing it.
        let payload = Entry::truncate(table.0.id, self.draft.attempt(table.0)).long_header();
        self.journal.append(self.time.unwrap_or_else(Timestamp::now).as_nanos(), &payload)?;
        let TableState { info, store, .. } = self.draft.table(table.0);
        store.clear(&info.layout);
        Ok(self.position())
    }
}
