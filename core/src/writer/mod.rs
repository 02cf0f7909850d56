//! The one writer of a partition.

mod batch;
mod change;
mod clock;
mod coalesce;
mod declare;
mod draft;
mod inbox;
mod listeners;
mod log;
mod open;
mod open_block;
mod options;
mod pinned;
mod prefetch;
mod single;
mod standby;
mod transaction;

use std::sync::Arc;

use deltabus_journal::Partition;

pub use self::batch::{BatchError, Edit};
pub use self::change::Put;
use self::clock::Clock;
use self::coalesce::Coalescer;
pub(crate) use self::declare::Relation;
use self::declare::Undeclared;
use self::draft::Draft;
pub use self::inbox::{Inbox, SendError, Shards};
use self::listeners::Listeners;
pub use self::open_block::{OpenBlock, Scope};
pub use self::options::WriterOptions;
pub use self::pinned::{PinnedOptions, PinnedWriter};
pub use self::prefetch::Upcoming;
pub use self::standby::Standby;
pub use self::transaction::Transaction;
use crate::catalog::Catalog;
use crate::entry::entries;
use crate::history::Housekeeper;
use crate::history::snapshot::{Image, RowCopy};
use crate::rows::Source;
use crate::storage::Prefetcher;
use crate::{Error, Position, Result, RowType, Rows, Table, TableInfo, Timestamp};

/// Changes a partition's tables, and publishes each block of changes to the journal.
///
/// Use it in your own loop, on a thread that you have [pinned](crate::cores::pin), or let a
/// [`PinnedWriter`] run it. In steady state no change locks, allocates or enters the kernel.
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
    journal: deltabus_journal::Writer,
    draft: Draft,
    coalescer: Coalescer,
    listeners: Listeners,
    prefetcher: Prefetcher,
    /// With the open block's declarations in it.
    pub(crate) catalog: Catalog,
    undeclared: Option<Undeclared>,
    /// The commit time to use instead of the host's clock.
    time: Option<Timestamp>,
    clock: Clock,
    housekeeper: Option<Housekeeper>,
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

