//! A table's shards, and where each stood at a time.

use std::sync::Arc;

use deltabus_journal::{Directory, Partition};

use crate::catalog::Catalog;
use crate::{Bus, Error, JournalError, Position, Result, TableInfo, Timestamp};

/// A table in one partition.
#[derive(Clone, Debug)]
pub(crate) struct Shard {
    pub(crate) partition: Partition,
    pub(crate) table: Arc<TableInfo>,
}

/// The shards of `table`, by partition. `own` is a partition's catalog as its writer or a replica has
/// it, which may be ahead of the stored copy.
pub(crate) fn shards(
    directory: &Directory,
    table: &str,
    own: Option<&Catalog>,
) -> Result<Vec<Shard>> {
    let mut shards = Vec::new();
    for partition in directory.partitions()? {
        let stored = Catalog::load(&partition, u64::MAX)?;
        let own =
            own.filter(|own| own.partition_tag == stored.partition_tag && own.is_ahead_of(&stored));
        let found = own.unwrap_or(&stored).find(table).cloned();
        shards.extend(found.map(|table| Shard { partition, table }));
    }
    Ok(shards)
}

/// Those of a table's `shards` that existed at `time`, each with its last position by then.
pub(crate) fn shards_as_of(shards: Vec<Shard>, time: Timestamp) -> Result<Vec<(Shard, Position)>> {
    let table = shards.first().map(|shard| shard.table.name().to_owned()).unwrap_or_default();
    let mut found = Vec::new();
    for shard in shards {
        match shard.position_at(time) {
            Ok(position) => found.extend(position.map(|position| (shard, position))),
            Err(JournalError::Gone { oldest, .. }) => return Err(Error::NotKept { table, oldest }),
            Err(error) => return Err(error.into()),
        }
    }
    if found.is_empty() { Err(Error::NotYetCreated { table }) } else { Ok(found) }
}

impl Shard {
    fn position_at(&self, time: Timestamp) -> Result<Option<Position>, JournalError> {
        let (position, declared) =
            (self.partition.archive().position_at(time.as_nanos())?, &self.table.declaration);
        // A declaration may repeat the time of a block from long before, so the clock says when it
        // came. But a writer that replays history has times of its own, before the clock's.
        let has_later_time =
            || match self.partition.archive().position_at(declared.follows.as_nanos()) {
                Err(JournalError::Gone { .. }) => Ok(true),
                last => last.map(|last| last.block() < position.block()),
            };
        let exists =
            position.block() >= self.table.since && (declared.created <= time || has_later_time()?);
        Ok(exists.then_some(position))
    }
}

impl Bus {
    /// Where each shard of a table stood at `time`: the last position with that commit time or an earlier
    /// one. It fails if the table did not exist then, or that time is no longer kept.
    pub fn positions_as_of(&self, table: &str, time: Timestamp) -> Result<Vec<Position>> {
        self.owners(table)?;
        let found = shards_as_of(shards(&self.directory, table, None)?, time)?;
        Ok(found.into_iter().map(|(_, position)| position).collect())
    }
}
