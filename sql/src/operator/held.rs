//! Events that wait until an input has passed their time.

use std::collections::{BTreeMap, BTreeSet};

use deltabus::Value;
use serde::{Deserialize, Serialize};

use super::closed::window_end_ns;
use super::{Batch, Clock, Turn, Window};
use crate::value::Tuple;

/// The clock's input that they wait for.
pub(super) const AWAITED: usize = 1;

// The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct Held {
    count: u64,
    /// Each event and the commit time at which it came, by the time that it waits for and then its number.
    events: BTreeMap<(i64, u64), (Tuple, i64)>,
    /// If the events have windows: how far those have closed before it, and each event's window's end and number.
    closed_ns: Option<i64>,
    ends: BTreeSet<(i64, u64)>,
    /// The events' column that is a window, if any is.
    window: Option<(usize, i64)>,
}

impl Held {
    pub(super) fn new(window: Option<(usize, Window)>) -> Self {
        let window = window.map(|(column, window)| (column, window.to_end_ns));
        Self { count: 0, events: BTreeMap::new(), closed_ns: None, ends: BTreeSet::new(), window }
    }

    /// The column that it reads of an event, if any.
    pub(super) fn column(&self) -> Option<usize> {
        self.window.map(|(column, _)| column)
    }

    fn end_of(&self, event: &[Value]) -> Option<i64> {
        let (column, to_end_ns) = self.window?;
        Some(window_end_ns(event, Some((column, Window { to_end_ns }))))
    }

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
        self.ends.extend(self.end_of(event).map(|end_ns| (end_ns, self.count)));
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
        self.end_of(&event).inspect(|&end_ns| _ = self.ends.remove(&(end_ns, number)));
        clock.answer(AWAITED, time_ns);
        Some((time_ns, event))
    }

    /// Keeps the windows of the events that it still holds open for the operators after it.
    pub(super) fn end_turn(&mut self, turn: &Turn<'_>, out: &mut Batch) {
        self.closed_ns = self.closed_ns.max(turn.inputs[0].closed_ns);
        let open = self.ends.first().map(|(end_ns, _)| end_ns.saturating_sub(1));
        out.closed_ns = self.closed_ns.min(open.or(self.closed_ns));
    }
}
