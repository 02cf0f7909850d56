//! Bringing the operators of an altered application to where the old ones were.

use deltabus::{OpenBlock, Position, Start, Writer};

use super::output::OutputWriter;
use super::run::Run;
use super::skip;
use crate::Result;
use crate::definition::failed_at;
use crate::operator::{Batch, Graph, Sign, Step};
use crate::value::Counts;

/// The rows that an output table is to gain and to lose.
pub(super) struct Difference {
    step: Step,
    counts: Counts,
}

impl Difference {
    /// It starts with the loss of all that the output has. An event stream has none, and keeps its events.
    pub(super) fn of(writer: &Writer, output: &str, step: Step) -> Option<Self> {
        let table = writer.tables().iter().find(|info| info.name() == output)?.table()?;
        let mut counts = Counts::default();
        writer.rows(table).iter().for_each(|record| counts.add(&record.values(), -1));
        Some(Self { step, counts })
    }

    fn add(&mut self, batch: &Batch) {
        batch.rows().for_each(|(sign, row)| self.counts.add(row, sign.count()));
    }

    pub(super) fn write(
        &self,
        graph: &mut Graph,
        output: &mut OutputWriter,
        block: &mut OpenBlock<'_>,
    ) -> Result<()> {
        let batch = graph.batch_mut(self.step);
        batch.clear();
        for sign in [Sign::Retract, Sign::Insert] {
            for (row, count) in self.counts.iter() {
                (0..count * sign.count()).for_each(|_| batch.push_row(sign, row));
            }
        }
        output.write(graph, block)
    }
}

impl Run {
    /// Passes the inputs' history through a new graph, up to the `ends` that the old one had read to and the time
    /// up to which it had ended waits. Nothing is published, but the `differences` add up the results. A request
    /// to skip rows holds for all of it.
    pub(super) fn replay_silently(
        &mut self,
        ends: &[(String, u64)],
        differences: &mut [Option<Difference>],
    ) -> Result<()> {
        let Self { graph, inputs, merge, marks, skipping, .. } = self;
        let has_stream = differences.iter().any(Option::is_none);
        let mut turn = |graph: &mut Graph,
                        position: Option<Position>,
                        run: &dyn Fn(&mut Graph) -> Result<()>| {
            let outcome = skip::turn(graph, skipping, || position, run);
            differences.iter_mut().flatten().for_each(|own| own.add(graph.batch(own.step)));
            outcome
                .map_err(|error| position.into_iter().fold(error, |error, at| failed_at(at, error)))
        };
        turn(graph, None, &|graph| graph.turn(0, true))?;
        for partition in inputs.missing()? {
            let input = inputs.attach(&partition, Start::Oldest)?;
            let time = inputs.push_start(input, graph)?;
            turn(graph, Some(inputs.position(input)), &|graph| graph.turn(time.as_nanos(), false))?;
        }
        let is_behind = |position: Position| {
            let end = ends.iter().find(|(partition, _)| partition == position.partition());
            end.map(|(_, block)| position.block() < *block)
        };
        loop {
            // An input that the old queries did not read keeps up with the others. So does one that was fed behind
            // them, unless a stream would lose the events that it gives.
            let goes_on = inputs.positions().any(|position| is_behind(position) == Some(true));
            let next = merge.earliest(inputs, |_, own| match is_behind(own.position()) {
                Some(is_behind) if has_stream => is_behind,
                _ => goes_on,
            })?;
            let margin_ns = merge.margin_ns(inputs)?;
            let until_ns =
                next.map_or(marks.ended_ns, |(_, at)| at.map(|at| at.saturating_sub(margin_ns)));
            while let Some(due_ns) = graph.due_ns().filter(|&due_ns| Some(due_ns) <= until_ns) {
                turn(graph, None, &|graph| graph.end_waits(due_ns))?;
            }
            let Some((input, _)) = next else { return Ok(()) };
            if let Some((time, _)) = inputs.push_block(input, graph)? {
                turn(graph, Some(inputs.position(input)), &|graph| {
                    graph.turn(time.as_nanos(), false)
                })?;
            }
        }
    }
}
