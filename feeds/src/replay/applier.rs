//! What a shard's writer does with the batches that it is sent.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;

use deltabus::{Error, JournalError, OpenBlock, PREFETCH_BATCH, Result, Writer};

use super::batch::{Arrival, Batch, FileBlock};
use super::bookmark::{Bookmark, CLOSED, OPEN, Run, Tables};
use super::control::{Control, Waiting};
use crate::{Day, Instrument, Market, Message, Summary};

/// What a writer has done, for when it stops.
#[derive(Default)]
pub(super) struct Report {
    pub(super) summary: Summary,
    /// The index of the file whose block a strict replay stopped at.
    pub(super) refused: Option<usize>,
}

/// One block, with all that is to be journaled in it.
#[derive(Clone, Copy)]
struct Work<'a> {
    block: &'a FileBlock,
    messages: &'a [Message],
    arrivals: &'a [Arrival],
    /// Whether its time lies before that of the last block.
    is_raised: bool,
    /// Whether its commit time tells it from the blocks before and after it, so that runs may stay open.
    is_identified: bool,
    /// Whether it has nothing but its messages.
    is_plain: bool,
}

/// What a block is written from. Writing changes none of it, so a block can be tried again.
struct State {
    market: Market,
    places: Tables,
    strict: bool,
    epoch: u64,
    /// By file, the place after its last block, if its run is open.
    open: Vec<Option<u64>>,
    /// What the first block does to earlier runs: it ends those that were left open, and removes those
    /// that no bookmark names.
    ended_runs: Vec<Run>,
    unused_runs: Vec<u64>,
}

pub(super) struct Applier {
    state: State,
    report: Report,
    reporter: Sender<Report>,
    control: Arc<Control>,
}

impl Applier {
    pub(super) fn new(
        writer: &Writer,
        market: Market,
        places: Tables,
        ended_runs: Vec<Run>,
        strict: bool,
        reporter: Sender<Report>,
        control: &Arc<Control>,
    ) -> Self {
        let named: HashSet<_> = writer.rows(places.bookmarks).iter().map(|row| row.run).collect();
        let runs = writer.rows(places.runs).iter().map(|run| run.id);
        let unused_runs = runs.filter(|id| !named.contains(id)).collect();
        let epoch = writer.position().epoch();
        let state =
            State { market, places, strict, epoch, open: Vec::new(), ended_runs, unused_runs };
        Self { state, report: Report::default(), reporter, control: Arc::clone(control) }
    }

    pub(super) fn apply(&mut self, writer: &mut Writer, batch: &Batch) -> Result<()> {
        self.apply_blocks(writer, batch)?;
        // A writer that is sent full batches is catching up, so no reader waits for its next block.
        if batch.is_full() {
            writer.offer_snapshot();
        }
        Ok(())
    }

    fn apply_blocks(&mut self, writer: &mut Writer, batch: &Batch) -> Result<()> {
        let (mut start, mut prefetched) = (0, 0);
        let mut later_arrivals = &batch.arrivals[..];
        for (index, block) in batch.blocks.iter().enumerate() {
            let (end, file) = (block.end as usize, block.file as usize);
            if end > prefetched {
                let next = &batch.messages[start..batch.messages.len().min(start + PREFETCH_BATCH)];
                self.state.market.prefetch(writer, next);
                prefetched = start + next.len();
            }
            let mut arrivals = &[][..];
            if later_arrivals.first().is_some_and(|arrival| arrival.block == index) {
                let arriving = later_arrivals.partition_point(|arrival| arrival.block == index);
                (arrivals, later_arrivals) = later_arrivals.split_at(arriving);
            }
            let commit_time = block.time.max(writer.time());
            let is_identified = block.clock <= commit_time
                && batch.blocks.get(index + 1).is_some_and(|next| commit_time < next.clock);
            let is_open = self.state.open.get(file).is_some_and(Option::is_some);
            let work = Work {
                block,
                messages: &batch.messages[start..end],
                arrivals,
                is_raised: block.time < commit_time,
                is_identified,
                is_plain: is_identified && is_open && arrivals.is_empty(),
            };
            let before = writer.position().block();
            self.commit(writer, &work)?;
            if writer.position().block() == before {
                self.commit_place(writer, work)?;
            }
            self.state.pass(&work);
            self.report.summary.times_raised += u64::from(work.is_raised);
            self.report.summary.blocks += 1;
            start = end;
        }
        Ok(())
    }

