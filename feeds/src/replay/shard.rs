//! One partition of a feed: its tables, and the pinned writer that applies blocks to them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use deltabus::{Inbox, PinnedOptions, PinnedWriter, Rows, Writer};

use super::applier::{Applier, Report};
use super::batch::Batch;
use super::bookmark::{self, Applied, Run, Tables};
use super::control::Control;
use crate::{Error, Instrument, Market, Result};

/// A partition's first capacity for orders. The index of a table with a capacity far beyond its rows
/// would not stay in the processor's caches.
const RESERVED_ORDERS: usize = 1 << 13;
/// The batches that may wait for a writer.
const INBOX_BATCHES: usize = 8;

/// A partition whose tables are declared, and whose thread has not started.
pub(super) struct Idle {
    writer: Writer,
    market: Market,
    tables: Tables,
    recovered_runs: Vec<Run>,
}

impl Idle {
    pub(super) fn new(mut writer: Writer) -> Result<Self> {
        bookmark::check_version(writer.tables())?;
        let market = Market::declare(&mut writer, RESERVED_ORDERS)?;
        let (tables, writer) = Tables::declare(writer)?;
        let recovered_runs = tables.recover(&writer)?;
        Ok(Self { writer, market, tables, recovered_runs })
    }

    pub(super) fn instruments(&self) -> Rows<'_, Instrument> {
        self.writer.rows(self.market.instruments)
    }

    /// What the partition has of each file and instrument, by the key of its bookmark.
    pub(super) fn applied(&self) -> Result<HashMap<u64, Applied>> {
        let Self { writer, tables, recovered_runs, .. } = self;
        let recovered = |id| recovered_runs.iter().find(|run| run.id == id).copied();
        let run = |id| recovered(id).or_else(|| writer.rows(tables.runs).get(&id));
        Applied::all(writer.rows(tables.bookmarks), run)
    }

    pub(super) fn start(
        self,
        options: PinnedOptions,
        strict: bool,
        control: &Arc<Control>,
    ) -> Result<Shard> {
        let Self { writer, market, tables, recovered_runs } = self;
        let (reporter, report) = mpsc::channel();
        let (recycler, spares) = mpsc::channel();
        let mut applier =
            Applier::new(&writer, market, tables, recovered_runs, strict, reporter, control);
        let options = options.inbox_capacity(INBOX_BATCHES);
        let (thread, mut inboxes) =
            PinnedWriter::adopt(writer, &options, move |writer, mut batch: Batch| {
                applier.apply(writer, &batch)?;
                batch.clear();
                let _ = recycler.send(batch);
                Ok(())
            })?;
        Ok(Shard { batch: Batch::default(), spares, inbox: inboxes.remove(0), thread, report })
    }
}

pub(super) struct Shard {
    /// The blocks that have not been sent yet.
    pub(super) batch: Batch,
    /// Batches that the writer is done with.
    spares: Receiver<Batch>,
    inbox: Inbox<Batch>,
    thread: PinnedWriter,
    report: Receiver<Report>,
}

impl Shard {
    /// Sends the writer the blocks that it has not been sent.
    pub(super) fn flush(&mut self) -> Result<()> {
        if self.batch.blocks.is_empty() {
            return Ok(());
        }
        let batch = std::mem::replace(&mut self.batch, self.spares.try_recv().unwrap_or_default());
        // `finish` has the reason, and its error is the one that is reported.
        self.inbox.send(batch).map_err(|stopped| Error::Invalid(stopped.to_string()))
    }

    /// Flushes each of `shards`, even if one has stopped.
    pub(super) fn flush_all(shards: &mut [Self]) -> Result<()> {
        shards.iter_mut().map(Self::flush).fold(Ok(()), Result::and)
    }

    /// Waits until all that was sent is durable.
    pub(super) fn finish(self) -> (deltabus::Result<()>, Report) {
        drop(self.inbox);
        (self.thread.join(), self.report.try_recv().unwrap_or_default())
    }
}
