//! The thread that takes a writer's snapshots and applies its retention. It works from the archive,
//! and so costs the writer nothing, unless that offers a copy of its rows.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deltabus_journal::{Directory, Partition, SegmentInfo};
use deltabus_support::worker::{LastError, Stop, Worker, on_the_beat};

use super::holds::holds_on;
use super::offers::{Offers, spacing_bytes};
use super::retention::{PruneOptions, prune, retention_age, retention_cut, take_snapshot};
use crate::by_id::ById;
use crate::catalog::Catalog;
use crate::progress::Watch;
use crate::snapshot::{self, Image, RowCopy};
use crate::table::TableState;
use crate::{Config, Error, Result, cores};

const SHORTEST_REST: Duration = Duration::from_millis(50);
/// While nothing changes, the thread looks ever more seldom for new blocks and settings, down to this.
const LONGEST_REST: Duration = Duration::from_secs(3);
/// It also does ever fewer rounds then, down to this. They find what has grown too old, or been read.
const LONGEST_BETWEEN_ROUNDS: Duration = Duration::from_secs(30);
/// Rests this long are rounded, so that the threads of many idle partitions wake together.
const BEAT: Duration = Duration::from_millis(600);
/// How often it looks whether a copy of the writer's rows has become durable.
const COPY_REST: Duration = Duration::from_millis(10);
/// The thread rests this many times as long as it has worked. So large tables get fewer snapshots, and do
/// not keep a core busy.
const REST_PER_WORK: u32 = 4;
/// A replay costs about as much as the writing did. Beside a writer of more blocks than this in a second, it
/// waits until the bus's settings demand a snapshot.
const BUSY_BLOCKS_PER_SECOND: f64 = 100_000.0;
/// Finding how far table streams have got replays their partitions. While one holds retention back, that is done again
/// only after this many times as long as it took.
const REST_PER_HOLD: u32 = 100;
/// Short epochs each leave a segment. A snapshot is also due once opening those takes longer than
/// reading it would.
const MANY_SEGMENTS: u64 = 256;
const BYTES_READ_PER_OPEN: u64 = 64 << 10;

#[derive(Debug, Default)]
struct Shared {
    failure: LastError<Error>,
    offers: Offers,
}

/// Dropping it abandons the work in hand.
#[derive(Debug)]
pub(crate) struct Housekeeper {
    worker: Worker,
    shared: Arc<Shared>,
}

impl Housekeeper {
    pub(crate) fn start(partition: &Partition, cores: &[usize]) -> Result<Self> {
        let shared = Arc::<Shared>::default();
        shared.offers.refuse(partition.config().snapshot_bytes.is_none());
        let own = Arc::clone(&shared);
        let partition = partition.clone();
        let _span = tracing::warn_span!("housekeeper", partition = %partition.name()).entered();
        let work = move |stop: &Stop| run(&partition, &own, stop);
        Ok(Self { worker: cores::spawn_worker("deltabus-upkeep", cores, work)?, shared })
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        if self.worker.is_inherited() { None } else { self.shared.failure.get() }
    }

    /// Takes `copy` of the writer's `tables` if a snapshot is due.
    pub(crate) fn offer(&self, tables: &ById<TableState>, copy: impl FnOnce() -> RowCopy) {
        if !self.worker.is_inherited() && self.shared.offers.offer(tables, copy) {
            self.worker.wake();
        }
    }

    /// Does a last round on this thread. The writer has closed, so a snapshot that is due can be of
    /// its own `last` tables, and nothing need be replayed.
    pub(crate) fn finish(self, partition: &Partition, last: &Image) {
        drop(self.worker);
        let watch = Watch::default();
        let stored = self.shared.offers.store_durable(partition, &watch);
        let kept = stored_config(partition).and_then(|config| {
            let store = |_, _| snapshot::store(partition, last, &watch);
            keep_house(partition, &config, false, &mut None, &watch, store)
        });
        if let Err(cause) = stored.and(kept) {
            tracing::warn!(position = %last.position, %cause, "a closing writer's snapshot or pruning has failed");
        }
    }
}

fn run(partition: &Partition, shared: &Shared, stop: &Stop) {
    let seen = stop.clone();
    let watch = Watch::new(move |_| match seen.is_requested() {
        true => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    });
    let Shared { failure, offers } = shared;
    let report = |error: Option<Error>| {
        if !stop.is_requested() {
            failure.set("a snapshot or pruning", error);
        }
    };
    // The durable block and the settings, as the last look found them.
    let mut found: Option<(u64, Config)> = None;
    let mut held_until = None;
    let mut changed_at = Instant::now();
    let mut looked_at = changed_at;
    let mut round_at = changed_at;
    let mut look_at = changed_at + SHORTEST_REST;
    loop {
        let rest = look_at.saturating_duration_since(Instant::now());
        if !stop.sleep(if offers.has_waiting() { rest.min(COPY_REST) } else { rest }) {
            return;
        }
        if let Err(error) = offers.store_durable(partition, &watch) {
            report(Some(error));
        }
        let began = Instant::now();
        if began < look_at {
            continue;
        }
        let state =
            stored_config(partition).and_then(|c| Ok((partition.positions().durable()?, c)));
        let seconds = (began - std::mem::replace(&mut looked_at, began)).as_secs_f64();
        let is_busy = state.as_ref().ok().zip(found.as_ref()).is_none_or(|(now, before)| {
            now.0.saturating_sub(before.0) as f64 > BUSY_BLOCKS_PER_SECOND * seconds
        });
        if state.as_ref().ok() != found.as_ref() {
            found = state.clone().ok();
            (changed_at, round_at) = (began, began);
        }
        let quiet = began - changed_at;
        if began >= round_at {
            let keep =
                |(_, config)| round(partition, &config, is_busy, &mut held_until, offers, &watch);
            report(state.and_then(keep).err());
            round_at = began + (quiet / 2).min(LONGEST_BETWEEN_ROUNDS);
        }
        let rest = (quiet / 2).clamp(SHORTEST_REST, LONGEST_REST);
        look_at = Instant::now() + rest.max(REST_PER_WORK * began.elapsed());
        if rest >= BEAT {
            look_at = on_the_beat(look_at - BEAT / 2, BEAT);
        }
    }
}

