//! The changes that a block can make.

use std::marker::PhantomData;

use super::draft::{Draft, Put, missing_key};
use crate::entry::Entry;
use crate::rows::Source;
use crate::storage::{Found, NONE, TableState};
use crate::table::Handle;
use crate::{Decimal, Error, EventStream, Order, OrderRow, Result, Row, RowType, Rows, Table};

/// Where an [`OpenBlock`] is used: `()` in a block's own closure, or the row type of the table
/// whose listener has it.
pub trait Scope: sealed::Sealed {
    #[doc(hidden)]
    const LISTENS_TO: Option<&'static str>;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for () {}
    impl<R: crate::RowType> Sealed for R {}
}

impl Scope for () {
    const LISTENS_TO: Option<&'static str> = None;
}

impl<R: RowType> Scope for R {
    const LISTENS_TO: Option<&'static str> = Some(R::IDENTITY);
}

/// Stops the build if a listener touches a table with the row type of its own.
#[inline]
const fn forbid_own_table<S: Scope, R: RowType>() {
    const {
        if let Some(listened) = S::LISTENS_TO {
            let (a, b, mut same) = (listened.as_bytes(), R::IDENTITY.as_bytes(), 0);
            while same < a.len() && same < b.len() && a[same] == b[same] {
                same += 1;
            }
            assert!(
                a.is_empty() || same != a.len() || same != b.len(),
                "Accessing a table downstream of its table delta stream is forbidden"
            );
        }
    }
}

/// A block that is being written. It reads its own changes, and nobody else sees any of them until
/// all are published. If one fails, the whole block fails, even if the error is ignored.
#[derive(Debug)]
pub struct OpenBlock<'w, S = ()> {
    draft: &'w mut Draft,
    scope: PhantomData<fn() -> S>,
}

impl<'w, S: Scope> OpenBlock<'w, S> {
    #[inline]
    pub(super) fn new(draft: &'w mut Draft) -> Self {
        Self { draft, scope: PhantomData }
    }