    #[inline(always)]
    fn commit(&mut self, writer: &mut Writer, work: &Work<'_>) -> Result<()> {
        let summary = &mut self.report.summary;
        let before = (summary.messages, summary.trades);
        writer.set_time(work.block.time);
        if let Err(error) = self.state.write(writer, work, summary) {
            self.wait_for_disk(writer, *work, error).inspect_err(|_| {
                let Report { summary, refused } = &mut self.report;
                (summary.messages, summary.trades) = before;
                let is_refused = self.state.strict && summary.first_flaw.is_some();
                *refused = is_refused.then_some(work.block.file as usize);
            })?;
        }
        Ok(())
    }

    /// Publishes only the place of a block that has changed nothing, so that the journal has a block for
    /// each of the file's.
    #[inline(never)]
    fn commit_place(&mut self, writer: &mut Writer, work: Work<'_>) -> Result<()> {
        self.commit(writer, &Work { messages: &[], is_plain: false, ..work })
    }

    /// Tries the block again for as long as the disk is why it fails. Its messages have been counted.
    #[cold]
    fn wait_for_disk(&self, writer: &mut Writer, work: Work<'_>, error: Error) -> Result<()> {
        let mut outcome = Err(error);
        while let Err(Error::Journal(cause @ JournalError::DiskUnavailable { .. })) = &outcome
            && !self.control.is_stopped()
        {
            self.control
                .report(|progress| progress.waiting = Some(Waiting::Disk(cause.to_string())));
            thread::sleep(super::TICK);
            outcome = self.state.write(writer, &work, &mut Summary::default());
        }
        self.control.report(|progress| progress.waiting = None);
        outcome
    }
}

impl State {
    /// Publishes one block, unless it changes nothing.
    #[inline(always)]
    fn write(&self, writer: &mut Writer, work: &Work<'_>, summary: &mut Summary) -> Result<()> {
        let published = writer.block(
            #[inline(always)]
            |block| {
                if !work.is_plain {
                    self.write_places(block, *work, summary)?;
                }
                for message in work.messages {
                    self.market.apply(block, message, summary)?;
                }
                let is_refused = self.strict && summary.first_flaw.is_some();
                if is_refused { Err(Error::Interrupted) } else { Ok(()) }
            },
        );
        published.map(drop)
    }

    /// Lists the instruments that arrive with a block, and writes the place of its run.
    #[inline(never)]
    fn write_places(
        &self,
        block: &mut OpenBlock<'_>,
        work: Work<'_>,
        summary: &mut Summary,
    ) -> Result<()> {
        let Tables { bookmarks, runs } = self.places;
        let (file, place) = (work.block.file as usize, work.block.place);
        let run = Run::id(self.epoch, file);
        for &Arrival { key, origin, ref listing, day, .. } in work.arrivals {
            if let Some(row) = listing {
                let is_new_day = |stored: &_| is_another_day(stored, row, day, work.is_raised);
                self.market.open(block, **row, is_new_day, summary)?;
            }
            block.upsert(bookmarks, Bookmark { key, place, run, origin })?;
        }
        self.ended_runs.iter().try_for_each(|&run| block.update(runs, run))?;
        self.unused_runs.iter().try_for_each(|id| block.delete(runs, id).map(drop))?;
        if work.is_identified {
            return block.upsert(runs, Run { id: run, place, until: OPEN });
        }
        for (other, &place) in self.open.iter().enumerate().filter(|&(other, _)| other != file) {
            let id = Run::id(self.epoch, other);
            place.map_or(Ok(()), |place| block.update(runs, Run { id, place, until: CLOSED }))?;
        }
        block.upsert(runs, Run { id: run, place, until: CLOSED })
    }

    /// Takes note of a block that has been written.
    #[inline(always)]
    fn pass(&mut self, work: &Work<'_>) {
        let file = work.block.file as usize;
        if !work.is_plain {
            self.ended_runs.clear();
            self.unused_runs.clear();
            if !work.is_identified {
                return self.open.clear();
            }
            self.open.resize(self.open.len().max(file + 1), None);
        }
        self.open[file] = Some(work.block.place);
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
        let _ = self.reporter.send(std::mem::take(&mut self.report));
    }
}
