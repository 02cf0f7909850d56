//! One partition of a feed: its tables, and the pinned writer that applies blocks to them.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use deltabus::{
    Inbox, JournalError, PinnedOptions, PinnedWriter, Table, TableOptions, Timestamp, Writer,
};

use super::bookmark::{self, Bookmark};
use super::control::{Control, Waiting};
use super::router::Router;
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

    pub(super) fn describe(&self, index: usize, router: &mut Router) {
        router.learn(
            index,
            self.writer.rows(self.market.instruments),
            self.writer.rows(self.bookmarks),
        );
    }

    pub(super) fn start(self, options: &PinnedOptions, control: &Arc<Control>) -> Result<Shard> {
        let (report, summary) = mpsc::channel();
        let (Self { writer, market, bookmarks }, control) = (self, Arc::clone(control));
        let mut applier = Applier {
            market,
            bookmarks,
            pending: Vec::new(),
            summary: Summary::default(),
            report,
            control,
        };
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
    control: Arc<Control>,
}

impl Applier {
    #[inline]
    fn take(&mut self, writer: &mut Writer, work: Work) -> deltabus::Result<()> {
        let Work::Commit(time, bookmark) = work else {
            self.pending.push(work);
            return Ok(());
        };
        self.pending.push(Work::Mark(bookmark));
        self.summary.times_raised += u64::from(time < writer.time());
        writer.set_time(time);
        if let Err(error) =
            apply(writer, self.market, self.bookmarks, &self.pending, &mut self.summary)
        {
            self.wait_for_disk(writer, error)?;
        }
        self.pending.clear();
        self.summary.blocks += 1;
        Ok(())
    }

    /// Tries the block again for as long as the disk is why it fails. Its messages have been counted.
    #[cold]
    fn wait_for_disk(&self, writer: &mut Writer, error: deltabus::Error) -> deltabus::Result<()> {
        let mut outcome = Err(error);
        while let Err(deltabus::Error::Journal(cause @ JournalError::DiskUnavailable { .. })) =
            &outcome
            && !self.control.is_stopped()
        {
            self.control
                .report(|progress| progress.waiting = Some(Waiting::Disk(cause.to_string())));
            thread::sleep(super::TICK);
            outcome =
                apply(writer, self.market, self.bookmarks, &self.pending, &mut Summary::default());
        }
        self.control.report(|progress| progress.waiting = None);
        outcome
    }
}

#[inline]
fn apply(
    writer: &mut Writer,
    market: Market,
    bookmarks: Table<Bookmark>,
    work: &[Work],
    summary: &mut Summary,
) -> deltabus::Result<()> {
    let published = writer.block(|block| {
        work.iter().try_for_each(|work| match work {
            Work::List(instrument) => block.insert(market.instruments, **instrument),
            Work::Apply(message) => market.apply(block, message, summary),
            Work::Mark(bookmark) | Work::Commit(_, bookmark) => block.upsert(bookmarks, *bookmark),
        })
    });
    published.map(drop)
}

impl Drop for Applier {
    fn drop(&mut self) {
        let _ = self.report.send(std::mem::take(&mut self.summary));
    }
}
