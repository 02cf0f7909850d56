//! The one writer of a partition.
//!
//! A change goes from [`Writer::upsert`] to the ring through these files, in this order:
//!
//! 1. `single.rs`: makes a block of the one change, with `run_block` in this file.
//! 2. `open_block.rs`: passes the change on, and fails the block if the change fails.
//! 3. `draft.rs`: finds the table, and turns the row into words.
//! 4. `attempt.rs`: checks the key, changes `table/store.rs`, and adds the delta to `log.rs`.
//! 5. This file: `commit` appends the log to the journal, which copies it into the ring. A block that
//!    may change a key twice first goes through `coalesce.rs`, and one with listeners through those.

mod options;
mod clock;
mod time;
mod log;
mod coalesce;
mod unique;
mod attempt;
mod handover;
mod draft;
mod open_block;
mod listeners;
// These build on `Writer`, below.
mod single;
mod prefetch;
mod batch;
mod declare;
mod transaction;
mod index;
mod turns;
mod lifecycle;
mod standby;

use std::sync::Arc;

use deltabus_journal::Partition;

pub use self::attempt::Put;
pub use self::batch::{BatchError, Edit};
use self::coalesce::Coalescer;
pub(crate) use self::declare::Relation;
pub(crate) use self::draft::Draft;
use self::listeners::Listeners;
pub use self::open_block::{OpenBlock, Scope};
pub use self::options::{TableOptions, WriterOptions};
pub use self::prefetch::Upcoming;
pub use self::standby::Standby;
use self::time::CommitTime;
pub use self::time::MAX_TIME_AHEAD;
pub use self::transaction::Transaction;
pub(crate) use self::turns::{Destination, DryRun};
use crate::catalog::Catalog;
use crate::entry::entries;
use crate::replica::{Boundary, Outlets};
use crate::table::{Prefetcher, TableState};
use crate::upkeep::Housekeeper;
use crate::{Delta, Error, Position, Result, RowType, Rows, Table, TableInfo, Timestamp};

/// Changes a partition's tables, and publishes each block of changes to the journal.
///
/// Use it in your own loop, on a thread that you have [pinned](crate::cores::pin), or let a
/// [`PinnedWriter`](crate::PinnedWriter) run it. In steady state no change locks, allocates or enters
/// the kernel.
///
/// Dropping it closes the partition, but only [`close`](Self::close) can report a failure.
///
/// ```
/// use deltabus::{Bus, Order, Side};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = Bus::open(scratch.path())?;
///
/// let mut writer = bus.writer("venue")?;
/// let orders = writer.table::<Order>("orders")?;
/// let position = writer.insert(orders, Order::new(7, 1, Side::BID, 100.into(), 5.into()))?;
/// writer.wait_durable(position)?;
/// writer.close()?;
///
/// // The next writer has the tables as this one left them.
/// let mut writer = bus.writer("venue")?;
/// let orders = writer.table::<Order>("orders")?;
/// assert_eq!(writer.rows(orders).get(&(7, 1)).map(|order| order.size), Some(5.into()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Writer {
    /// It is dropped first, and so hands over while the journal still holds the partition.
    draft: Draft,
    pub(crate) journal: deltabus_journal::Writer,
    coalescer: Coalescer,
    listeners: Listeners,
    /// The views and quotes from its time as a standby, for as long as anyone holds one.
    outlets: Option<Box<Outlets>>,
    /// Whether it has neither listeners nor outlets, so that one look serves for both.
    is_unobserved: bool,
    prefetcher: Prefetcher,
    /// With the open block's declarations in it.
    pub(crate) catalog: Catalog,
    declaration_undo: Option<DeclarationUndo>,
    /// Whether the stored catalog may have declarations that were not published.
    is_stored_ahead: bool,
    time: CommitTime,
    housekeeper: Option<Housekeeper>,
    pub(crate) background_cores: Vec<usize>,
}

/// The open block's declarations, and what it takes to undo them.
#[derive(Debug)]
struct DeclarationUndo {
    declared: Vec<Arc<TableInfo>>,
    /// For each of those, the table as it was before, unless it is new.
    replaced: Vec<Option<TableState>>,
    /// The block of the last declaration before them.
    changed_before: u64,
}

/// Rolls the open block back unless it is forgotten, so also when its closure panics.
struct Unpublished<'w>(&'w mut Writer);

impl Drop for Unpublished<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.draft.roll_back();
    }
}

/// Keeps the code for payloads of any length out of every caller.
#[inline(never)]
fn append(journal: &mut deltabus_journal::Writer, time_ns: i64, payload: &[u64]) -> Result<()> {
    Ok(journal.append(time_ns, payload)?)
}

fn boundary(journal: &deltabus_journal::Writer, partition_tag: u64) -> Boundary {
    let time = Timestamp::from_nanos(journal.time_ns());
    Boundary { position: journal.position(), time, partition_tag }
}

