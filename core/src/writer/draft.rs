//! The writer's tables with the open block's changes in them: every change, on words.

use super::log::Log;
use crate::book::Placement;
use crate::entry::Entry;
use crate::storage::{Found, MAX_CELLS, NONE, Probe, TableState};
use crate::table::Handle;
use crate::{Error, Order, Result, RowType, TableInfo};

/// What a change demands of its key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Put {
    Insert,
    Update,
    Upsert,
}

#[derive(Debug)]
pub(super) struct Draft {
    pub(super) tables: Vec<TableState>,
    /// The most rows that each table takes.
    pub(super) limits: Vec<usize>,
    pub(super) log: Log,
    /// The first change that failed. It dooms the block even if the caller ignores it.
    pub(super) failure: Option<Error>,
    /// The tables whose listeners have had the open block's deltas.
    pub(super) sealed: Vec<u32>,
    pub(super) partition_tag: u64,
    scratch: Vec<u64>,
}

impl Draft {
    pub(super) fn new(tables: Vec<TableState>, partition_tag: u64) -> Self {
        Self {
            limits: vec![MAX_CELLS; tables.len()],
            tables,
            log: Log::new(),
            failure: None,
            sealed: Vec::with_capacity(8),
            partition_tag,
            scratch: Vec::with_capacity(1 << 6),
        }
    }

    #[inline]
    #[track_caller]
    pub(super) fn table(&mut self, handle: Handle) -> &mut TableState {
        let table =
            self.tables.get_mut(handle.id as usize).filter(|table| table.info.tag == handle.tag);
        table.expect("this handle is of a table in another partition")
    }

    /// Counts an attempt, and gives its `modifyCount`.
    #[inline]
    #[track_caller]
    pub(super) fn attempt(&mut self, handle: Handle) -> u64 {
        let table = self.table(handle);
        table.count += 1;
        table.count
    }

    #[inline]
    #[track_caller]
    pub(super) fn put<R: RowType>(
        &mut self,
        handle: Handle,
        row: R::Input<'_>,
        put: Put,
    ) -> Result<()> {
        self.attempt(handle);
        match R::exact(row, &self.table(handle).info.layout) {
            Some(mut words) => self.put_words(handle.id, words.as_mut(), put),
            None => self.put_inexact::<R>(handle, row, put),
        }
    }

    /// Puts a row that is not all there is to the table's rows.
    #[inline(never)]
    fn put_inexact<R: RowType>(
        &mut self,
        handle: Handle,
        row: R::Input<'_>,
        put: Put,
    ) -> Result<()> {
        self.with_scratch(|draft, words| {
            let TableState { info, store, count } = &draft.tables[handle.id as usize];
            let (layout, known) = (&info.layout, handle.fields as usize);
            if layout.prefix > 0 && put == Put::Update {
                let table = info.name();
                return Err(Error::Invalid(format!(
                    "table {table} has no key; replace a row by its id"
                )));
            }
            R::encode(row, layout, known, None, words)?;
            // No two attempts have the same count, so it serves as the id of a new row.
            words[..layout.prefix].fill(*count);
            if known < info.schema().fields().len()
                && let Probe::Found(at) = store.probe(layout, words)
            {
                R::encode(row, layout, known, Some(store.row(layout, at.cell)), words)?;
            }
            draft.put_words(handle.id, words, put)
        })
    }

    /// Replaces the row at `at` by one that may have another key. The attempt has been counted.
    pub(super) fn replace_at<R: RowType>(
        &mut self,
        handle: Handle,
        at: Found,
        row: R::Input<'_>,
    ) -> Result<()> {
        self.with_scratch(|draft, words| {
            let TableState { info, store, .. } = &draft.tables[handle.id as usize];
            let (layout, old) = (&info.layout, store.row(&info.layout, at.cell));
            R::encode(row, layout, handle.fields as usize, Some(old), words)?;
            words[..layout.prefix].copy_from_slice(&old[..layout.prefix]);
            if layout.same_key(old, words) {
                return draft.put_words(handle.id, words, Put::Update);
            }
            draft.remove::<R>(handle.id, at);
            draft.attempt(handle);
            draft.put_words(handle.id, words, Put::Insert)
        })
    }

    #[inline]
    fn with_scratch<T>(&mut self, work: impl FnOnce(&mut Self, &mut Vec<u64>) -> T) -> T {
        let mut words = std::mem::take(&mut self.scratch);
        let result = work(self, &mut words);
        self.scratch = words;
        result
    }

