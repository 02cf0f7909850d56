//! An application at work: each turn gives at most one block.

use std::time::{Duration, Instant};

use deltabus::{Bus, InputSpan, OpenBlock, Position, Replica, Start, Timestamp, Writer};
use deltabus_format::format_time;

use super::Compiled;
use super::checkpoint::{Checkpoint, CheckpointStore, Marks};
use super::inputs::Inputs;
use super::merge::{Merge, Next};
use super::output::OutputWriter;
use super::progress::Progress;
use super::rebuild::{self, Difference};
use super::skip::Skipping;
use crate::definition::{Definition, REPEATED_TIME, Status, failed_at};
use crate::error::fail;
use crate::operator::Graph;
use crate::relation::Relation;
use crate::{Error, Result};

/// A checkpoint waits for this many rows for each thing that the operators remember, so that the time
/// for checkpoints stays a small share however large the state.
const ROWS_PER_REMEMBERED: u64 = 8;
/// A quiet application also takes one after this long, which lets its inputs be pruned.
const LONGEST_WITHOUT_CHECKPOINT: Duration = Duration::from_secs(60);
/// The number that the journaled order has, in place of an input's, for turns that end waits.
const WAITS: u64 = u64::MAX;

/// After an error its operators may be ahead of its partition, so it must not be used again.
pub(super) struct Run {
    bus: Bus,
    graph: Graph,
    inputs: Inputs,
    merge: Merge,
    /// The input that holds the others up, if one does.
    awaited: Option<usize>,
    outputs: Vec<OutputWriter>,
    store: CheckpointStore,
    status: Status,
    marks: Marks,
    skipping: Option<Skipping>,
    /// Whether another application reads its outputs, and the progress that it has last told.
    pub(super) is_followed: bool,
    told: Option<Progress>,
    /// The turns that have ended waits since the last checkpoint.
    due_turns: u64,
    /// The blocks and rows since the last checkpoint, the least between two, and how many are due now.
    work: u64,
    least_work: u64,
    due_work: u64,
    checkpointed_at: Instant,
    /// Each checkpoint's block and input positions, until the inputs know that it is durable.
    pending: Vec<(u64, Vec<Position>)>,
}

/// Writes the turn's rows.
#[inline]
fn write_outputs(
    block: &mut OpenBlock<'_>,
    graph: &mut Graph,
    outputs: &mut [OutputWriter],
) -> Result<()> {
    outputs.iter_mut().try_for_each(|output| output.write(graph, block))
}

impl Run {
    /// Starts the application, or brings its operators to where the partition says that they were.
    pub(super) fn open(
        bus: &Bus,
        writer: &mut Writer,
        definition: &Definition,
        compiled: Compiled,
    ) -> Result<Self> {
        let Compiled { graph, scans, outputs, checkpoint_rows, timing, .. } = compiled;
        let program = definition.program()?;
        let store = CheckpointStore::open(writer)?;
        let mut run = Self {
            bus: bus.clone(),
            graph,
            inputs: Inputs::new(bus, writer.position().partition(), scans),
            merge: Merge::new(bus, timing),
            awaited: None,
            outputs: outputs
                .iter()
                .map(|(relation, step)| OutputWriter::new(writer, relation, *step))
                .collect(),
            status: Status::of(writer),
            store,
            marks: Marks { revision: program.revision, ..Marks::default() },
            skipping: None,
            is_followed: false,
            told: None,
            due_turns: 0,
            work: 0,
            least_work: checkpoint_rows,
            due_work: checkpoint_rows,
            checkpointed_at: Instant::now(),
            pending: Vec::new(),
        };
        match run.store.load(writer)? {
            Some((checkpoint, order)) if checkpoint.revision() == program.revision => {
                run.recover(writer, checkpoint, &order)?;
            }
            Some((checkpoint, order)) => {
                let of_output = |(relation, step): &(Relation, _)| {
                    Difference::of(writer, &relation.name, *step)
                };
                let differences = outputs.iter().map(of_output).collect();
                run.rebuild(writer, &checkpoint, &order, differences)?;
            }
            None => {
                run.graph.turn(writer.time().as_nanos(), true)?;
                run.checkpoint_with(writer, REPEATED_TIME, write_outputs)?;
            }
        }
        if let Some(skip) = program.skip.clone().filter(|skip| skip.number > run.marks.skips) {
            run.inputs.read_whole_events();
            run.graph.skips_rows = !skip.is_of_block;
            run.skipping = Some(Skipping::open(writer, &definition.name, skip)?);
        }
        run.attach_new_inputs(writer).map(|()| run)
    }

