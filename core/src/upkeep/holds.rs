//! The blocks of a partition that table streams still need.
//!
//! The offsets are read from the consumers' own rows. So nothing has to be kept in step with them, and they hold on
//! followers and in backups too.

use std::sync::Arc;

use deltabus_journal::Partition;

use crate::catalog::Catalog;
use crate::offset::{Offset, offset_table};
use crate::progress::Watch;
use crate::{Position, Reader, ReaderOptions, Replica, Result, Schema, Start, TableInfo};

/// A table stream that needs the blocks after a position.
pub(super) struct Hold {
    pub(super) stream: Arc<TableInfo>,
    /// The id of its table.
    table: u32,
    pub(super) position: Position,
}

/// The holds on `partition`, less those of streams that are stale in it. A crash could take an offset back to what is
/// durable, so that is what counts, as `durable` tells it of a consumer.
pub(super) fn holds_on(
    partition: &Partition,
    durable: impl Fn(&Partition) -> deltabus_journal::Result<u64>,
    watch: &Watch,
) -> Result<Vec<Hold>> {
    let own = Catalog::latest(partition)?;
    let mut holds = Vec::new();
    for (name, catalog) in Catalog::all(partition.directory())?.iter() {
        let streams = catalog.live().iter().filter(|stream| table_of(stream, &own).is_some());
        let names: Vec<_> = streams.map(|stream| stream.name()).collect();
        if names.is_empty() {
            continue;
        }
        let consumer = partition.directory().partition(name.as_str())?;
        let options = ReaderOptions { watch: watch.clone(), ..ReaderOptions::default() };
        let mut replica =
            Replica::restore(&consumer, &options.frugal().tables(names), durable(&consumer)?)?;
        holds.extend(holds_in(&replica, partition, &own)?);
        // A stream may be newer than that.
        replica.catch_up()?;
        holds.extend(holds_in(&replica, partition, &own)?);
    }
    Ok(holds)
}

fn table_of<'c>(stream: &TableInfo, catalog: &'c Catalog) -> Option<&'c Arc<TableInfo>> {
    catalog.find(stream.tracks()?.0)
}

fn holds_in(consumer: &Replica, partition: &Partition, own: &Catalog) -> Result<Vec<Hold>> {
    let positions = partition.positions();
    let kept_after = positions.gaps()?.last().map_or(0, |gap| gap.1);
    let mut holds = Vec::new();
    let reader = &consumer.reader;
    for stream in reader.tables().iter().filter(|stream| reader.selection.has_table(stream.name()))
    {
        let Some(table) = table_of(stream, own) else { continue };
        stream.check_schema(&Schema::of::<Offset>()?, true)?;
        let mut offsets = consumer.rows(offset_table(stream)).iter();
        let position =
            match offsets.find(|offset| offset.partition.as_str() == partition.name().as_str()) {
                Some(offset) if offset.table != table.id => continue,
                Some(offset) => offset.position()?,
                None => positions.of(table.since.saturating_sub(1))?,
            };
        if position.block() >= kept_after && positions.has(position)? {
            holds.push(Hold { stream: Arc::clone(stream), table: table.id, position });
        }
    }
    Ok(holds)
}

impl Hold {
    /// Whether its table changes after its position, up to the block `last`.
    pub(super) fn has_changes(
        &self,
        partition: &Partition,
        last: u64,
        watch: &Watch,
    ) -> Result<bool> {
        let options = ReaderOptions::default().start(Start::After(self.position));
        let mut reader = Reader::attach(partition, &options)?;
        while reader.position().block() < last
            && let Some(block) = reader.read()?
        {
            if block.selected(|id| id == self.table).next().is_some() {
                return Ok(true);
            } else if reader.position().block().is_multiple_of(1 << 14) {
                watch.report(reader.position(), last)?;
            }
        }
        Ok(false)
    }
}