fn stored_config(partition: &Partition) -> Result<Config> {
    Ok(Directory::open_existing(partition.directory().path())?.config().clone())
}

/// Keeps house beside a live writer, which is asked for its rows if it offers them.
fn round(
    partition: &Partition,
    config: &Config,
    is_busy: bool,
    held_until: &mut Option<Instant>,
    offers: &Offers,
    watch: &Watch,
) -> Result<()> {
    keep_house(partition, config, is_busy, held_until, watch, |newest, durable| {
        match offers.ask(newest) {
            true => Ok(()),
            false => take_snapshot(partition, durable, watch).map(drop),
        }
    })?;
    offers.refuse(config.snapshot_bytes.is_none());
    Ok(())
}

/// If a snapshot is due, `snapshot` is given the block of the newest and the last durable one. Pruning is
/// tried even if the snapshot fails, since it may free the space for the next.
fn keep_house(
    partition: &Partition,
    config: &Config,
    is_busy: bool,
    held_until: &mut Option<Instant>,
    watch: &Watch,
    snapshot: impl FnOnce(u64, u64) -> Result<()>,
) -> Result<()> {
    let segments = partition.archive().segments()?;
    let snapshots = partition.snapshots().list()?;
    let mut pruned = Ok(0);
    // A backup or a check may hold the history for long, and closing the writer must not wait for it.
    if segments.first().is_some_and(|oldest| oldest.closed.is_some())
        && held_until.is_none_or(|time| Instant::now() >= time)
        && let age = retention_age(config, &*Catalog::latest(partition)?)
        && let Some(cut) = retention_cut(config.retention_bytes, age, &segments, &snapshots)
        && let Some(maintenance) = partition.try_maintenance()?
    {
        let read = partition.named_readers().slowest()?.map_or(u64::MAX, |(_, at)| at.block());
        pruned = spare_streams(partition, cut.min(read), held_until, watch).and_then(|cut| {
            prune(partition, &maintenance, cut, &PruneOptions::unattended(), watch)
        });
    }
    let durable = partition.positions().durable()?;
    let newest = partition.snapshots().list()?.pop();
    let (block, bytes) = newest.map_or((0, 0), |snapshot| (snapshot.block, snapshot.bytes));
    let opened = segments.iter().filter(|segment| segment.base >= block).count() as u64;
    let has_many_files = opened > MANY_SEGMENTS + bytes / BYTES_READ_PER_OPEN;
    let usual = if is_busy { u64::MAX } else { spacing_bytes(bytes) };
    let spacing = config.snapshot_bytes.map(|most| usual.min(most).max(bytes));
    if spacing.is_some_and(|spacing| grown(&segments, block, durable) > spacing || has_many_files) {
        snapshot(block, durable)?;
    }
    pruned.map(drop)
}

/// How far retention may go, up to `cut`. If a table stream holds it back, `held_until` says when to look again.
fn spare_streams(
    partition: &Partition,
    cut: u64,
    held_until: &mut Option<Instant>,
    watch: &Watch,
) -> Result<u64> {
    let began = Instant::now();
    let holds = holds_on(partition, |consumer| consumer.positions().durable(), watch)?;
    let slowest = holds.iter().min_by_key(|hold| hold.position.block());
    let Some(hold) = slowest.filter(|hold| hold.position.block() < cut) else {
        *held_until = None;
        return Ok(cut);
    };
    let rest = LONGEST_BETWEEN_ROUNDS.min(REST_PER_HOLD * began.elapsed());
    if held_until.replace(Instant::now() + rest).is_none() {
        let (stream, position) = (hold.stream.name(), hold.position);
        tracing::info!(stream, %position, "retention waits for a table stream to be consumed or dropped");
    }
    Ok(hold.position.block())
}

/// About how many bytes the blocks after `block` take, up to `durable`.
fn grown(segments: &[SegmentInfo], block: u64, durable: u64) -> u64 {
    let share = |segment: &SegmentInfo| {
        let last = segment.closed.map_or(durable, |(last, _)| last);
        let all = last.saturating_sub(segment.base);
        let new = last.saturating_sub(block);
        (u128::from(segment.bytes) * u128::from(new.min(all)) / u128::from(all.max(1))) as u64
    };
    segments.iter().map(share).sum()
}
