//! The writer's tables with the open block's changes in them. It turns typed rows and keys into words.

use deltabus_journal::PartitionName;

use super::attempt::{Attempt, Put, missing_key};
use super::handover::Handover;
use super::log::Log;
use crate::by_id::ById;
use crate::handle::Handle;
use crate::row::{Codec, Exact, Shape};
use crate::storage::Found;
use crate::table::TableState;
use crate::{Decimal, Error, Result, Row, RowType};

#[derive(Debug)]
pub(crate) struct Draft {
    pub(super) tables: ById<TableState>,
    pub(super) log: Log,
    /// What the payload has before its deltas: dependencies, and then declarations.
    pub(super) preamble: Vec<u64>,
    /// The first change that failed. It fails the block even if the caller ignores it.
    pub(super) failure: Option<Error>,
    /// The tables whose listeners have had the open block's deltas.
    pub(super) sealed: Vec<u32>,
    pub(super) partition: PartitionName,
    pub(super) partition_tag: u64,
    /// Whether its blocks must follow from the rows alone, and not from where those lie.
    pub(crate) is_replayable: bool,
    scratch: Vec<u64>,
    /// A dry run has none.
    pub(super) handover: Option<Handover>,
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.hand_over();
    }
}

/// What a delete found.
pub(super) enum Removed<R: RowType> {
    Nothing,
    /// A row that is exactly an `R`.
    Exact(R::Words),
    /// A row of so many words, which is last in the log.
    Logged {
        words: usize,
    },
}

#[inline(always)]
#[track_caller]
pub(super) fn table_of(tables: &mut ById<TableState>, handle: Handle) -> &mut TableState {
    let table = tables.get_mut(handle.id as usize).filter(|table| table.info.tag == handle.tag);
    table
        .expect("this handle is of a table that is dropped or rolled back, or in another partition")
}

impl Draft {
    pub(super) fn new(
        tables: ById<TableState>,
        partition: PartitionName,
        partition_tag: u64,
    ) -> Self {
        Self {
            tables,
            log: Log::new(),
            preamble: Vec::new(),
            failure: None,
            sealed: Vec::with_capacity(8),
            partition,
            partition_tag,
            is_replayable: false,
            scratch: Vec::with_capacity(1 << 6),
            handover: None,
        }
    }

