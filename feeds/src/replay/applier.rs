//! What a shard's writer does with the work that it is sent.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;

use deltabus::{Error, JournalError, PREFETCH_BATCH, Result, Table, Timestamp, Writer};

use super::bookmark::Bookmark;
use super::control::{Control, Waiting};
use super::shard::Work;
use crate::{Day, Instrument, Market, Summary};

/// What a writer has done, for when it stops.
#[derive(Default)]
pub(super) struct Report {
    pub(super) summary: Summary,
    /// The key of a bookmark of the block that a strict replay stopped at.
    pub(super) refused: Option<u64>,
}

/// What stays the same from block to block.
#[derive(Clone, Copy)]
struct Rules {
    market: Market,
    bookmarks: Table<Bookmark>,
    strict: bool,
}

pub(super) struct Applier {
    rules: Rules,
    /// The work of a block that has not ended.
    pending: Vec<Work>,
    report: Report,
    sender: Sender<Report>,
    control: Arc<Control>,
}

impl Applier {
    pub(super) fn new(
        market: Market,
        bookmarks: Table<Bookmark>,
        strict: bool,
        sender: Sender<Report>,
        control: Arc<Control>,
    ) -> Self {
        let rules = Rules { market, bookmarks, strict };
        Self { rules, pending: Vec::new(), report: Report::default(), sender, control }
    }

    pub(super) fn take(
        &mut self,
        writer: &mut Writer,
        batch: impl Iterator<Item = Work>,
    ) -> Result<()> {
        let mut pending = std::mem::take(&mut self.pending);
        let (seen, mut start) = (pending.len(), 0);
        pending.extend(batch);
        for index in seen..pending.len() {
            if (index - seen) % PREFETCH_BATCH == 0 {
                let next = pending[index..].iter().take(PREFETCH_BATCH);
                self.rules.market.prefetch(
                    writer,
                    next.filter_map(|work| match work {
                        Work::Apply(message) | Work::Last(message, _) => Some(message),
                        _ => None,
                    }),
                );
            }
            let (time, bookmark) = match &pending[index] {
                Work::Commit(time, bookmark) => (*time, bookmark),
                Work::Last(message, bookmark) => (message.time, bookmark),
                _ => continue,
            };
            self.commit(writer, &pending[start..=index], time, bookmark.key)?;
            start = index + 1;
        }
        pending.drain(..start);
        self.pending = pending;
        Ok(())
    }

    #[inline]
    fn commit(
        &mut self,
        writer: &mut Writer,
        work: &[Work],
        time: Timestamp,
        key: u64,
    ) -> Result<()> {
        let (is_raised, summary) = (time < writer.time(), &mut self.report.summary);
        let before = (summary.messages, summary.trades);
        writer.set_time(time);
        if let Err(error) = self.rules.apply(writer, work, is_raised, summary) {
            self.wait_for_disk(writer, work, is_raised, error).inspect_err(|_| {
                let Report { summary, refused } = &mut self.report;
                (summary.messages, summary.trades) = before;
                *refused = summary.first_flaw.filter(|_| self.rules.strict).map(|_| key);
            })?;
        }
        self.report.summary.times_raised += u64::from(is_raised);
        self.report.summary.blocks += 1;
        Ok(())
    }

    /// Tries the block again for as long as the disk is why it fails. Its messages have been counted.
    #[cold]
    fn wait_for_disk(
        &self,
        writer: &mut Writer,
        work: &[Work],
        is_raised: bool,
        error: Error,
    ) -> Result<()> {
        let mut outcome = Err(error);
        while let Err(Error::Journal(cause @ JournalError::DiskUnavailable { .. })) = &outcome
            && !self.control.is_stopped()
        {
            self.control
                .report(|progress| progress.waiting = Some(Waiting::Disk(cause.to_string())));
            thread::sleep(super::TICK);
            outcome = self.rules.apply(writer, work, is_raised, &mut Summary::default());
        }
        self.control.report(|progress| progress.waiting = None);
        outcome
    }
}

impl Rules {
    /// Publishes one block, whose time `is_raised` if it lies before that of the last.
    #[inline(never)]
    fn apply(
        &self,
        writer: &mut Writer,
        work: &[Work],
        is_raised: bool,
        summary: &mut Summary,
    ) -> Result<()> {
        let published = writer.block(|block| {
            for work in work {
                let (message, bookmark) = match work {
                    Work::Open(row, day) => {
                        self.market.open(
                            block,
                            **row,
                            |stored| is_another_day(stored, row, *day, is_raised),
                            summary,
                        )?;
                        continue;
                    }
                    Work::Apply(message) => (Some(message), None),
                    Work::Mark(bookmark) | Work::Commit(_, bookmark) => (None, Some(bookmark)),
                    Work::Last(message, bookmark) => (Some(message), Some(bookmark)),
                };
                message.map_or(Ok(()), |message| self.market.apply(block, message, summary))?;
                bookmark.map_or(Ok(()), |&bookmark| block.upsert(self.bookmarks, bookmark))?;
            }
            if self.strict && summary.first_flaw.is_some() {
                Err(Error::Interrupted)
            } else {
                Ok(())
            }
        });
        published.map(drop)
    }
}

/// Without dates, a file that starts before the bus ends cannot be the rest of the same day.
fn is_another_day(stored: &Instrument, new: &Instrument, day: Day, starts_earlier: bool) -> bool {
    match day {
        Day::Continuous => false,
        Day::Known(_) => stored.day != new.day,
        Day::Unknown => starts_earlier,
    }
}

impl Drop for Applier {
    fn drop(&mut self) {
        let _ = self.sender.send(std::mem::take(&mut self.report));
    }
}
