//! One partition of a feed: its tables, and the pinned writer that applies blocks to them.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use deltabus::{Bus, Inbox, PinnedWriter, Timestamp, Writer};

use super::applier::{Applier, Report};
use super::batch::Batch;
use super::bookmark::{self, Applied, Run, Tables};
use super::captured::Captured;
use super::control::Control;
use super::directory::Directory;
use super::options::{ReplayOptions, Slot};
use crate::message::TOLERANCE_NS;
use crate::{Error, Market, Result};

/// A partition's first capacity for orders. The index of a table with a capacity far beyond its rows
/// would not stay in the processor's caches.
const RESERVED_ORDERS: usize = 1 << 13;
/// The batches that may wait for a writer.
const INBOX_BATCHES: usize = 8;

/// What the shards of a replay have in common.
pub(super) struct Setup {
    pub(super) bus: Bus,
    pub(super) options: ReplayOptions,
    pub(super) control: Arc<Control>,
}

/// A partition whose tables are declared, and whose thread has not started.
struct Idle {
    writer: Writer,
    market: Market,
    tables: Tables,
    recovered_runs: Vec<Run>,
}

impl Idle {
    fn new(mut writer: Writer) -> Result<Self> {
        bookmark::check_version(writer.tables())?;
        let market = Market::declare(&mut writer, RESERVED_ORDERS)?;
        let (tables, writer) = Tables::declare(writer)?;
        let recovered_runs = tables.recover(&writer)?;
        Ok(Self { writer, market, tables, recovered_runs })
    }

    /// Tells the `directory` what the partition has.
    fn list(&mut self, name: &str, directory: &mut Directory) -> Result<()> {
        let Self { writer, market, tables, recovered_runs } = self;
        let captured = Captured::all(writer)?;
        let recovered = |id| recovered_runs.iter().find(|run| run.id == id).copied();
        let run = |id| recovered(id).or_else(|| writer.rows(tables.runs).get(&id));
        let applied = Applied::all(writer.rows(tables.bookmarks), run)?;
        directory.learn(name, writer.rows(market.instruments), applied, &captured);
        Ok(())
    }

    fn start(self, slot: Slot, Setup { options, control, .. }: &Setup) -> Result<Running> {
        let Self { writer, market, tables, recovered_runs } = self;
        let (reporter, report) = mpsc::channel();
        let (recycler, spares) = mpsc::channel();
        let mut applier =
            Applier::new(&writer, market, tables, recovered_runs, options, reporter, control);
        let options = options.pinning(slot).inbox_capacity(INBOX_BATCHES);
        let (thread, mut inboxes) =
            PinnedWriter::adopt(writer, &options, move |writer, mut batch: Batch| {
                applier.apply(writer, &batch)?;
                batch.clear();
                let _ = recycler.send(batch);
                Ok(())
            })?;
        Ok(Running { spares, inbox: inboxes.remove(0), thread, report })
    }
}

struct Running {
    /// Batches that the writer is done with.
    spares: Receiver<Batch>,
    inbox: Inbox<Batch>,
    thread: PinnedWriter,
    report: Receiver<Report>,
}

pub(super) struct Shard {
    /// The blocks that have not been sent yet.
    pub(super) batch: Batch,
    /// The latest commit time, counting those blocks.
    pub(super) time: Timestamp,
    /// The commit time that the partition had before this replay.
    first_time: Timestamp,
    /// The last block that the partition had then.
    pub(super) first_block: u64,
    pub(super) name: String,
    slot: Slot,
    setup: Arc<Setup>,
    /// None until a partition of a later lane is sent something.
    running: Option<Running>,
}

impl Shard {
    fn new(slot: Slot, time: Timestamp, setup: &Arc<Setup>) -> Self {
        let setup = Arc::clone(setup);
        Self {
            batch: Batch::default(),
            time,
            first_time: time,
            first_block: 0,
            name: slot.name(),
            slot,
            setup,
            running: None,
        }
    }

    /// Takes a partition over, and tells the `directory` what it has.
    pub(super) fn open(
        slot: Slot,
        writer: Writer,
        setup: &Arc<Setup>,
        directory: &mut Directory,
    ) -> Result<Self> {
        let mut idle = Idle::new(writer)?;
        let mut shard = Self::new(slot, idle.writer.time(), setup);
        shard.first_block = idle.writer.position().block();
        idle.list(&shard.name, directory)?;
        // A bus may have a lane for each of many files. No other feed can take one while this has the first.
        if slot.lane > 0 && setup.bus.config().archive && !setup.options.standby {
            idle.writer.close()?;
        } else {
            shard.running = Some(idle.start(slot, setup)?);
        }
        Ok(shard)
    }

    /// Whether a book of the partition can go on at `time`, within the tolerance.
    pub(super) fn can_go_on(&self, time: Timestamp) -> bool {
        time.as_nanos().saturating_add(TOLERANCE_NS) >= self.time.as_nanos()
    }

    /// The index of the shard for an instrument that arrives at `time`: the `preferred` one, unless that is later,
    /// or else the first of its family that is not. It adds a lane if it must.
    pub(super) fn for_newcomer(shards: &mut Vec<Self>, preferred: usize, time: Timestamp) -> usize {
        let family = shards[preferred].slot.family;
        let members = || (0..shards.len()).filter(|&at| shards[at].slot.family == family);
        let fits = |&at: &usize| time >= shards[at].first_time && shards[at].can_go_on(time);
        if let Some(found) = [preferred].into_iter().chain(members()).find(fits) {
            return found;
        }
        let lane = members().map(|at| shards[at].slot.lane).max().unwrap_or(0) + 1;
        let empty = Timestamp::from_nanos(i64::MIN);
        shards.push(Self::new(Slot { family, lane }, empty, &shards[preferred].setup));
        shards.len() - 1
    }

    /// Sends the writer the blocks that it has not been sent.
    pub(super) fn flush(&mut self) -> Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        let running = match &mut self.running {
            Some(running) => running,
            none => none.insert(
                Idle::new(self.setup.bus.writer(&self.name)?)?.start(self.slot, &self.setup)?,
            ),
        };
        let batch =
            std::mem::replace(&mut self.batch, running.spares.try_recv().unwrap_or_default());
        // `finish` has the reason, and its error is the one that is reported.
        running.inbox.send(batch).map_err(|stopped| Error::Invalid(stopped.to_string()))
    }

    /// Flushes each of `shards`, even if one has stopped.
    pub(super) fn flush_all(shards: &mut [Self]) -> Result<()> {
        shards.iter_mut().map(Self::flush).fold(Ok(()), Result::and)
    }

    /// Waits until all that was sent is durable.
    pub(super) fn finish(self) -> (deltabus::Result<()>, Report) {
        let Some(Running { inbox, thread, report, .. }) = self.running else {
            return (Ok(()), Report::default());
        };
        drop(inbox);
        (thread.join(), report.try_recv().unwrap_or_default())
    }
}
