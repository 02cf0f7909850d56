//! Where the reading of one shard starts and ends, and the rows that it had at the start.

use super::netting::Stamp;
use super::widener::Widener;
use super::{Offset, Until};
use crate::history::Shard;
use crate::{JournalError, Position, ReaderOptions, Replica, Result, TableInfo};

/// A shard, with where its reading starts.
pub(super) struct Place {
    pub(super) shard: Shard,
    /// None if the shard came after the stream was last consumed.
    pub(super) stored: Option<Offset>,
    pub(super) from: Position,
}

impl Place {
    pub(super) fn is_in(&self, shard: &Shard) -> bool {
        (self.shard.table.tag, self.shard.table.id) == (shard.table.tag, shard.table.id)
    }

    /// Whether its initial rows are still to be shown.
    pub(super) fn shows_rows(&self) -> bool {
        self.stored.is_some_and(|offset| offset.initial != 0)
    }

    /// The last block to read. There is none if `until` stops short of the offset, and then even the
    /// initial rows must wait.
    pub(super) fn end(&self, until: Until) -> Result<Option<u64>> {
        let partition = &self.shard.partition;
        let end = match until {
            Until::Durable => partition.positions().durable()?,
            Until::Published => partition.positions().published()?,
            Until::Time(time) => match partition.archive().position_at(time.as_nanos()) {
                Err(JournalError::Gone { .. }) => return Ok(None),
                position => position?.block().min(partition.positions().durable()?),
            },
            Until::Position(position) if position.partition() != self.from.partition() => {
                return Ok(None);
            }
            Until::Position(position)
                if partition.positions().has(position)?
                    && position.block() <= partition.positions().published()? =>
            {
                position.block()
            }
            Until::Position(position) => {
                let cause = "the partition has no such block".into();
                return Err(JournalError::UnknownPosition { position, cause }.into());
            }
        };
        Ok((end >= self.from.block()).then_some(end))
    }

    /// Loads the shard as it was at the offset, and gives `each` its rows as rows of `widest`.
    pub(super) fn rows_at_offset(
        &self,
        widest: &TableInfo,
        mut each: impl FnMut(&[u64], Stamp),
    ) -> Result<()> {
        let Shard { partition, table } = &self.shard;
        if self.from.block() < table.since {
            return Ok(());
        }
        let options = ReaderOptions::default().tables([table.name()]).frugal();
        let replica = Replica::restore(partition, &options, self.from.block())?;
        let stamp = Stamp { block: self.from.block(), time: replica.time() };
        let mut widener = Widener::to(widest);
        if let Some(table) = replica.tables.get(table.id as usize) {
            for row in table.store.rows_in_order(&table.info.layout) {
                each(widener.widen(&table.info, [row, &[]])?[0], stamp);
            }
        }
        Ok(())
    }
}
