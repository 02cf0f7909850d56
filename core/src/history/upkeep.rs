//! The end of the day: snapshots, pruning and backups. Each works while writers run.

use std::path::Path;

use deltabus_journal::{Maintenance, Partition};

use super::snapshot;
use crate::progress::Watch;
use crate::{Bus, Error, JournalError, Position, ReaderOptions, Replica, Result, Timestamp};

impl Bus {
    /// Takes a snapshot of a partition, and gives its position. It holds every block that was
    /// published before the call, unless their writer has died and left them only in its ring.
    pub fn snapshot(&self, partition: &str) -> Result<Position> {
        let partition = self.archived(partition)?;
        take_snapshot(&partition, partition.positions().wait_until_durable()?, &self.watch)
    }

    /// Removes the closed segments of a partition whose blocks all have commit times before `time`,
    /// and tells how many bytes that frees. A snapshot takes their place, so the tables stay whole.
    ///
    /// It fails if a named reader has yet to read any of those blocks.
    pub fn prune(&self, partition: &str, time: Timestamp) -> Result<u64> {
        self.prune_before(partition, time, false)
    }

    /// The same, even if a named reader then loses blocks. It is told so when it next reads.
    pub fn force_prune(&self, partition: &str, time: Timestamp) -> Result<u64> {
        self.prune_before(partition, time, true)
    }

    fn prune_before(&self, partition: &str, time: Timestamp, force: bool) -> Result<u64> {
        let partition = self.archived(partition)?;
        match partition.archive().position_at(time.as_nanos().saturating_sub(1)) {
            Err(JournalError::Gone { .. }) => Ok(0),
            position => {
                prune(&partition, &partition.maintenance()?, position?.block(), force, &self.watch)
            }
        }
    }

    /// Stores `position` under the name of a reader, so that the blocks after it are kept as they are
    /// for a [named](ReaderOptions::resume) one.
    ///
    /// # Errors
    /// If the name is not valid, or a reader of that name is attached.
    pub fn keep_for(&self, name: &str, position: Position) -> Result<()> {
        Ok(self.partition(position.partition())?.named_readers().store(name, position)?)
    }

    /// Drops a named reader's position in a partition, so that no blocks are kept for it. It tells
    /// whether there was one.
    pub fn forget_reader(&self, partition: &str, name: &str) -> Result<bool> {
        Ok(self.partition(partition)?.named_readers().forget(name)?)
    }

    /// Makes the empty or new directory `path` an independent bus with at least every block that was
    /// published before the call, and gives the last position of each partition.
    pub fn backup(&self, path: impl AsRef<Path>) -> Result<Vec<Position>> {
        Ok(self.directory.backup(path)?)
    }

    /// The bytes that are free on the bus's disk.
    pub fn free_bytes(&self) -> u64 {
        self.directory.free_bytes()
    }

    pub(super) fn archived(&self, name: &str) -> Result<Partition> {
        let (partition, path) = (self.partition(name)?, self.path().display());
        if !self.config().archive {
            return Err(Error::Invalid(format!(
                "the bus at {path} is memory-only: it has no archive"
            )));
        }
        if !partition.exists() {
            return Err(Error::Invalid(format!("the bus at {path} has no partition {name}")));
        }
        Ok(partition)
    }
}

/// Sees to it that there is a sound snapshot at `block`, which is durable.
pub(super) fn take_snapshot(partition: &Partition, block: u64, watch: &Watch) -> Result<Position> {
    let (position, snapshots) = (partition.positions().of(block)?, partition.snapshots().list()?);
    if block == 0
        || snapshots.iter().any(|s| s.block == block && partition.snapshots().check(s).is_ok())
    {
        return Ok(position);
    }
    let options = ReaderOptions { watch: watch.clone(), ..ReaderOptions::default() };
    let replica = Replica::restore(partition, &options.frugal().name("snapshot"), block)?;
    snapshot::store(partition, &snapshot::Image::of(replica), watch).map(|()| position)
}

/// Removes the closed segments that end at or before `block`. The snapshot that takes their place
/// lies exactly at their end, so that the tables can still be had as of every block that is left.
pub(super) fn prune(
    partition: &Partition,
    maintenance: &Maintenance<'_>,
    block: u64,
    force: bool,
    watch: &Watch,
) -> Result<u64> {
    let ends =
        partition.archive().segments()?.into_iter().filter_map(|segment| Some(segment.closed?.0));
    let Some(cut) = ends.filter(|&end| end <= block).max() else { return Ok(0) };
    if !force {
        partition.named_readers().check_are_past(cut)?;
    }
    match take_snapshot(partition, cut, watch) {
        // The disk may be full. Then the snapshots that there are must do.
        Err(error @ Error::Journal(JournalError::Io { .. })) => {
            let newest = partition.snapshots().list()?.pop().map_or(0, |snapshot| snapshot.block);
            Some(maintenance.prune(cut.min(newest), force)?).filter(|&bytes| bytes > 0).ok_or(error)
        }
        taken => taken.and_then(|_| Ok(maintenance.prune(cut, force)?)),
    }
}