    /// The attempt has been counted.
    #[inline(always)]
    fn put_words(&mut self, id: u32, new: &mut [u64], put: Put) -> Result<()> {
        let TableState { info, store, count } = &mut self.tables[id as usize];
        let layout = &info.layout;
        if layout.orders && !Order::of(new).is_valid() {
            return Err(invalid_order(info, *Order::of(new)));
        }
        match store.probe(layout, new) {
            Probe::Vacant(_) if put == Put::Update => Err(missing_key(info, new)),
            Probe::Found(_) if put == Put::Insert => Err(duplicate_key(info, new)),
            Probe::Found(at) => {
                self.replace(id, at, new);
                Ok(())
            }
            Probe::Vacant(at) => {
                let capacity = self.limits[id as usize];
                if store.slots.len() >= capacity {
                    return Err(table_full(info, capacity));
                }
                if let Some(priority) = store.insert(layout, at, new, Placement::Back) {
                    Order::of_mut(new).priority = priority;
                }
                self.log.push(Entry::change(id, *count, &[], new), NONE);
                Ok(())
            }
        }
    }

    /// Replaces a row by a valid one with the same key. The attempt has been counted.
    #[inline(always)]
    fn replace(&mut self, id: u32, at: Found, new: &mut [u64]) {
        let TableState { info, store, count } = &mut self.tables[id as usize];
        let layout = &info.layout;
        let (old, mut place) = (store.row(layout, at.cell), Placement::BY_PRIORITY);
        if layout.orders {
            let (old, new) = (Order::of(old), Order::of_mut(new));
            new.priority = old.priority;
            if !new.is_at_level_of(old) || new.size > old.size {
                place = Placement::Back;
            }
        }
        if old != new {
            self.log.push(Entry::change(id, *count, old, new), store.ahead_of(at.cell));
            if let Some(priority) = store.replace(layout, at.cell, new, place) {
                Order::of_mut(self.log.last_row_mut(new.len())).priority = priority;
            }
        }
    }

    /// Runs `change` on a copy of the row at `at`, and replaces the row by it.
    #[inline]
    pub(super) fn edit(&mut self, id: u32, at: Found, change: impl FnOnce(&mut [u64])) {
        self.with_scratch(|draft, words| {
            let TableState { info, store, .. } = &draft.tables[id as usize];
            words.clear();
            words.extend_from_slice(store.row(&info.layout, at.cell));
            change(words);
            draft.replace(id, at, words);
        });
    }

    /// Removes a row, and gives it. The attempt has been counted.
    #[inline(always)]
    pub(super) fn remove<R: RowType>(&mut self, id: u32, at: Found) -> R::Output<'_> {
        let TableState { info, store, count } = &mut self.tables[id as usize];
        let old = store.row(&info.layout, at.cell);
        let words = old.len();
        self.log.push(Entry::change(id, *count, old, &[]), store.ahead_of(at.cell));
        store.remove(&info.layout, at);
        R::decode(self.log.last_row_mut(words), &info.layout)
    }

    #[inline]
    #[track_caller]
    pub(super) fn emit<R: RowType>(&mut self, handle: Handle, row: R::Input<'_>) -> Result<()> {
        let count = self.attempt(handle);
        let layout = &self.tables[handle.id as usize].info.layout;
        match R::exact(row, layout) {
            Some(words) => {
                self.log.push(Entry::change(handle.id, count, &[], words.as_ref()), NONE);
            }
            None => {
                R::encode(row, layout, handle.fields as usize, None, &mut self.scratch)?;
                self.log.push(Entry::change(handle.id, count, &[], &self.scratch), NONE);
            }
        }
        Ok(())
    }

    /// Dooms the block.
    #[cold]
    pub(super) fn fail(&mut self, error: Error) -> Error {
        self.failure.get_or_insert_with(|| error.clone());
        error
    }

    /// Ends the block without publishing it.
    #[cold]
    pub(super) fn roll_back(&mut self) {
        self.log.undo(&mut self.tables);
        self.failure = None;
        self.sealed.clear();
    }
}

#[cold]
pub(super) fn missing_key(table: &TableInfo, row: &[u64]) -> Error {
    Error::MissingKey { table: table.name().into(), key: table.describe_key(row) }
}

#[cold]
fn duplicate_key(table: &TableInfo, row: &[u64]) -> Error {
    Error::DuplicateKey { table: table.name().into(), key: table.describe_key(row) }
}

#[cold]
fn table_full(table: &TableInfo, capacity: usize) -> Error {
    Error::TableFull { table: table.name().into(), capacity }
}

#[cold]
fn invalid_order(table: &TableInfo, Order { id, side, size, .. }: Order) -> Error {
    Error::Invalid(format!(
        "order {id} in {} has side {side:?} and size {size}; it needs to be a bid or an ask, with \
         a size above zero",
        table.name()
    ))
}
