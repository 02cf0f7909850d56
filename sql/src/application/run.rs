//! An application at work: each turn gives at most one block.

use std::time::{Duration, Instant};

use deltabus::{Bus, OpenBlock, Position, Replica, Start, Timestamp, Writer};
use deltabus_format::format_time;

use super::checkpoint::{Checkpoint, CheckpointStore, Marks};
use super::inputs::Inputs;
use super::merge::{Merge, Next};
use super::output::OutputWriter;
use super::progress::Progress;
use super::skip::{self, Skipping};
use crate::Result;
use crate::definition::{REPEATED_TIME, Status, failed_at};
use crate::error::fail;
use crate::operator::Graph;

/// A checkpoint waits for this many rows for each thing that the operators remember, so that the time
/// for checkpoints stays a small share however large the state.
const ROWS_PER_REMEMBERED: u64 = 8;
/// A quiet application also takes one after this long, which lets its inputs be pruned.
const LONGEST_WITHOUT_CHECKPOINT: Duration = Duration::from_secs(60);
/// The least time between two warnings of late rows, but for the last.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// The number that the journaled order has, in place of an input's, for turns that end waits.
pub(super) const WAITS: u64 = u64::MAX;

/// After an error its operators may be ahead of its partition, so it must not be used again.
pub(super) struct Run {
    pub(super) bus: Bus,
    pub(super) graph: Graph,
    pub(super) inputs: Inputs,
    pub(super) merge: Merge,
    /// The input that holds the others up, if one does.
    pub(super) awaited: Option<usize>,
    pub(super) outputs: Vec<OutputWriter>,
    pub(super) store: CheckpointStore,
    pub(super) status: Status,
    /// The count of late rows at the last warning, and the time of that.
    pub(super) warned: (u64, Option<Instant>),
    pub(super) marks: Marks,
    pub(super) skipping: Option<Skipping>,
    /// Whether another application reads its outputs, and the progress that it has last told.
    pub(super) is_followed: bool,
    pub(super) told: Option<Progress>,
    /// The turns that have ended waits since the last checkpoint.
    pub(super) due_turns: u64,
    /// The blocks and rows since the last checkpoint, the least between two, and how many are due now.
    pub(super) work: u64,
    pub(super) least_work: u64,
    pub(super) due_work: u64,
    pub(super) checkpointed_at: Instant,
    /// Each checkpoint's block and input positions, until the inputs know that it is durable.
    pub(super) pending: Vec<(u64, Vec<Position>)>,
}

/// Writes the turn's rows.
#[inline]
pub(super) fn write_outputs(
    block: &mut OpenBlock<'_>,
    graph: &mut Graph,
    outputs: &mut [OutputWriter],
) -> Result<()> {
    outputs.iter_mut().try_for_each(|output| output.write(graph, block))
}

impl Run {
    /// Each starts with the rows that its tables had before its oldest block, and with a checkpoint.
    pub(super) fn attach_new_inputs(&mut self, writer: &mut Writer) -> Result<()> {
        for partition in self.inputs.missing()? {
            let input = self.inputs.attach(&partition, Start::Oldest)?;
            self.bus.keep_for(writer.position().partition(), self.inputs.position(input))?;
            let time = self.inputs.push_start(input, &mut self.graph)?;
            self.store.order.depend_on(self.inputs.position(input));
            self.turn(input, time)
                .map_err(|error| failed_at(self.inputs.position(input), error))?;
            self.checkpoint_turn(writer, time)?;
        }
        Ok(())
    }

    #[inline]
    fn turn(&mut self, input: usize, time: Timestamp) -> Result<()> {
        self.skipping.take_if(|skipping| skipping.is_passed_at(self.inputs.position(input)));
        let position = || Some(self.inputs.position(input));
        skip::turn(&mut self.graph, &mut self.skipping, position, |graph| {
            graph.turn(time.as_nanos(), false)
        })
    }

    /// Passes an input's next block through the graph. It gives the block's time and whether it had rows.
    #[inline]
    pub(super) fn take(&mut self, input: usize) -> Result<Option<(Timestamp, bool)>> {
        let Some((time, rows)) = self.inputs.push_block(input, &mut self.graph)? else {
            return Ok(None);
        };
        if rows > 0 {
            self.turn(input, time)?;
        }
        self.merge.took(&self.inputs, input, time);
        self.work += rows.max(1) as u64;
        Ok(Some((time, rows > 0)))
    }

