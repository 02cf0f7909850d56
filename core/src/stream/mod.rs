//! Table streams: named, stored offsets that yield a table's changes since.
//!
//! A stream is declared like a table, in the partition that consumes it. Its rows are its offset, one
//! for each shard, so moving it is an ordinary change that joins the consumer's block.

mod netting;
mod widener;
mod changes;
mod start;
// These build on `TableStream`, below.
mod read;
mod create;

use std::sync::Arc;

use deltabus_journal::{Directory, Partition};

pub use self::changes::{Change, ChangeType, Changes};
pub use self::create::StreamOptions;
pub use self::start::Until;
use crate::catalog::Catalog;
use crate::offset::{Offset, offset_table};
use crate::{
    Error, OpenBlock, Position, Replica, Result, Rows, Schema, Scope, Table, TableInfo, Writer,
};

/// A table stream, at the offset that it had when this was asked for.
///
/// [Reading](Self::read) moves nothing, and can be done on any thread. [Consuming](OpenBlock::consume)
/// what was read moves the offset in the block that acts on it, so each change takes effect once.
///
/// ```
/// use deltabus::{Bus, ChangeType, Order, Side, StreamMode, StreamOptions};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = Bus::open(scratch.path())?;
///
/// let mut venue = bus.writer("venue")?;
/// let orders = venue.table::<Order>("orders")?;
///
/// let mut risk = bus.writer("risk")?;
/// let seen = risk.table::<Order>("orders_seen")?;
/// risk.create_table_stream("new_orders", "orders", &StreamOptions::new(StreamMode::AppendOnly))?;
///
/// let position = venue.insert(orders, Order::new(7, 1, Side::BID, 100.into(), 5.into()))?;
/// venue.wait_durable(position)?;
///
/// let changes = risk.table_stream("new_orders")?.read()?;
/// risk.block(|block| {
///     for change in changes.iter::<Order>()? {
///         assert_eq!(change.change_type(), ChangeType::Insert);
///         block.insert(seen, change.row())?;
///     }
///     block.consume(&changes)
/// })?;
/// assert!(risk.table_stream("new_orders")?.read()?.is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct TableStream {
    directory: Directory,
    /// The catalog of the partition that consumes it.
    catalog: Catalog,
    info: Arc<TableInfo>,
    offsets: Vec<Offset>,
}

impl TableStream {
    fn find<'a>(
        name: &str,
        partition: &Partition,
        catalog: &Catalog,
        rows: impl FnOnce(Table<Offset>) -> Rows<'a, Offset>,
    ) -> Result<Self> {
        let info = catalog.find(name).ok_or_else(|| catalog.no_such_table(name, partition))?;
        if info.tracks().is_none() {
            return Err(info.wrong_kind("a table stream"));
        }
        info.check_schema(&Schema::of::<Offset>()?, true)?;
        let mut offsets: Vec<_> = rows(offset_table(info)).iter().collect();
        offsets.sort_by_key(|offset| offset.partition);
        let directory = partition.directory().clone();
        let catalog = catalog.clone();
        let info = Arc::clone(info);
        Ok(Self { directory, catalog, info, offsets })
    }

    /// The stream's declaration.
    pub fn info(&self) -> &TableInfo {
        &self.info
    }

    /// The last position that has been consumed in each shard.
    ///
    /// # Errors
    /// If the stored offset is damaged.
    pub fn offset(&self) -> Result<Vec<Position>> {
        self.offsets.iter().map(Offset::position).collect()
    }

    /// Whether the rows that the table had at the offset are still to be shown.
    pub fn shows_initial_rows(&self) -> bool {
        self.offsets.iter().any(|offset| offset.initial != 0)
    }
}

impl Writer {
    /// The table stream of this name, at its present offset.
    ///
    /// # Errors
    /// [`Error::NoSuchTable`] or [`Error::WrongKind`].
    pub fn table_stream(&self, name: &str) -> Result<TableStream> {
        TableStream::find(name, self.partition(), &self.catalog, |table| self.rows(table))
    }

    /// Moves a table stream's offset past `changes`, in a bookkeeping block of its own.
    ///
    /// # Errors
    /// As for [`OpenBlock::consume`] and [`block`](Self::block).
    pub fn consume(&mut self, changes: &Changes) -> Result<Position> {
        self.bookkeeping_block(|writer| writer.open_block().consume(changes))?;
        Ok(self.position())
    }
}

impl Replica {
    /// The table stream of this name, at its offset as of the last block that was applied.
    ///
    /// # Errors
    /// [`Error::NoSuchTable`] or [`Error::WrongKind`], or if the replica has not selected the stream.
    pub fn table_stream(&self, name: &str) -> Result<TableStream> {
        let partition = self.reader.journal.partition();
        let catalog = &self.reader.catalog;
        if !self.reader.selection.has_table(name) {
            return Err(Error::Invalid(format!("this replica has not selected {name}")));
        }
        TableStream::find(name, partition, catalog, |table| self.rows(table))
    }
}

impl<S: Scope> OpenBlock<'_, S> {
    /// Moves a table stream's offset past `changes`, if and when this block is published.
    ///
    /// # Errors
    /// [`Error::StreamMoved`] unless the changes start at the offset, so nothing is consumed twice.
    /// Also if the stream was dropped, or is in another partition.
    pub fn consume(&mut self, changes: &Changes) -> Result<()> {
        let table = offset_table(&changes.stream);
        let stream = || changes.stream.name().to_owned();
        if !self.has(table) {
            let cause = "it was dropped, or is consumed in another partition";
            return Err(self.fail(Error::Invalid(format!("cannot consume {}: {cause}", stream()))));
        }
        for (from, to) in &changes.moves {
            if self.rows(table).get(&to.partition) != *from {
                return Err(self.fail(Error::StreamMoved { stream: stream() }));
            }
            if *from != Some(*to) {
                self.move_offset(table, *to)?;
            }
        }
        Ok(())
    }

    fn move_offset(&mut self, stream: Table<Offset>, to: Offset) -> Result<()> {
        self.depend_on(to.position()?);
        self.upsert(stream, to)
    }
}
