//! Decides how much history to keep, and prunes the rest with a snapshot in its place.

use std::path::PathBuf;
use std::time::Duration;

use deltabus_journal::{Maintenance, Partition, SegmentInfo, SnapshotInfo};

use super::holds::holds_on;
use crate::catalog::{Catalog, prune_history};
use crate::progress::Watch;
use crate::snapshot::{self, Image};
use crate::{Config, Error, Position, ReaderOptions, Replica, Result, Start, Value};

/// The key of a table's property, whose value names a field that holds epochs of the table's own partition.
/// Pruning then keeps what [`Writer::last_block_of_epoch`](crate::Writer::last_block_of_epoch) needs for them.
pub const EPOCH_FIELD: &str = "epoch.field";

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

/// How to prune.
#[derive(Clone, Debug, Default)]
pub struct PruneOptions {
    force: bool,
    scratch: Option<PathBuf>,
    /// Retention uses no scratch directory, since nobody would see to it if the snapshot stayed there.
    is_unattended: bool,
}

impl PruneOptions {
    pub(super) fn unattended() -> Self {
        Self { is_unattended: true, ..Self::default() }
    }

    /// Prunes even if a named reader or a table stream then loses blocks. It is told so when it next reads.
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }

    /// A directory on another disk, which holds the snapshot while a disk that is too full for it is
    /// pruned. The default is `/var/tmp`.
    pub fn scratch(self, directory: impl Into<PathBuf>) -> Self {
        Self { scratch: Some(directory.into()), ..self }
    }
}

/// Sees to it that there is a sound snapshot at `block`, which is durable.
pub(crate) fn take_snapshot(partition: &Partition, block: u64, watch: &Watch) -> Result<Position> {
    let image = image_unless_stored(partition, block, watch)?;
    image.map_or(Ok(()), |image| snapshot::store(partition, &image, watch))?;
    Ok(partition.positions().of(block)?)
}

/// The tables as of `block`, unless a sound snapshot has them.
fn image_unless_stored(partition: &Partition, block: u64, watch: &Watch) -> Result<Option<Image>> {
    let snapshots = partition.snapshots().list()?;
    if block == 0
        || snapshots.iter().any(|s| s.block == block && partition.snapshots().check(s).is_ok())
    {
        return Ok(None);
    }
    let options = ReaderOptions { watch: watch.clone(), ..ReaderOptions::default() };
    Ok(Some(Replica::restore(partition, &options.frugal().name("snapshot"), block)?.into_image()))
}

/// Removes the closed segments that end at or before `block`, and all that only they need. It tells how many
/// bytes that frees.
pub(crate) fn prune(
    partition: &Partition,
    maintenance: &Maintenance<'_>,
    block: u64,
    options: &PruneOptions,
    watch: &Watch,
) -> Result<u64> {
    let bytes = prune_segments(partition, maintenance, block, options, watch)?;
    maintenance.prune_manifest(oldest_named_epoch(partition, watch)?)?;
    prune_history(partition);
    Ok(bytes)
}

/// The oldest epoch that a row names in an [`EPOCH_FIELD`], as of the oldest block that is kept.
fn oldest_named_epoch(partition: &Partition, watch: &Watch) -> Result<u64> {
    let mut oldest = u64::MAX;
    for table in Catalog::latest(partition)?.live() {
        let Some(field) = table.properties().get(EPOCH_FIELD) else { continue };
        let options = ReaderOptions { watch: watch.clone(), ..ReaderOptions::default() };
        let options = options.frugal().tables([table.name()]).start(Start::Oldest);
        let replica = Replica::attach(partition, &options)?;
        let Some(rows) = replica.table_by_id(table.id()).and_then(|then| then.table()) else {
            continue;
        };
        for row in replica.rows(rows).iter() {
            if let Some(Value::Int(epoch)) = row.get(field) {
                oldest = oldest.min(epoch.try_into().unwrap_or(0));
            }
        }
    }
    Ok(oldest)
}

/// The end of the last closed segment that ends at or before `block`.
fn last_end(partition: &Partition, block: u64) -> Result<u64> {
    let ends =
        partition.archive().segments()?.into_iter().filter_map(|segment| Some(segment.closed?.0));
    Ok(ends.filter(|&end| end <= block).max().unwrap_or(0))
}

