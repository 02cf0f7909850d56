//! Bringing a job's operators to where its partition says that they were.

use std::time::Instant;

use deltabus::{Bus, InputSpan, Position, Start, Writer};

use super::Compiled;
use super::checkpoint::{Checkpoint, CheckpointStore, Marks};
use super::inputs::Inputs;
use super::merge::Merge;
use super::output::OutputWriter;
use super::rebuild::Difference;
use super::run::{Run, WAITS, write_outputs};
use super::skip::Skipping;
use crate::Result;
use crate::definition::{Definition, REPEATED_TIME, Status};
use crate::error::fail;
use crate::relation::Relation;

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
            warned: (0, None),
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
                run.arm(writer, definition)?;
                run.rebuild(writer, &checkpoint, &order, differences)?;
            }
            None => {
                run.graph.turn(writer.time().as_nanos(), true)?;
                run.checkpoint_with(writer, REPEATED_TIME, write_outputs)?;
            }
        }
        run.arm(writer, definition)?;
        run.warned.0 = run.status.late.min(run.graph.late());
        if program.revision > 0 {
            writer.wait_durable(writer.position())?;
            for partition in definition.input_partitions() {
                bus.forget_reader(partition, &definition.history_keeper())?;
            }
        }
        run.attach_new_inputs(writer).map(|()| run)
    }

    /// Takes up the application's request to skip, unless that has been met.
    fn arm(&mut self, writer: &mut Writer, definition: &Definition) -> Result<()> {
        if let Some(skip) =
            definition.program()?.skip.as_ref().filter(|skip| skip.number > self.marks.skips)
        {
            self.inputs.read_whole_events();
            self.skipping = Some(Skipping::open(writer, &definition.name, skip)?);
        }
        Ok(())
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
        self.marks.ended_ns = last_wait.or(old.marks.and_then(|marks| marks.ended_ns));
        self.replay_silently(&ends, &mut differences)?;
        self.inputs.positions().for_each(|position| self.store.order.depend_on(position));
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
}
