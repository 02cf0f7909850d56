//! One partition of a feed: its tables, and the pinned writer that applies blocks to them.

use std::sync::mpsc::{self, Receiver, Sender};

use deltabus::{Inbox, PinnedOptions, PinnedWriter, Table, TableOptions, Timestamp, Writer};

use super::bookmark::{self, Bookmark};
use crate::{Error, Instrument, Market, Message, Result, Summary};

/// The orders that a partition has room for before it first grows.
const RESERVED_ORDERS: usize = 1 << 17;

/// What the reading thread sends to a writer. Nothing is applied before its block's `Commit`.
#[derive(Debug)]
pub(super) enum Work {
    List(Box<Instrument>),
    Apply(Message),
    /// Another instrument's bookmark, in a block that has several.
    Mark(Bookmark),
    Commit(Timestamp, Bookmark),
}

/// A partition whose tables are declared, and whose thread has not started.
pub(super) struct Idle {
    writer: Writer,
    market: Market,
    bookmarks: Table<Bookmark>,
}

impl Idle {
    pub(super) fn new(mut writer: Writer) -> Result<Self> {
        let market = Market::declare(&mut writer, RESERVED_ORDERS)?;
        let bookmarks = writer.table_with(bookmark::TABLE, &TableOptions::default().sharded())?;
        Ok(Self { writer, market, bookmarks })
    }

    pub(super) fn instruments(&self) -> impl Iterator<Item = Instrument> {
        self.writer.rows(self.market.instruments).iter()
    }

    pub(super) fn bookmarks(&self) -> impl Iterator<Item = Bookmark> {
        self.writer.rows(self.bookmarks).iter()
    }

    pub(super) fn start(self, options: &PinnedOptions) -> Result<Shard> {
        let (report, summary) = mpsc::channel();
        let Self { writer, market, bookmarks } = self;
        let mut applier =
            Applier { market, bookmarks, pending: Vec::new(), summary: Summary::default(), report };
        let (thread, mut inboxes) =
            PinnedWriter::adopt(writer, options, move |writer, work| applier.take(writer, work))?;
        Ok(Shard { inbox: inboxes.remove(0), thread, summary })
    }
}

pub(super) struct Shard {
    inbox: Inbox<Work>,
    thread: PinnedWriter,
    summary: Receiver<Summary>,
}

impl Shard {
    #[inline]
    pub(super) fn send(&mut self, work: Work) -> Result<()> {
        // `finish` has the reason, and its error is the one that is reported.
        self.inbox.send(work).map_err(|stopped| Error::Invalid(stopped.to_string()))
    }

    /// Waits until all that was sent is durable.
    pub(super) fn finish(self, total: &mut Summary) -> Result<()> {
        drop(self.inbox);
        let outcome = self.thread.join();
        self.summary.try_iter().for_each(|summary| total.add(&summary));
        Ok(outcome?)
    }
}

struct Applier {
    market: Market,
    bookmarks: Table<Bookmark>,
    pending: Vec<Work>,
    summary: Summary,
    report: Sender<Summary>,
}

impl Applier {
    #[inline]
    fn take(&mut self, writer: &mut Writer, work: Work) -> deltabus::Result<()> {
        let Work::Commit(time, bookmark) = work else {
            self.pending.push(work);
            return Ok(());
        };
        let Self { market, bookmarks, pending, summary, .. } = self;
        summary.times_raised += u64::from(time < writer.time());
        writer.set_time(time);
        writer.block(|block| {
            for work in pending.drain(..) {
                match work {
                    Work::List(instrument) => block.insert(market.instruments, *instrument)?,
                    Work::Apply(message) => market.apply(block, &message, summary)?,
                    Work::Mark(bookmark) | Work::Commit(_, bookmark) => {
                        block.upsert(*bookmarks, bookmark)?;
                    }
                }
            }
            block.upsert(*bookmarks, bookmark)
        })?;
        summary.blocks += 1;
        Ok(())
    }
}

impl Drop for Applier {
    fn drop(&mut self) {
        let _ = self.report.send(std::mem::take(&mut self.summary));
    }
}
