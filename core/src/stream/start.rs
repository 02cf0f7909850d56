//! Where the reading of one shard starts and ends, and the rows that it had at the start.

use super::Offset;
use super::netting::Commit;
use super::widener::Widener;
use crate::catalog::Shard;
use crate::{JournalError, Position, ReaderOptions, Replica, Result, TableInfo, Timestamp};

/// How far a table stream is read. Initial rows count as changes of the block at the offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// Every block that is durable.
    #[default]
    Durable,
    /// Every block that is published. The block that consumes them becomes durable only after they do.
    Published,
    /// The durable blocks whose commit time is this or earlier.
    Time(Timestamp),
    /// The blocks of one shard up to this position, and none of any other.
    Position(Position),
}

/// A shard, with where its reading starts.
pub(super) struct ShardStart {
    pub(super) shard: Shard,
    /// None if the shard came after the stream was last consumed.
    pub(super) stored: Option<Offset>,
    pub(super) from: Position,
}

impl ShardStart {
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
        mut each: impl FnMut(&[u64], Commit),
    ) -> Result<()> {
        let Shard { partition, table } = &self.shard;
        if self.from.block() < table.since {
            return Ok(());
        }
        let options = ReaderOptions::default().tables([table.name()]).frugal();
        let replica = Replica::restore(partition, &options, self.from.block())?;
        let commit = Commit { block: self.from.block(), time: replica.time() };
        let mut widener = Widener::to(widest);
        if let Some(table) = replica.tables.get(table.id as usize) {
            for row in table.store.rows_in_order(&table.info.layout) {
                each(widener.widen(&table.info, [row, &[]])?[0], commit);
            }
        }
        Ok(())
    }
}