impl Writer {
    /// Runs `changes` as one block, and gives its position and the closure's value.
    ///
    /// If the closure fails or panics, or any change in it fails, all of it is undone. Changes to
    /// one key coalesce. If nothing is left of them, no block is published and the position is that
    /// of the last one.
    ///
    /// # Errors
    /// The error of the closure, of its first change that failed, or of a listener. [`Error::Journal`]
    /// if the block is too large, the ring is full under [`WhenFull::Fail`](crate::WhenFull),
    /// or the disk fails. [`Error::Interrupted`] if a wait for the ring is interrupted. [`Error::TimeAhead`]
    /// after [`set_time`](Self::set_time) with a time in the future.
    #[inline(always)]
    pub fn block<T>(
        &mut self,
        changes: impl FnOnce(&mut OpenBlock<'_>) -> Result<T>,
    ) -> Result<(Position, T)> {
        self.try_block(changes)
    }

    /// Runs `changes` as one block, as [`block`](Self::block) does, for a closure with an error type of
    /// its own.
    ///
    /// # Errors
    /// As for [`block`](Self::block).
    #[inline(always)]
    pub fn try_block<T, E: From<Error>>(
        &mut self,
        changes: impl FnOnce(&mut OpenBlock<'_>) -> Result<T, E>,
    ) -> Result<(Position, T), E> {
        let value = self.run_block(changes)?;
        Ok((self.position(), value))
    }

    /// The one way from a change to the ring.
    #[inline(always)]
    fn run_block<T, E: From<Error>>(
        &mut self,
        changes: impl FnOnce(&mut OpenBlock<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let block = Unpublished(self);
        let value = changes(&mut OpenBlock::new(&mut block.0.draft))?;
        block.0.commit()?;
        std::mem::forget(block);
        Ok(value)
    }

    /// Publishes the open block, which has no declarations. After a failure, roll it back.
    #[inline(always)]
    fn commit(&mut self) -> Result<()> {
        let Draft { log, preamble, failure, .. } = &self.draft;
        let is_plain = failure.is_none() && self.is_unobserved && preamble.is_empty();
        if !is_plain || !log.has_distinct_keys() {
            std::hint::cold_path();
            return self.complete_and_publish();
        }
        // Nothing is added to the log or taken from it, so it is the payload.
        if log.len() > 0 {
            let time_ns = self.time.next_ns(&self.journal)?;
            let Draft { log, tables, .. } = &mut self.draft;
            // A header and one order are the commonest block by far, and with the time they fill a line.
            match <&[u64; 6]>::try_from(log.words()) {
                Ok(line) => self.journal.append(time_ns, line)?,
                Err(_) => append(&mut self.journal, time_ns, log.words())?,
            }
            log.note_published(tables);
            log.clear();
        }
        Ok(())
    }

    #[inline(never)]
    fn complete_and_publish(&mut self) -> Result<()> {
        self.complete()?;
        self.publish()
    }

    /// Lets the listeners add to the open block, unless a change in it has failed.
    fn complete(&mut self) -> Result<()> {
        let Self { journal, draft, coalescer, listeners, time, .. } = self;
        if let Some(failure) = &draft.failure {
            return Err(failure.clone());
        }
        if !listeners.is_empty() && draft.log.len() > 0 {
            // The time is checked and space is reserved first, so that listeners seldom see a block that is refused.
            time.check(journal)?;
            journal.reserve(coalescer.payload(&draft.log, &draft.tables).len())?;
            listeners.run(draft, coalescer)?;
        }
        Ok(())
    }

    /// Coalesces the open block, and publishes it after its dependencies and declarations.
    fn publish(&mut self) -> Result<()> {
        let Self { journal, draft, coalescer, declaration_undo, time, outlets, .. } = self;
        let mut payload = coalescer.payload(&draft.log, &draft.tables);
        if !payload.is_empty() || declaration_undo.is_some() {
            let time_ns = time.next_ns(journal)?;
            let deltas = payload;
            if !draft.preamble.is_empty() {
                draft.preamble.extend_from_slice(deltas);
                payload = &draft.preamble;
            }
            append(journal, time_ns, payload)?;
            entries(deltas)
                .for_each(|entry| draft.tables[entry.table as usize].published_count = entry.count);
            if let Some(outlets) = outlets {
                outlets.show(payload, &mut draft.tables, boundary(journal, draft.partition_tag));
            }
        }
        draft.log.clear();
        draft.preamble.clear();
        self.drop_unheld_outlets();
        Ok(())
    }

    fn drop_unheld_outlets(&mut self) {
        if self.outlets.take_if(|outlets| !outlets.retain_held(&mut self.draft.tables)).is_some() {
            self.is_unobserved = self.listeners.is_empty();
        }
    }

    /// Calls `listener` with each of the table's deltas, coalesced, just before their block is
    /// published. What it changes joins that block, and if it fails so does the block. The block
    /// can still fail after it has run, so act on the outside world from a reader instead.
    ///
    /// A table can have several listeners. Tables take their turns in the order in which they got
    /// their first, and changing one whose turn has come is [`Error::Downstream`](crate::Error).
    ///
    /// ```
    /// # use bytemuck::{Pod, Zeroable};
    /// # use deltabus::{Bus, Order, Row};
    /// # #[derive(Row, Clone, Copy, Pod, Zeroable)]
    /// # #[repr(C)]
    /// # struct Activity { #[row(key)] id: u64, changes: u64 }
    /// # let scratch = tempfile::tempdir()?;
    /// # let mut writer = Bus::open(scratch.path())?.writer("desk")?;
    /// let orders = writer.table::<Order>("orders")?;
    /// let activity = writer.table::<Activity>("activity")?;
    /// writer.listen(orders, move |delta, block| {
    ///     block.upsert(activity, Activity { id: 0, changes: delta.modify_count() })
    /// });
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// A listener that reads or changes its own table does not build. Tables are told apart by their
    /// row type for this, so it cannot touch another table of that type either.
    ///
    /// ```compile_fail,E0080
    /// # use deltabus::{Bus, Order};
    /// # let scratch = tempfile::tempdir()?;
    /// # let mut writer = Bus::open(scratch.path())?.writer("desk")?;
    /// let orders = writer.table::<Order>("orders")?;
    /// writer.listen(orders, move |_, block| block.truncate(orders));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// ```compile_fail,E0080
    /// # use deltabus::{Bus, Order};
    /// # let scratch = tempfile::tempdir()?;
    /// # let mut writer = Bus::open(scratch.path())?.writer("desk")?;
    /// let orders = writer.table::<Order>("orders")?;
    /// writer.listen(orders, move |_, block| Ok(println!("{}", block.rows(orders).len())));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn listen<R: RowType>(
        &mut self,
        table: Table<R>,
        mut listener: impl FnMut(Delta<'_, R>, &mut OpenBlock<'_, R>) -> Result<()> + Send + 'static,
    ) {
        let id = self.draft.table(table.0).info.id;
        self.is_unobserved = false;
        self.listeners.add(
            id,
            Box::new(move |entry, info, draft| {
                listener(Delta::of(entry, info), &mut OpenBlock::new(draft))
            }),
        );
    }

    /// A table's rows.
    #[inline]
    #[track_caller]
    pub fn rows<R: RowType>(&self, table: Table<R>) -> Rows<'_, R> {
        Rows::live(&self.draft.tables, self.draft.partition_tag, table.0)
    }

    /// The partition's tables, event streams and table streams, in the order that they were declared.
    pub fn tables(&self) -> &[Arc<TableInfo>] {
        self.catalog.live()
    }

    /// Those of its [`tables`](Self::tables) whose name differs from `name` at most in case. The cost does not
    /// depend on how many others there are.
    pub fn tables_named(&self, name: &str) -> Vec<Arc<TableInfo>> {
        self.catalog.live_named_like(name).cloned().collect()
    }

    pub(crate) fn partition(&self) -> &Partition {
        self.journal.claim().partition()
    }

    /// Gives the following blocks this commit time instead of the host's, as when replaying history.
    /// A time before the previous block's is raised to it.
    ///
    /// While the time is more than [`MAX_TIME_AHEAD`] ahead of the host's clock, and after the previous
    /// block's, blocks fail with [`Error::TimeAhead`]. A writer in
    /// [simulated time](WriterOptions::simulated_time) has no such limit.
    #[inline]
    pub fn set_time(&mut self, time: Timestamp) {
        self.time.given = Some(time);
    }

    /// Goes back to the host's clock.
    pub fn use_clock(&mut self) {
        self.time.given = None;
    }

    /// The position of the last block that was published.
    #[inline]
    pub fn position(&self) -> Position {
        self.journal.position()
    }

    /// The commit time of the last block that was published.
    #[inline]
    pub fn time(&self) -> Timestamp {
        Timestamp::from_nanos(self.journal.time_ns())
    }

    /// The number of the last block that is synced to disk, and so survives a loss of power. It costs
    /// one load. On a memory-only bus it is 0.
    #[inline]
    pub fn durable(&self) -> u64 {
        self.journal.durable()
    }

    /// Waits until `position` is durable, and makes the archiver sync at once for it.
    ///
    /// # Errors
    /// While the disk fails: the block stays published, and may be waited for again. Also on a
    /// memory-only bus.
    pub fn wait_durable(&self, position: Position) -> Result<()> {
        Ok(self.journal.wait_durable(position)?)
    }
}