    /// A table's rows, with the block's changes so far.
    ///
    /// # Panics
    /// If a listener of a [`Dynamic`](crate::Dynamic) table, which the build cannot check, reads
    /// that table.
    #[inline]
    #[track_caller]
    pub fn rows<R: RowType>(&self, table: Table<R>) -> Rows<'_, R> {
        forbid_own_table::<S, R>();
        assert!(
            S::LISTENS_TO.is_none() || self.draft.sealed.last() != Some(&table.0.id),
            "Accessing a table downstream of its table delta stream is forbidden"
        );
        Rows::find(&self.draft.tables, self.draft.partition_tag, table.0, Source::Live)
    }

    /// Adds a row. It is an error if its key is taken.
    #[inline]
    #[track_caller]
    pub fn insert<R: RowType>(&mut self, table: Table<R>, row: R::Input<'_>) -> Result<()> {
        self.change(table, |draft| draft.put::<R>(table.0, row, Put::Insert))
    }

    /// Replaces the row with the same key. It is an error if there is none.
    #[inline]
    #[track_caller]
    pub fn update<R: RowType>(&mut self, table: Table<R>, row: R::Input<'_>) -> Result<()> {
        self.change(table, |draft| draft.put::<R>(table.0, row, Put::Update))
    }

    /// Adds a row, or replaces the one with the same key.
    #[inline]
    #[track_caller]
    pub fn upsert<R: RowType>(&mut self, table: Table<R>, row: R::Input<'_>) -> Result<()> {
        self.change(table, |draft| draft.put::<R>(table.0, row, Put::Upsert))
    }

    /// Replaces the row that has `key` by `row`. It is an error if there is none. If `row` has
    /// another key, that is a delete and an insert. In a table without a key, the row keeps its id.
    #[track_caller]
    pub fn replace<R: RowType>(
        &mut self,
        table: Table<R>,
        key: &R::Key,
        row: R::Input<'_>,
    ) -> Result<()> {
        self.change(table, |draft| {
            let at = find_or_fail::<R>(draft, table.0, key)?;
            draft.replace_at::<R>(table.0, at, row)
        })
    }

    /// Changes the row that has `key`, as [`replace`](Self::replace) does.
    #[track_caller]
    pub fn modify<R: Row>(
        &mut self,
        table: Table<R>,
        key: &R::Key,
        change: impl FnOnce(&mut R),
    ) -> Result<()> {
        self.change(table, |draft| {
            let at = find_or_fail::<R>(draft, table.0, key)?;
            let TableState { info, store, .. } = draft.table(table.0);
            let mut row = R::decode(store.row(&info.layout, at.cell), &info.layout);
            change(&mut row);
            draft.replace_at::<R>(table.0, at, row)
        })
    }

    /// Removes the row that has `key`, and gives it. If there is none, that is no error.
    #[inline]
    #[track_caller]
    pub fn delete<R: RowType>(
        &mut self,
        table: Table<R>,
        key: &R::Key,
    ) -> Result<Option<R::Output<'_>>> {
        let at = self.change(table, |draft| find::<R>(draft, table.0, key))?;
        Ok(at.map(|at| self.draft.remove::<R>(table.0.id, at)))
    }

    /// Removes the row that has `key`, and gives it. It is an error if there is none.
    #[inline]
    #[track_caller]
    pub fn delete_strict<R: RowType>(
        &mut self,
        table: Table<R>,
        key: &R::Key,
    ) -> Result<R::Output<'_>> {
        let at = self.change(table, |draft| find_or_fail::<R>(draft, table.0, key))?;
        Ok(self.draft.remove::<R>(table.0.id, at))
    }

    /// Removes every row that `matches`, each with a delta of its own, and tells how many.
    #[track_caller]
    pub fn delete_where<R: RowType>(
        &mut self,
        table: Table<R>,
        mut matches: impl FnMut(&R::Output<'_>) -> bool,
    ) -> Result<usize> {
        self.change(table, |draft| {
            let (mut from, mut removed) = (0, 0);
            while let TableState { info, store, count } = draft.table(table.0)
                && let Some(slot) = store.slots.next_in_use(from)
            {
                from = slot + 1;
                if matches(&R::decode(store.row(&info.layout, slot), &info.layout)) {
                    *count += 1;
                    removed += 1;
                    let at = store.locate(&info.layout, slot);
                    draft.remove::<R>(table.0.id, at);
                }
            }
            if removed == 0 {
                draft.attempt(table.0);
            }
            Ok(removed)
        })
    }

    /// Removes every row, with one delta that has neither an old row nor a new one.
    #[track_caller]
    pub fn truncate<R: RowType>(&mut self, table: Table<R>) -> Result<()> {
        let count = self.draft.table(table.0).count + 1;
        // The deletes are there to be undone. The truncate swallows them, and their counts.
        self.delete_where(table, |_| true)?;
        self.draft.table(table.0).count = count;
        self.draft.log.push(Entry::truncate(table.0.id, count), NONE);
        Ok(())
    }

    /// Takes `size` off an order, which keeps its place, or removes it if nothing would be left.
    /// It gives the order as it was. If there is none, that is no error.
    #[inline]
    #[track_caller]
    pub fn reduce<R: OrderRow>(
        &mut self,
        orders: Table<R>,
        key: &(u32, u64),
        size: Decimal,
    ) -> Result<Option<R>> {
        self.change(orders, |draft| {
            let Some(at) = find::<R>(draft, orders.0, key)? else { return Ok(None) };
            let TableState { info, store, .. } = draft.table(orders.0);
            let old = R::decode(store.row(&info.layout, at.cell), &info.layout);
            let resting = old.order().size;
            match resting.checked_sub(size) {
                _ if size >= resting => _ = draft.remove::<R>(orders.0.id, at),
                Some(left) if size >= Decimal::ZERO => {
                    draft.edit(orders.0.id, at, |row| Order::of_mut(row).size = left);
                }
                _ => {
                    return Err(Error::Invalid(format!(
                        "cannot take {size} off a size of {resting}"
                    )));
                }
            }
            Ok(Some(old))
        })
    }

    /// Adds an event. Events never coalesce.
    #[inline]
    #[track_caller]
    pub fn emit<R: RowType>(&mut self, stream: EventStream<R>, event: R::Input<'_>) -> Result<()> {
        let result = self.draft.emit::<R>(stream.0, event);
        self.remember(result)
    }

    #[inline(always)]
    fn change<R: RowType, T>(
        &mut self,
        table: Table<R>,
        change: impl FnOnce(&mut Draft) -> Result<T>,
    ) -> Result<T> {
        forbid_own_table::<S, R>();
        let result = if S::LISTENS_TO.is_some() && self.draft.sealed.contains(&table.0.id) {
            self.draft.attempt(table.0);
            Err(Error::Downstream { table: self.draft.table(table.0).info.name().into() })
        } else {
            change(self.draft)
        };
        self.remember(result)
    }

    #[inline(always)]
    fn remember<T>(&mut self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.draft.fail(error))
    }
}

/// Counts an attempt on the row with `key`, and looks for it.
#[inline(always)]
fn find<R: RowType>(draft: &mut Draft, handle: Handle, key: &R::Key) -> Result<Option<Found>> {
    draft.attempt(handle);
    let TableState { info, store, .. } = draft.table(handle);
    Ok(store.probe(&info.layout, R::probe(key, &info.layout)?.as_ref()).found())
}

#[inline(always)]
fn find_or_fail<R: RowType>(draft: &mut Draft, handle: Handle, key: &R::Key) -> Result<Found> {
    match find::<R>(draft, handle, key)? {
        Some(at) => Ok(at),
        None => {
            let info = &draft.table(handle).info;
            Err(missing_key(info, R::probe(key, &info.layout)?.as_ref()))
        }
    }
}
