use deltabus::Value;
use serde::{Deserialize, Serialize};

use super::frame::Frames;
use super::held::{AWAITED, Held};
use super::{Batch, Clock, EventTime, Operator, Over, State, Turn, Window};
use crate::Result;
use crate::value::Map;

/// `OVER` a stream in the order of its event time, with no frame that looks ahead. An event comes out once
/// none can come before it, and is kept only while a frame has it.
pub(crate) struct OverEvents {
    over: Over,
    time: EventTime,
    state: Running,
}

// The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
struct Running {
    clock: Clock,
    held: Held,
    partitions: Map<Frames>,
}

/// An event that is a lone jump ahead waits for its time, or all that follow it would be late.
fn due_ns(held: &Held, clock: &Clock) -> Option<i64> {
    match held.earliest_ns()? {
        time_ns if Some(time_ns) <= clock.believed_ns(AWAITED) => held.due_ns(clock),
        time_ns => held.due_ns(clock).max(Some(clock.closing_time(AWAITED, time_ns)?)),
    }
}

impl OverEvents {
    pub(crate) fn new(
        over: Over,
        time: EventTime,
        clock: Clock,
        window: Option<(usize, Window)>,
    ) -> Self {
        Self {
            over,
            time,
            state: Running { clock, held: Held::new(window), partitions: Map::default() },
        }
    }
}

impl Operator for OverEvents {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        let Running { clock, held, partitions } = &mut self.state;
        for (_, row) in turn.inputs[0].rows() {
            let time = self.time.of(row, turn)?.filter(|&time| !clock.has_answered(AWAITED, time));
            if let Some(time_ns) = clock.admit(AWAITED, time, turn) {
                // A row that is to fail does so in its own block, where it can be skipped.
                self.over.check(row)?;
                held.push(time_ns, row, turn);
            }
        }
        clock.end_turn(turn);
        let mut ready = Vec::new();
        while (held.earliest_ns() <= clock.believed_ns(AWAITED)
            || turn.has_reached(due_ns(held, clock)))
            && let Some((time_ns, row)) = held.pop(clock, turn)
        {
            clock.answer_outright(AWAITED, time_ns);
            ready.push((self.over.rank_of(&row)?, row));
        }
        ready.sort_by(|(a, _), (b, _)| a.cmp(b));
        // All go in first, since a frame ends with the last row that sorts alike.
        let mut order = Vec::with_capacity(ready.len());
        for (rank, row) in ready {
            let entry = partitions.entry(self.over.key_of(&row)?);
            order.push(entry.index());
            entry.or_default().push(&self.over, rank, row);
        }
        for index in order {
            partitions[index].emit_next(&self.over, out)?;
            partitions[index].trim(&self.over);
        }
        held.end_turn(turn, out);
        Ok(())
    }

    fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize)) {
        self.over.reads(wanted, read);
        self.state.held.column().into_iter().for_each(read);
    }

    fn check(&self, row: &[Value]) -> Result<()> {
        self.over.check(row)
    }

    fn describe(&self) -> String {
        "window functions, in the order of event time".into()
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.state)
    }

    fn remembered(&self) -> usize {
        self.state.held.len() + self.state.partitions.values().map(Frames::len).sum::<usize>()
    }

    fn clock(&self) -> Option<&Clock> {
        Some(&self.state.clock)
    }

    fn waits(&self) -> bool {
        true
    }

    fn due_ns(&self) -> Option<i64> {
        due_ns(&self.state.held, &self.state.clock)
    }
}