    /// Takes a block, and fails if its rows are late only because its partition was fed after another had passed it.
    #[inline]
    fn take_unless_backfill(&mut self, input: usize) -> Result<Option<(Timestamp, bool)>> {
        let Some(ahead) = self.inputs.overtaker(input)? else {
            let taken = self.take(input)?;
            self.inputs.traits[input].is_newcomer &= !matches!(taken, Some((_, true)));
            return Ok(taken);
        };
        let late = self.graph.late();
        let taken = self.take(input)?;
        if self.graph.late() > late {
            let ahead = &self.inputs.replicas[ahead];
            fail!(
                "this history came after {} had been read up to {}, so the results that it belongs in have closed; once all is fed, compute them anew with OR REPLACE, or with ALTER APPLICATION if no output is a stream",
                ahead.position().partition(),
                format_time(ahead.time())
            );
        }
        Ok(taken)
    }

    pub(super) fn end_waits(&mut self, due_ns: i64) -> Result<()> {
        self.due_turns += 1;
        self.work += 1;
        self.marks.ended_ns = self.marks.ended_ns.max(Some(due_ns));
        skip::turn(&mut self.graph, &mut self.skipping, || None, |graph| graph.end_waits(due_ns))
    }

    /// Has the next turn, and tells whether there was one.
    #[inline]
    pub(super) fn step(&mut self, writer: &mut Writer) -> Result<bool> {
        self.awaited = None;
        match self.merge.next(&mut self.inputs, self.graph.due_ns())? {
            Next::Block(input) => {
                let stepped = self.take_unless_backfill(input).and_then(|taken| {
                    let Some((time, had_rows)) = taken else { return Ok(false) };
                    self.store.order.advance(input as u64, self.inputs.position(input));
                    self.publish(writer, time, had_rows).map(|()| true)
                });
                stepped.map_err(|error| failed_at(self.inputs.position(input), error))
            }
            Next::Due(due_ns) => {
                let time = Timestamp::from_nanos(due_ns);
                let stepped = self.end_waits(due_ns).and_then(|()| {
                    self.store.order.advance_own(WAITS, time, self.due_turns);
                    self.publish(writer, time, true)
                });
                stepped.map(|()| true).map_err(|error| error.within("on rows that had waited"))
            }
            Next::Await(input) => {
                self.awaited = Some(input);
                Ok(false)
            }
            Next::Nothing => Ok(false),
        }
    }

    #[inline]
    fn publish(&mut self, writer: &mut Writer, time: Timestamp, had_turn: bool) -> Result<()> {
        if self.skipping.as_ref().is_some_and(Skipping::has_skipped) {
            return self.checkpoint_turn(writer, time);
        }
        let Self { graph, outputs, store, .. } = self;
        if had_turn && outputs.iter().any(|output| output.has_rows(graph)) {
            writer.set_time(time);
            writer.try_block(|block| {
                write_outputs(block, graph, outputs).and_then(|()| Ok(store.order.write(block)?))
            })?;
            store.order.written();
        }
        if self.work >= self.due_work { self.checkpoint(writer) } else { Ok(()) }
    }

    fn checkpoint(&mut self, writer: &mut Writer) -> Result<()> {
        self.checkpoint_with(writer, REPEATED_TIME, |_, _, _| Ok(()))
    }

    /// Takes a checkpoint with the last turn's outputs and skipped rows, since no replay could repeat that turn.
    #[cold]
    fn checkpoint_turn(&mut self, writer: &mut Writer, time: Timestamp) -> Result<()> {
        let has_output = self.outputs.iter().any(|output| output.has_rows(&self.graph));
        self.checkpoint_with(writer, if has_output { time } else { REPEATED_TIME }, write_outputs)
    }

