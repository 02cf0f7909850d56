//! Events that wait until an input has passed their time.

use std::collections::BTreeMap;

use deltabus::Value;
use serde::{Deserialize, Serialize};

use super::{Batch, Clock, Turn};
use crate::value::Tuple;

/// The clock's input that they wait for.
pub(super) const AWAITED: usize = 1;

// The order of the fields is a stored format.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Held {
    count: u64,
    /// Each event and the commit time at which it came, by the time that it waits for and then its number.
    events: BTreeMap<(i64, u64), (Tuple, i64)>,
    /// If the events have windows: how far those have closed, and how far they had before each event came.
    closed_ns: Option<i64>,
    closed_before: BTreeMap<u64, Option<i64>>,
}

impl Held {
    pub(super) fn len(&self) -> usize {
        self.events.len()
    }

    /// The earliest time that an event waits for.
    pub(super) fn earliest_ns(&self) -> Option<i64> {
        self.events.first_key_value().map(|((time_ns, _), _)| *time_ns)
    }

    /// Holds an event of the first input until no more rows of `time_ns` or before will come.
    pub(super) fn push(&mut self, time_ns: i64, event: &[Value], turn: &Turn<'_>) {
        self.count += 1;
        self.events.insert((time_ns, self.count), (event.into(), turn.time_ns));
        if turn.inputs[0].closed_ns.is_some() {
            self.closed_before.insert(self.count, self.closed_ns);
        }
    }

    pub(super) fn due_ns(&self, clock: &Clock) -> Option<i64> {
        let (&(time_ns, _), &(_, came_ns)) = self.events.first_key_value()?;
        clock.end_of_wait(AWAITED, time_ns, came_ns)
    }

    /// Takes the earliest event and the time that it has waited for, if its wait is over.
    pub(super) fn pop(&mut self, clock: &mut Clock, turn: &Turn<'_>) -> Option<(i64, Tuple)> {
        let time_ns = self.earliest_ns()?;
        let is_over = Some(time_ns) < clock.watermark_ns(AWAITED)
            || clock.has_answered(AWAITED, time_ns)
            || turn.has_reached(self.due_ns(clock));
        let ((_, number), (event, _)) = is_over.then(|| self.events.pop_first())??;
        self.closed_before.remove(&number);
        clock.answer(AWAITED, time_ns);
        Some((time_ns, event))
    }

    /// Keeps the windows of the events that it still holds open for the operators after it.
    pub(super) fn end_turn(&mut self, turn: &Turn<'_>, out: &mut Batch) {
        self.closed_ns = self.closed_ns.max(turn.inputs[0].closed_ns);
        out.closed_ns = self.closed_before.values().next().copied().unwrap_or(self.closed_ns);
    }
}
