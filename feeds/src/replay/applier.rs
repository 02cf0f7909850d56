//! What a shard's writer does with the batches that it is sent.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;

use deltabus::{Error, JournalError, OpenBlock, PREFETCH_BATCH, Result, Writer};

use super::batch::{Arrival, Batch, FileBlock};
use super::bookmark::{Bookmark, Run, Tables};
use super::control::{Control, TICK, Waiting};
use super::intent::Encoder;
use super::options::ReplayOptions;
use crate::message::Role;
use crate::{Action, Market, Message, Summary, depth};

/// In a batch of fewer blocks each writes its run, which takes less space than a row of intents.
const MIN_BLOCKS_FOR_INTENTS: usize = 8;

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
    /// Whether the block replaces the intents.
    is_first: bool,
    /// Whether the block has nothing but its messages.
    is_plain: bool,
}

/// What a block is written from. Writing changes none of it, so a block can be tried again.
struct State {
    market: Market,
    tables: Tables,
    strict: bool,
    book_depth: Option<NonZeroUsize>,
    uncross: bool,
    /// Whether any of those three is set.
    has_options: bool,
    epoch: u64,
    /// The number of the block that writes the next intents, and those.
    intents_block: u64,
    intents: Encoder,
    /// The runs as the stored intents leave them. The block that replaces those writes them.
    advanced_runs: Vec<Run>,
    /// The runs that no bookmark names, until the first block has removed them.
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
        tables: Tables,
        advanced_runs: Vec<Run>,
        &ReplayOptions { strict, book_depth, uncross, .. }: &ReplayOptions,
        reporter: Sender<Report>,
        control: &Arc<Control>,
    ) -> Self {
        let named: HashSet<_> = writer.rows(tables.bookmarks).iter().map(|row| row.run).collect();
        let runs = writer.rows(tables.runs).iter().map(|run| run.id);
        let unused_runs = runs.filter(|id| !named.contains(id)).collect();
        let state = State {
            market,
            tables,
            strict,
            book_depth,
            uncross,
            has_options: strict || book_depth.is_some() || uncross,
            epoch: writer.position().epoch(),
            intents_block: 0,
            intents: Encoder::default(),
            advanced_runs,
            unused_runs,
        };
        Self { state, report: Report::default(), reporter, control: Arc::clone(control) }
    }

    pub(super) fn apply(&mut self, writer: &mut Writer, batch: &Batch) -> Result<()> {
        self.apply_blocks(writer, batch)?;
        for row in &batch.captured {
            self.outlast_disk(|| row.store(writer))?;
        }
        if !batch.supersessions.is_empty() {
            self.outlast_disk(|| self.supersede(writer, &batch.supersessions))?;
        }
        // A writer that is sent full batches is catching up, so no reader waits for its next block.
        if batch.is_full() {
            writer.offer_snapshot();
        }
        Ok(())
    }

    fn outlast_disk(&self, mut write: impl FnMut() -> Result<()>) -> Result<()> {
        loop {
            match write() {
                Err(Error::Journal(JournalError::DiskUnavailable { .. }))
                    if !self.control.is_stopped() =>
                {
                    thread::sleep(TICK);
                }
                outcome => return outcome,
            }
        }
    }

    /// The block repeats the partition's time, so that a later file can still go on there.
    fn supersede(&self, writer: &mut Writer, supersessions: &[(u32, bool)]) -> Result<()> {
        let instruments = self.state.market.instruments;
        writer.set_time(writer.time());
        let published = writer.block(|block| {
            for &(instrument, is_superseded) in supersessions {
                // The block that was to list it may have been refused.
                if block.rows(instruments).contains(&instrument) {
                    block.modify(instruments, &instrument, |row| {
                        row.set_superseded(is_superseded);
                    })?;
                }
            }
            Ok(())
        });
        published.map(drop)
    }

    fn apply_blocks(&mut self, writer: &mut Writer, batch: &Batch) -> Result<()> {
        let has_intents = batch.blocks.len() >= MIN_BLOCKS_FOR_INTENTS;
        let mut start = 0;
        let mut prefetched = 0;
        let mut later_arrivals = &batch.arrivals[..];
        for (index, block) in batch.blocks.iter().enumerate() {
            let end = block.end as usize;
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
            let is_first = index == 0 || !has_intents;
            let work = Work {
                block,
                messages: &batch.messages[start..end],
                arrivals,
                is_first,
                is_plain: !is_first && arrivals.is_empty(),
            };
            // A block that only marks books has no time of its own.
            let is_raised =
                block.time < writer.time() && work.messages.iter().any(Message::is_counted);
            let before = writer.position().block();
            if is_first {
                self.commit_first(
                    writer,
                    work,
                    if has_intents { &batch.blocks[1..] } else { &[] },
                )?;
            } else {
                self.commit(writer, &work)?;
                if writer.position().block() == before {
                    self.commit_run(writer, work)?;
                }
            }
            self.report.summary.times_raised += u64::from(is_raised);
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

    /// Publishes a block together with the intents of the blocks that are `following` it.
    #[inline(never)]
    fn commit_first(
        &mut self,
        writer: &mut Writer,
        work: Work<'_>,
        following: &[FileBlock],
    ) -> Result<()> {
        self.state.intents_block = writer.position().block() + 1;
        self.state.intents.encode(following.iter().map(|block| (block.file, block.prefix)));
        self.commit(writer, &work)?;
        let State { epoch, intents, advanced_runs, unused_runs, .. } = &mut self.state;
        unused_runs.clear();
        advanced_runs.clear();
        advanced_runs.extend(intents.latest().map(|entry| Run::new(*epoch, entry)));
        Ok(())
    }

    /// Publishes only the run of a block that has changed nothing. Intents are counted in blocks, so the
    /// journal must have one for each of the file's.
    #[inline(never)]
    fn commit_run(&mut self, writer: &mut Writer, work: Work<'_>) -> Result<()> {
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
            thread::sleep(TICK);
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
                    self.write_progress(block, *work, summary)?;
                }
                for message in work.messages {
                    self.market.apply(block, message, summary)?;
                }
                if self.has_options { self.finish(block, work.messages, summary) } else { Ok(()) }
            },
        );
        published.map(drop)
    }

    /// Does what the options ask for at the end of a block.
    #[inline(never)]
    fn finish(
        &self,
        block: &mut OpenBlock<'_>,
        messages: &[Message],
        summary: &mut Summary,
    ) -> Result<()> {
        if self.strict && summary.first_flaw.is_some() {
            return Err(Error::Interrupted);
        }
        // The newest come first. A file of pictures says for itself which levels there are.
        let changes = messages.iter().rev().filter_map(|message| match message.action {
            Action::Level { side, price, size }
                if size.is_positive() && message.role == Role::Own =>
            {
                Some((message.instrument, side, price))
            }
            _ => None,
        });
        let levels = self.market.levels;
        if self.uncross {
            for (instrument, side, price) in changes.clone() {
                summary.levels_uncrossed += depth::uncross(block, levels, instrument, side, price)?;
            }
        }
        if let Some(kept) = self.book_depth {
            let mut last = None;
            for (instrument, side, _) in changes {
                if last.replace((instrument, side)) != Some((instrument, side)) {
                    summary.levels_dropped +=
                        depth::drop_levels_beyond(block, levels, instrument, side, kept.get())?;
                }
            }
        }
        Ok(())
    }

    /// Lists the instruments that arrive with a block, and writes its run and any intents.
    #[inline(never)]
    fn write_progress(
        &self,
        block: &mut OpenBlock<'_>,
        work: Work<'_>,
        summary: &mut Summary,
    ) -> Result<()> {
        let Tables { bookmarks, runs, intents } = self.tables;
        if work.is_first {
            self.advanced_runs.iter().try_for_each(|&run| block.upsert(runs, run))?;
            self.unused_runs.iter().try_for_each(|id| block.delete(runs, id).map(drop))?;
            // Unlike updates and deletes, a truncate does not journal the old rows again.
            if !block.rows(intents).is_empty() {
                block.truncate(intents)?;
            }
            for row in self.intents.rows(self.epoch, self.intents_block) {
                block.insert(intents, row)?;
            }
        }
        let run = Run::new(self.epoch, (work.block.file, work.block.prefix));
        for &Arrival { key, ref listing, .. } in work.arrivals {
            if let Some(row) = listing {
                self.market.open(block, **row, summary)?;
            }
            block.upsert(bookmarks, Bookmark { key, place: run.prefix, run: run.id })?;
        }
        block.upsert(runs, run)
    }
}

impl Drop for Applier {
    fn drop(&mut self) {
        let _ = self.reporter.send(std::mem::take(&mut self.report));
    }
}