    /// The outputs of these blocks are in the partition already.
    fn recover(
        &mut self,
        writer: &Writer,
        checkpoint: Checkpoint,
        order: &[InputSpan],
    ) -> Result<()> {
        let Checkpoint { positions, states, marks } = checkpoint;
        self.graph.restore(&states, marks.is_none())?;
        self.marks = marks.unwrap_or_default();
        for position in &positions {
            let position: Position = position.parse()?;
            self.inputs.attach(position.partition(), Start::After(position))?;
        }
        // The last job may have ended before it told the inputs, or have run on another host.
        self.pending.push((writer.position().block(), self.inputs.positions().collect()));
        for span in order {
            let input = span.input as usize;
            if span.input == WAITS {
                while self.due_turns < span.block {
                    let Some(due_ns) = self.graph.due_ns() else {
                        fail!("its journal ends a wait that its operators do not have")
                    };
                    self.end_waits(due_ns)?;
                }
                continue;
            } else if input >= positions.len() {
                fail!("its journal names an input that its checkpoint lacks");
            }
            while self.inputs.position(input).block() < span.block && self.take(input)?.is_some() {}
            let position = self.inputs.position(input);
            if (position.epoch(), position.block()) != (span.epoch, span.block) {
                fail!(
                    "it had read block {} of epoch {}, and its input's history has {position} instead",
                    span.block,
                    span.epoch
                );
            }
        }
        self.schedule_next_checkpoint();
        Ok(())
    }

    /// The checkpoint is of the queries that the application had before it was altered.
    fn rebuild(
        &mut self,
        writer: &mut Writer,
        old: &Checkpoint,
        order: &[InputSpan],
        mut differences: Vec<Option<Difference>>,
    ) -> Result<()> {
        let mut ends = Vec::new();
        for (position, input) in old.positions.iter().zip(0..) {
            let position: Position = position.parse()?;
            let last = order.iter().rfind(|span| span.input == input);
            ends.push((
                position.partition().into(),
                last.map_or(position.block(), |span| span.block),
            ));
        }
        let last_wait =
            order.iter().rfind(|span| span.input == WAITS).map(|span| span.epoch as i64);
        let Self { graph, inputs, merge, marks, store, .. } = self;
        marks.ended_ns = last_wait.or(old.marks.and_then(|marks| marks.ended_ns));
        rebuild::replay(graph, inputs, merge, &ends, marks.ended_ns, &mut differences)?;
        inputs.positions().for_each(|position| store.order.depend_on(position));
        let own = writer.position();
        for position in self.inputs.positions() {
            if ends.iter().all(|(partition, _)| partition != position.partition()) {
                self.bus.keep_for(own.partition(), position)?;
            }
        }
        self.checkpoint_with(writer, REPEATED_TIME, |block, graph, outputs| {
            let tables = outputs.iter_mut().zip(&differences);
            tables
                .filter_map(|(output, difference)| Some((output, difference.as_ref()?)))
                .try_for_each(|(output, difference)| difference.write(graph, output, block))
        })?;
        let unread =
            ends.iter().filter(|(partition, _)| self.inputs.number_of(partition).is_none());
        for (partition, _) in unread {
            self.bus.forget_reader(partition, own.partition())?;
        }
        Ok(())
    }

    /// Each starts with the rows that its tables had before its oldest block, and with a checkpoint.
    fn attach_new_inputs(&mut self, writer: &mut Writer) -> Result<()> {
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
        if let Some(Skipping { skip, .. }) = &self.skipping
            && skip.is_of_block
            && skip.position == self.inputs.position(input).to_string()
        {
            self.graph.skip_leaves(&Error::new(&skip.cause));
        }
        self.graph.turn(time.as_nanos(), false)
    }

    /// Passes an input's next block through the graph. It gives the block's time and whether it had rows.
    #[inline]
    fn take(&mut self, input: usize) -> Result<Option<(Timestamp, bool)>> {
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

    fn end_waits(&mut self, due_ns: i64) -> Result<()> {
        self.due_turns += 1;
        self.work += 1;
        self.marks.ended_ns = self.marks.ended_ns.max(Some(due_ns));
        self.graph.end_waits(due_ns)
    }

    /// Has the next turn, and tells whether there was one.
    #[inline]
    pub(super) fn step(&mut self, writer: &mut Writer) -> Result<bool> {
        self.awaited = None;
        match self.merge.next(&mut self.inputs, self.graph.due_ns())? {
            Next::Block(input) => {
                let stepped = self.take(input).and_then(|taken| {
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
        if self.graph.has_skipped() {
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
        let skipping = self.skipping.take_if(|_| self.graph.has_skipped());
        if let Some(Skipping { skip, .. }) = &skipping {
            self.marks.skips = skip.number;
            self.graph.skips_rows = false;
        }
        let skipped = self.graph.take_skipped();
        self.checkpoint_with(
            writer,
            if has_output { time } else { REPEATED_TIME },
            |block, graph, outputs| {
                skipping.map_or(Ok(()), |skipping| skipping.write(block, skipped))?;
                write_outputs(block, graph, outputs)
            },
        )
    }

    /// What `write` writes goes in the block that seals it.
    #[cold]
    fn checkpoint_with(
        &mut self,
        writer: &mut Writer,
        time: Timestamp,
        write: impl FnOnce(&mut OpenBlock<'_>, &mut Graph, &mut [OutputWriter]) -> Result<()>,
    ) -> Result<()> {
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

    fn schedule_next_checkpoint(&mut self) {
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
        self.tell_progress(writer)?;
        self.release_inputs(writer)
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
            Next::Await(input) => !self.inputs.traits[input].is_application,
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