    /// Leaves the next writer the counts of attempts, once.
    pub(super) fn hand_over(&mut self) {
        self.handover.take().into_iter().for_each(|handover| handover.leave(&self.tables));
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn table(&mut self, handle: Handle) -> &mut TableState {
        table_of(&mut self.tables, handle)
    }

    #[inline(always)]
    #[track_caller]
    fn attempt_exact<R: RowType>(&mut self, handle: Handle) -> Option<Attempt<'_, Exact<'_, R>>> {
        table_of(&mut self.tables, handle).attempt_exact(&mut self.log)
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn put<R: RowType>(
        &mut self,
        handle: Handle,
        row: R::Input<'_>,
        put: Put,
    ) -> Result<bool> {
        match self.attempt_exact::<R>(handle) {
            Some(attempt) => attempt.put(R::words(row).as_mut(), put),
            None => self.put_inexact::<R>(handle, (row, put)),
        }
    }

    /// Puts a row that is not all there is to the table's rows. The pair is a copy, so that the caller's
    /// own row can stay in registers.
    #[inline(never)]
    fn put_inexact<R: RowType>(
        &mut self,
        handle: Handle,
        (row, put): (R::Input<'_>, Put),
    ) -> Result<bool> {
        let Self { tables, log, scratch: words, .. } = self;
        let table = &mut tables[handle.id as usize];
        table.count += 1;
        let TableState { info, store, count, .. } = &*table;
        let layout = &info.layout;
        let known = handle.fields as usize;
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
            && let Some(at) = store.probe(layout, words).found()
        {
            R::encode(row, layout, known, Some(store.row(layout, at.cell)), words)?;
        }
        table.resume(log).put(words, put)
    }

    /// Counts an attempt on the row with `key`, which must be there.
    #[track_caller]
    pub(super) fn find<R: RowType>(&mut self, handle: Handle, key: &R::Key) -> Result<Found> {
        let table = self.table(handle);
        table.count += 1;
        let TableState { info, store, .. } = table;
        let probe = R::probe(key, &info.layout)?;
        let found = store.probe(&info.layout, probe.as_ref()).found();
        found.ok_or_else(|| missing_key(info, probe.as_ref().to_vec()))
    }

    /// Replaces the row that was just found by one that may have another key.
    pub(super) fn replace_at<R: RowType>(
        &mut self,
        handle: Handle,
        at: Found,
        row: R::Input<'_>,
    ) -> Result<()> {
        let Self { tables, log, scratch: words, .. } = self;
        let table = &mut tables[handle.id as usize];
        let layout = &table.info.layout;
        let old = table.store.row(&table.info.layout, at.cell);
        R::encode(row, layout, handle.fields as usize, Some(old), words)?;
        words[..layout.prefix].copy_from_slice(&old[..layout.prefix]);
        let mut put = Put::Update;
        if !layout.same_key(old, words) {
            table.resume(&mut *log).remove(at);
            table.count += 1;
            put = Put::Insert;
        }
        table.resume(log).put(words, put).map(drop)
    }

    /// Removes the row with `key`, if there is one.
    #[inline(always)]
    #[track_caller]
    pub(super) fn delete_key<R: RowType>(
        &mut self,
        handle: Handle,
        key: &R::Key,
    ) -> Result<Removed<R>> {
        let table = self.table(handle);
        let probe = R::probe(key, &table.info.layout).inspect_err(|_| table.count += 1)?;
        Ok(self.delete::<R>(handle, probe))
    }

    /// Removes the row with the key in `probe`, as [`delete_key`](Self::delete_key) does.
    #[inline(always)]
    #[track_caller]
    pub(super) fn delete<R: RowType>(&mut self, handle: Handle, mut probe: R::Words) -> Removed<R> {
        let Some(attempt) = self.attempt_exact::<R>(handle) else {
            return self.delete_inexact(handle, probe);
        };
        let Some(at) = attempt.find(probe.as_ref()) else { return Removed::Nothing };
        probe.as_mut().copy_from_slice(attempt.row(at));
        attempt.remove(at);
        Removed::Exact(probe)
    }

    #[inline(never)]
    fn delete_inexact<R: RowType>(&mut self, handle: Handle, probe: R::Words) -> Removed<R> {
        let attempt = self.tables[handle.id as usize].attempt(&mut self.log);
        let Some(at) = attempt.find(probe.as_ref()) else { return Removed::Nothing };
        let words = attempt.row(at).len();
        attempt.remove(at);
        Removed::Logged { words }
    }

    /// Removes the rows that match, in the order of their slots or, if that `is_sorted`, of their words.
    #[track_caller]
    pub(super) fn delete_where<R: RowType>(
        &mut self,
        handle: Handle,
        is_sorted: bool,
        mut matches: impl FnMut(&R::Output<'_>) -> bool,
    ) -> usize {
        let Self { tables, log, scratch: slots, .. } = self;
        let table = table_of(tables, handle);
        let mut remove = |table: &mut TableState, slot| {
            let at = table.store.locate(&table.info.layout, slot);
            table.attempt(log).remove(at);
        };
        let (mut from, mut removed) = (0, 0);
        slots.clear();
        while let Some(slot) = table.store.slots.slab.next_in_use(from) {
            let layout = &table.info.layout;
            from = slot + 1;
            if matches(&R::decode(table.store.row(layout, slot), layout)) {
                if is_sorted {
                    slots.push(slot.into());
                } else {
                    remove(table, slot);
                }
                removed += 1;
            }
        }
        slots.sort_unstable_by_key(|&slot| table.store.row(&table.info.layout, slot as u32));
        slots.iter().for_each(|&slot| remove(table, slot as u32));
        table.count += u64::from(removed == 0);
        removed
    }

    /// Takes `size` off the order with the key in `probe`, and gives it as it was.
    #[inline]
    #[track_caller]
    pub(super) fn reduce<R: Row>(
        &mut self,
        handle: Handle,
        probe: R::Words,
        size: Decimal,
    ) -> Result<Option<R>> {
        match self.attempt_exact::<R>(handle) {
            Some(attempt) => attempt.reduce_exact(probe, size),
            None => self.reduce_inexact(handle, probe, size),
        }
    }

    #[inline(never)]
    fn reduce_inexact<R: Row>(
        &mut self,
        handle: Handle,
        probe: R::Words,
        size: Decimal,
    ) -> Result<Option<R>> {
        let attempt = self.tables[handle.id as usize].attempt(&mut self.log);
        let Some(at) = attempt.find(probe.as_ref()) else { return Ok(None) };
        self.scratch.clear();
        self.scratch.extend_from_slice(attempt.row(at));
        let old = R::decode(&self.scratch, attempt.layout());
        attempt.reduce(at, &mut self.scratch, size).map(|()| Some(old))
    }

    #[inline]
    #[track_caller]
    pub(super) fn emit<R: RowType>(&mut self, handle: Handle, row: R::Input<'_>) -> Result<()> {
        if let Some(attempt) = self.attempt_exact::<R>(handle) {
            attempt.emit(R::words(row).as_ref());
        } else {
            let attempt = self.tables[handle.id as usize].attempt(&mut self.log);
            R::encode(row, attempt.layout(), handle.fields as usize, None, &mut self.scratch)?;
            attempt.emit(&self.scratch);
        }
        Ok(())
    }

    /// Makes the block fail at its commit.
    #[cold]
    pub(super) fn fail(&mut self, error: Error) -> Error {
        self.failure.get_or_insert_with(|| error.clone());
        error
    }

    /// Ends the block without publishing it.
    #[cold]
    pub(super) fn roll_back(&mut self) {
        self.log.undo(&mut self.tables);
        self.preamble.clear();
        self.failure = None;
        self.sealed.clear();
    }
}
