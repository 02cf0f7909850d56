//! One partition of a feed: its tables, and the pinned writer that applies blocks to them.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use deltabus::{Inbox, PinnedOptions, PinnedWriter, Table, TableOptions, Timestamp, Writer};

use super::applier::{Applier, Report};
use super::bookmark::{self, Bookmark};
use super::control::Control;
use super::router::Router;
use crate::{Day, Error, Instrument, Market, Message, Result};

/// The orders that a partition has room for before it first grows.
const RESERVED_ORDERS: usize = 1 << 17;

/// What the reading thread sends to a writer. Nothing is applied before its block has ended.
#[derive(Debug)]
pub(super) enum Work {
    /// Comes before a file's first message about the instrument.
    Open(Box<Instrument>, Day),
    Apply(Message),
    /// Another instrument's bookmark, in a block that has several.
    Mark(Bookmark),
    /// Ends a block.
    Commit(Timestamp, Bookmark),
    /// Ends a block that has this one message.
    Last(Message, Bookmark),
}

/// A partition whose tables are declared, and whose thread has not started.
pub(super) struct Idle {
    writer: Writer,
    market: Market,
    bookmarks: Table<Bookmark>,
}

impl Idle {
    pub(super) fn new(mut writer: Writer) -> Result<Self> {
        bookmark::check_version(writer.tables())?;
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

    pub(super) fn start(
        self,
        options: &PinnedOptions,
        strict: bool,
        control: &Arc<Control>,
    ) -> Result<Shard> {
        let (sender, report) = mpsc::channel();
        let mut applier =
            Applier::new(self.market, self.bookmarks, strict, sender, Arc::clone(control));
        let (thread, mut inboxes) =
            PinnedWriter::adopt_batched(self.writer, options, move |writer, work| {
                applier.take(writer, work)
            })?;
        Ok(Shard { inbox: inboxes.remove(0), thread, report })
    }
}

pub(super) struct Shard {
    inbox: Inbox<Work>,
    thread: PinnedWriter,
    report: Receiver<Report>,
}

impl Shard {
    #[inline]
    pub(super) fn send(&mut self, work: Work) -> Result<()> {
        // `finish` has the reason, and its error is the one that is reported.
        self.inbox.send(work).map_err(|stopped| Error::Invalid(stopped.to_string()))
    }

    /// Waits until all that was sent is durable.
    pub(super) fn finish(self) -> (deltabus::Result<()>, Report) {
        drop(self.inbox);
        (self.thread.join(), self.report.try_recv().unwrap_or_default())
    }
}
