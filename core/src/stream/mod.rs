//! Table streams: named, stored offsets that yield a table's changes since.
//!
//! A stream is declared like a table, in the partition that consumes it. Its rows are its offset, one
//! for each shard, so moving it is an ordinary change that joins the consumer's block.

mod changes;
mod create;
mod netting;
mod place;
mod read;
mod widener;

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use deltabus_journal::{Directory, Partition};

pub use self::changes::{Change, ChangeType, Changes};
pub use self::create::{StreamMode, StreamOptions};
pub use self::read::Until;
use crate::catalog::Catalog;
use crate::table::Handle;
use crate::{
    Error, OpenBlock, Position, Replica, Result, Row, Rows, Schema, Scope, Table, TableInfo, Text,
    Writer,
};

/// How far one shard has been consumed.
#[derive(Row, Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
struct Offset {
    #[row(key)]
    partition: Text<48>,
    epoch: u64,
    block: u64,
    /// The shard's id, which tells it from a later table of the same name.
    table: u32,
    /// 1 while the rows that it had there are still to be shown.
    initial: u32,
}

impl Offset {
    fn new(position: Position, table: &TableInfo, initial: bool) -> Self {
        Self {
            partition: position.partition().parse().expect("a partition's name is shorter"),
            epoch: position.epoch(),
            block: position.block(),
            table: table.id,
            initial: initial.into(),
        }
    }

    fn position(&self) -> Result<Position> {
        Ok(format!("{}:{}:{}", self.partition, self.epoch, self.block).parse()?)
    }
}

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
    /// Of the partition that consumes it.
    catalog: Catalog,
    info: Arc<TableInfo>,
    offsets: Vec<Offset>,
}

fn offset_table(stream: &TableInfo) -> Table<Offset> {
    Table::new(Handle::new(stream, stream.schema().fields().len()))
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
            return Err(Error::Invalid(format!("{name} is not a table stream")));
        }
        info.check_schema(&Schema::of::<Offset>()?, true)?;
        let mut offsets: Vec<_> = rows(offset_table(info)).iter().collect();
        offsets.sort_by_key(|offset| offset.partition);
        let (directory, catalog, info) =
            (partition.directory().clone(), catalog.clone(), Arc::clone(info));
        Ok(Self { directory, catalog, info, offsets })
    }

    /// Its declaration.
    pub fn info(&self) -> &TableInfo {
        &self.info
    }

    /// The last position that has been consumed in each shard.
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
    pub fn table_stream(&self, name: &str) -> Result<TableStream> {
        TableStream::find(name, self.partition(), &self.catalog, |table| self.rows(table))
    }

    /// Moves a table stream's offset past `changes`, in a bookkeeping block of its own.
    pub fn consume(&mut self, changes: &Changes) -> Result<Position> {
        self.bookkeeping_block(|writer| writer.open_block().consume(changes))?;
        Ok(self.position())
    }
}

impl Replica {
    /// The table stream of this name, at its offset as of the last block that was applied.
    pub fn table_stream(&self, name: &str) -> Result<TableStream> {
        let (partition, catalog) = (self.reader.journal.partition(), &self.reader.catalog);
        if !self.reader.selection.has_table(name) {
            return Err(Error::Invalid(format!("this replica has not selected {name}")));
        }
        TableStream::find(name, partition, catalog, |table| self.rows(table))
    }
}

impl<S: Scope> OpenBlock<'_, S> {
    /// Moves a table stream's offset past `changes`, if and when this block is published. It fails
    /// unless they start at the offset, so nothing is consumed twice.
    pub fn consume(&mut self, changes: &Changes) -> Result<()> {
        let (table, stream) = (offset_table(&changes.stream), || changes.stream.name().to_owned());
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