/// Fails if a table stream has changes to consume up to `cut`. One that has none there would still be stale without
/// those blocks, so this gives how far pruning may go.
fn spare_streams(partition: &Partition, cut: u64, watch: &Watch) -> Result<u64> {
    // On a full disk the wait fails, and pruning must not.
    let durable = |consumer: &Partition| {
        consumer.positions().wait_until_durable().or_else(|_| consumer.positions().durable())
    };
    let mut holds = if cut == 0 { Vec::new() } else { holds_on(partition, durable, watch)? };
    holds.retain(|hold| hold.position.block() < cut);
    holds.sort_by_key(|hold| (hold.position.block(), hold.stream.tag));
    holds.dedup_by_key(|hold| (hold.position.block(), hold.stream.tag));
    for hold in &holds {
        if hold.has_changes(partition, cut, watch)? {
            return Err(Error::StreamBehind {
                stream: hold.stream.name().into(),
                position: hold.position,
            });
        }
    }
    let Some(hold) = holds.first() else { return Ok(cut) };
    let (stream, position) = (hold.stream.name(), hold.position);
    tracing::warn!(stream, %position, "the blocks after a table stream's offset are kept until it is consumed again");
    Ok(position.block())
}

/// The snapshot that takes the segments' place lies exactly at their end, so that the tables can still be had
/// as of every block that is left.
fn prune_segments(
    partition: &Partition,
    maintenance: &Maintenance<'_>,
    block: u64,
    options: &PruneOptions,
    watch: &Watch,
) -> Result<u64> {
    let mut cut = last_end(partition, block)?;
    if !options.force {
        partition.named_readers().check_are_past(cut)?;
    }
    // Retention has gone by the table streams already.
    if !options.force && !options.is_unattended {
        cut = last_end(partition, spare_streams(partition, cut, watch)?)?;
    }
    let prune_to = |block| maintenance.prune(block, options.force);
    let is_disk_full =
        |error: &Error| matches!(error, Error::Journal(error) if error.is_disk_full());
    let Some(image) = image_unless_stored(partition, cut, watch)? else {
        return Ok(prune_to(cut)?);
    };
    match snapshot::store(partition, &image, watch) {
        Err(error) if is_disk_full(&error) => {}
        stored => return stored.and_then(|()| Ok(prune_to(cut)?)),
    }

    // The snapshots that there are may make room for the new one.
    let newest = partition.snapshots().list()?.pop().map_or(0, |snapshot| snapshot.block);
    let freed = prune_to(cut.min(newest))?;
    if newest >= cut {
        return Ok(freed);
    }
    let stored = match snapshot::store(partition, &image, watch) {
        Err(error) if is_disk_full(&error) && !options.is_unattended => {
            store_elsewhere(partition, maintenance, &image, options, watch, error)
        }
        stored => stored,
    };
    match stored {
        Err(_) if freed > 0 => Ok(freed),
        stored => stored.and_then(|()| Ok(freed + prune_to(cut)?)),
    }
}

/// Stores a snapshot on another disk. If pruning would not make room for it, it fails with `disk_full`.
fn store_elsewhere(
    partition: &Partition,
    maintenance: &Maintenance<'_>,
    Image { position, time, catalog, tables }: &Image,
    options: &PruneOptions,
    watch: &Watch,
    disk_full: Error,
) -> Result<()> {
    let mut draft = maintenance.draft_elsewhere(options.scratch.as_deref())?;
    snapshot::write(catalog, tables, &mut |frame| {
        watch.report(*position, position.block())?;
        Ok(draft.write(frame)?)
    })?;
    let segments = partition.archive().segments()?.into_iter();
    let doomed = segments.filter(|segment| segment.base < position.block());
    // A writer that has been waiting takes some of the space at once.
    if draft.bytes() + draft.bytes() / 4 > doomed.map(|segment| segment.bytes).sum() {
        return Err(disk_full);
    }
    Ok(draft.commit(*position, time.as_nanos())?)
}
