//! Decides how much history to keep, and prunes the rest with a snapshot in its place.

use std::time::Duration;

use deltabus_journal::{Maintenance, Partition, SegmentInfo, SnapshotInfo};

use crate::catalog::Catalog;
use crate::progress::Watch;
use crate::{Config, Error, JournalError, Position, ReaderOptions, Replica, Result, snapshot};

/// The longest that any table asks for. One that does not say has the bus's, which may be for ever,
/// unless it is for bookkeeping.
pub(super) fn retention_age(config: &Config, catalog: &Catalog) -> Option<Duration> {
    let days = |days: u32| Duration::from_hours(24 * u64::from(days));
    let tables = catalog.live().iter();
    let tables = tables.filter(|table| !table.is_bookkeeping() || table.retention_days().is_some());
    let ages = tables.map(|table| table.retention_days().map(days).or(config.retention_age));
    ages.reduce(|a, b| Some(a?.max(b?))).unwrap_or(config.retention_age)
}

/// The last block of the segments that are too old or too many.
pub(super) fn retention_cut(
    max_bytes: Option<u64>,
    max_age: Option<Duration>,
    segments: &[SegmentInfo],
    snapshots: &[SnapshotInfo],
) -> Option<u64> {
    let mut kept = segments.iter().map(|segment| segment.bytes).sum::<u64>();
    let mut cut = None;
    for segment in segments {
        let Some((last, closed)) = segment.closed else { break };
        let live = snapshots.iter().filter(|snapshot| snapshot.block >= segment.base);
        let bytes = kept + live.map(|snapshot| snapshot.bytes).sum::<u64>();
        let too_many = max_bytes.is_some_and(|limit| bytes > limit);
        let too_old = max_age.zip(closed.elapsed().ok()).is_some_and(|(limit, age)| age > limit);
        if !too_many && !too_old {
            break;
        }
        kept -= segment.bytes;
        cut = Some(last);
    }
    cut
}

/// Sees to it that there is a sound snapshot at `block`, which is durable.
pub(crate) fn take_snapshot(partition: &Partition, block: u64, watch: &Watch) -> Result<Position> {
    let position = partition.positions().of(block)?;
    let snapshots = partition.snapshots().list()?;
    if block == 0
        || snapshots.iter().any(|s| s.block == block && partition.snapshots().check(s).is_ok())
    {
        return Ok(position);
    }
    let options = ReaderOptions { watch: watch.clone(), ..ReaderOptions::default() };
    let replica = Replica::restore(partition, &options.frugal().name("snapshot"), block)?;
    snapshot::store(partition, &replica.into_image(), watch).map(|()| position)
}

/// Removes the closed segments that end at or before `block`. The snapshot that takes their place
/// lies exactly at their end, so that the tables can still be had as of every block that is left.
pub(crate) fn prune(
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