impl Writer {
    /// Runs `changes` as one block, and gives its position and the closure's value.
    ///
    /// If the closure fails or panics, or any change in it fails, all of it is undone. Changes to
    /// one key coalesce. If nothing is left of them, no block is published and the position is that
    /// of the last one.
    #[inline(always)]
    pub fn block<T>(
        &mut self,
        changes: impl FnOnce(&mut OpenBlock<'_>) -> Result<T>,
    ) -> Result<(Position, T)> {
        self.try_block(changes)
    }

    /// The same, for a closure with an error type of its own.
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
        let is_plain = failure.is_none() && self.listeners.is_empty() && preamble.is_empty();
        if !is_plain || !log.has_distinct_keys() {
            std::hint::cold_path();
            return self.complete_and_publish();
        }
        // Nothing is added to the log or taken from it, so it is the payload.
        if log.len() > 0 {
            let time_ns = self.commit_time_ns();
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

    #[inline(always)]
    fn commit_time_ns(&mut self) -> i64 {
        self.time.map_or_else(|| self.clock.now_ns(), Timestamp::as_nanos)
    }

    /// Lets the listeners add to the open block, unless it is doomed.
    fn complete(&mut self) -> Result<()> {
        let Self { journal, draft, coalescer, listeners, .. } = self;
        if let Some(failure) = &draft.failure {
            return Err(failure.clone());
        }
        if !listeners.is_empty() && draft.log.len() > 0 {
            // Room comes first, so that listeners seldom see a block that a full ring refuses.
            journal.reserve(coalescer.payload(&draft.log, &draft.tables).len())?;
            listeners.run(draft, coalescer)?;
        }
        Ok(())
    }

    /// Coalesces the open block, and publishes it after its needs and declarations.
    fn publish(&mut self) -> Result<()> {
        let time_ns = self.commit_time_ns();
        let Self { journal, draft, coalescer, undeclared, .. } = self;
        let mut payload = coalescer.payload(&draft.log, &draft.tables);
        if !payload.is_empty() || undeclared.is_some() {
            let deltas = payload;
            if !draft.preamble.is_empty() {
                draft.preamble.extend_from_slice(deltas);
                payload = &draft.preamble;
            }
            append(journal, time_ns, payload)?;
            entries(deltas)
                .for_each(|entry| draft.tables[entry.table as usize].published_count = entry.count);
        }
        draft.log.clear();
        draft.preamble.clear();
        Ok(())
    }

    /// A table's rows.
    #[inline]
    #[track_caller]
    pub fn rows<R: RowType>(&self, table: Table<R>) -> Rows<'_, R> {
        Rows::find(&self.draft.tables, self.draft.partition_tag, table.0, Source::Live)
    }

    /// The partition's tables, event streams and table streams, in the order that they were declared.
    pub fn tables(&self) -> &[Arc<TableInfo>] {
        self.catalog.live()
    }

    pub(crate) fn partition(&self) -> &Partition {
        self.journal.claim().partition()
    }

    /// Gives the following blocks this commit time instead of the host's, as when replaying history.
    /// A time before the previous block's is raised to it.
    #[inline]
    pub fn set_time(&mut self, time: Timestamp) {
        self.time = Some(time);
    }

    /// Goes back to the host's clock.
    pub fn use_clock(&mut self) {
        self.time = None;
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

    /// Waits until `position` is durable, and has the archiver sync at once for it. It fails while
    /// the disk does; the block stays published, and may be waited for again.
    pub fn wait_durable(&self, position: Position) -> Result<()> {
        Ok(self.journal.wait_durable(position)?)
    }

    /// The commit time of the last block of an earlier epoch, such as that of a writer that died. It is
    /// `None` if the epoch has no block, or that is no longer kept.
    ///
    /// # Errors
    /// If the archive cannot be read.
    pub fn last_time_of_epoch(&self, epoch: u64) -> Result<Option<Timestamp>> {
        let partition = self.partition();
        let last =
            partition.positions().epochs()?.into_iter().rfind(|(name, _)| name.number == epoch);
        let Some((_, block)) = last else { return Ok(None) };
        if partition.config().archive {
            // The writer's own time will not do: after a repair it may be that of a block that was dropped.
            return Ok(partition.archive().time_of(block)?.map(Timestamp::from_nanos));
        }
        Ok((block == self.position().block()).then(|| self.time()))
    }

    /// Lets a snapshot that is due be made from the writer's own rows, which this then copies.
    ///
    /// Otherwise a background thread replays the archive for each, and under a long burst falls behind.
    /// Call this every few milliseconds while throughput matters more than a pause, as when loading
    /// history. It takes a lock, and a copy takes about 10 ms for each million rows.
    pub fn offer_snapshot(&mut self) {
        let copy = || RowCopy::of(self.position(), self.time(), &self.catalog, &self.draft.tables);
        self.housekeeper.iter().for_each(|housekeeper| housekeeper.offer(copy));
    }

    /// Why the last automatic snapshot or pruning failed, if it did. No change is lost by that, and
    /// it is tried again. This takes a lock.
    pub fn housekeeping_error(&self) -> Option<Error> {
        self.housekeeper.as_ref()?.failure()
    }

    /// Makes every block durable and gives up the partition, leaving nothing in shared memory. Then
    /// it finishes any snapshot or pruning that is due, which dropping the writer does not wait for.
    pub fn close(self) -> Result<()> {
        self.finish().map(drop)
    }

    /// Closes the partition, and gives its tables as the journal has them.
    fn finish(self) -> Result<Image> {
        let (position, time, partition) = (self.position(), self.time(), self.partition().clone());
        self.journal.close()?;
        let mut tables = self.draft.tables;
        tables.iter_mut().for_each(|table| table.count = table.published_count);
        let image = Image { position, time, catalog: self.catalog, tables };
        self.housekeeper.into_iter().for_each(|housekeeper| housekeeper.finish(&partition, &image));
        Ok(image)
    }
}