    /// What `write` writes goes in the block that seals it.
    #[cold]
    pub(super) fn checkpoint_with(
        &mut self,
        writer: &mut Writer,
        time: Timestamp,
        write: impl FnOnce(&mut OpenBlock<'_>, &mut Graph, &mut [OutputWriter]) -> Result<()>,
    ) -> Result<()> {
        let skipping = self.skipping.take_if(|skipping| skipping.has_skipped());
        self.marks.skips = skipping.as_ref().map_or(self.marks.skips, |skipping| skipping.number);
        self.told = self.progress()?;
        let Self { graph, inputs, outputs, store, status, marks, told, .. } = self;
        let positions: Vec<_> = inputs.positions().collect();
        let checkpoint = Checkpoint {
            positions: positions.iter().map(Position::to_string).collect(),
            states: graph.save()?,
            marks: Some(*marks),
        };
        status.late = graph.late();
        writer.set_time(time);
        store.save(writer, &checkpoint, |store, block| {
            skipping.map_or(Ok(()), |skipping| skipping.write(block))?;
            write(block, graph, outputs)?;
            store.progress.write(block, told.as_ref())?;
            store.status.write(block, status)
        })?;
        self.work = 0;
        self.due_turns = 0;
        self.checkpointed_at = Instant::now();
        self.pending.push((writer.position().block(), positions));
        self.schedule_next_checkpoint();
        Ok(())
    }

    pub(super) fn schedule_next_checkpoint(&mut self) {
        self.due_work = self.least_work.max(ROWS_PER_REMEMBERED * self.graph.remembered() as u64);
    }

    /// There is none until every input is attached.
    fn progress(&mut self) -> Result<Option<Progress>> {
        if self.inputs.lacks_any() { Ok(None) } else { self.inputs.progress(self.graph.due_ns()) }
    }

    /// Tells the applications downstream how far it has got, if that is news to them.
    #[inline]
    pub(super) fn tell_progress(&mut self, writer: &mut Writer) -> Result<()> {
        if !self.is_followed {
            return Ok(());
        }
        let progress = self.progress()?;
        if progress != self.told {
            self.write_bookkeeping(writer, |store, block| {
                store.progress.write(block, progress.as_ref())
            })?;
            self.told = progress;
        }
        Ok(())
    }

    fn write_bookkeeping(
        &mut self,
        writer: &mut Writer,
        write: impl FnOnce(&CheckpointStore, &mut OpenBlock<'_>) -> Result<()>,
    ) -> Result<()> {
        writer.set_time(REPEATED_TIME);
        writer.try_block(|block| {
            self.store.order.write(block)?;
            write(&self.store, block)
        })?;
        self.store.order.written();
        Ok(())
    }

    /// What need not be done for each block. It makes system calls.
    pub(super) fn maintain(&mut self, writer: &mut Writer) -> Result<()> {
        self.merge.look_again();
        self.attach_new_inputs(writer)?;
        if self.work > 0 && self.checkpointed_at.elapsed() >= LONGEST_WITHOUT_CHECKPOINT {
            self.checkpoint(writer)?;
        }
        if self.status.late != self.graph.late() {
            self.status.late = self.graph.late();
            let status = self.status.clone();
            self.write_bookkeeping(writer, |store, block| store.status.write(block, &status))?;
        }
        if self.warned.1.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            self.warn_of_late_rows(writer);
        }
        self.tell_progress(writer)?;
        self.release_inputs(writer)
    }

    fn warn_of_late_rows(&mut self, writer: &Writer) {
        let (total, own) = (self.graph.late(), writer.position());
        if let rows @ 1.. = total.saturating_sub(self.warned.0) {
            tracing::warn!(
                partition = own.partition(),
                rows,
                total,
                "rows came too late for their results"
            );
            self.warned = (total, Some(Instant::now()));
        }
    }

    /// The inputs keep their blocks for this application from its last durable checkpoint on.
    fn release_inputs(&mut self, writer: &Writer) -> Result<()> {
        let durable = self.pending.partition_point(|(block, _)| *block <= writer.durable());
        let (_, positions) = self.pending.drain(..durable).next_back().unwrap_or_default();
        let own = writer.position();
        Ok(positions
            .into_iter()
            .try_for_each(|position| self.bus.keep_for(own.partition(), position))?)
    }

    /// Whether it has turns to come that need no more input, and no other application to move first.
    pub(super) fn has_work(&mut self) -> Result<bool> {
        self.inputs.look_for_new_writers()?;
        let due_ns = self.graph.due_ns();
        Ok(match self.merge.next(&mut self.inputs, due_ns)? {
            Next::Block(_) | Next::Due(_) => true,
            Next::Await(_) => self.merge.is_pausing,
            Next::Nothing => {
                due_ns.is_some_and(|due_ns| due_ns <= Timestamp::now().as_nanos())
                    && self.inputs.progress(None)?.is_some()
            }
        })
    }

    /// The inputs whose next block gives it something to do.
    pub(super) fn watched(&mut self) -> &mut [Replica] {
        match self.awaited {
            Some(input) => &mut self.inputs.replicas[input..=input],
            None => &mut self.inputs.replicas,
        }
    }

    pub(super) fn remembered(&self) -> usize {
        self.graph.remembered()
    }

    /// Leaves nothing to replay.
    pub(super) fn close(mut self, writer: &mut Writer) -> Result<()> {
        self.warn_of_late_rows(writer);
        if self.work > 0 {
            self.checkpoint(writer)?;
        }
        if let Some(due) =
            self.graph.due_ns().map(|due_ns| format_time(Timestamp::from_nanos(due_ns)))
        {
            let own = writer.position();
            tracing::info!(partition = own.partition(), %due, "rows still wait for a watermark, or for the idle time");
        }
        writer.wait_durable(writer.position())?;
        self.release_inputs(writer)
    }
}
