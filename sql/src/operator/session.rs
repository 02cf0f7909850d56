use std::collections::BTreeMap;

use deltabus::{Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::{Batch, Clock, EventTime, Operator, Sign, State, Turn, pass_through};
use crate::Result;
use crate::error::fail;
use crate::expr::Expr;
use crate::value::time::Interval;
use crate::value::{Map, Tuple};

/// Gives each event the start and the end of its session: the events of one key that follow each other by
/// less than the gap. It ends a gap after the last, and its events come out then, in the order of their times.
pub(crate) struct Session {
    time: EventTime,
    keys: Vec<Expr>,
    gap_ns: i64,
    state: Open,
}

/// An event's time, and its number to tell it from others of that time.
type Place = (i64, u64);

// The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
struct Open {
    clock: Clock,
    count: u64,
    events: Map<BTreeMap<Place, Tuple>>,
    /// The key of each event that no other follows within the gap, and which so ends a session.
    lasts: BTreeMap<Place, Tuple>,
}

impl Session {
    pub(crate) fn new(time: EventTime, keys: Vec<Expr>, gap_ns: i64, clock: Clock) -> Self {
        let state = Open { clock, count: 0, events: Map::default(), lasts: BTreeMap::new() };
        Self { time, keys, gap_ns, state }
    }

    fn take(&mut self, row: &[Value], time_ns: i64) -> Result<()> {
        if time_ns.checked_add(self.gap_ns).is_none() {
            fail!("overflow: a window is out of the range of TIMESTAMP");
        }
        let key = self.keys.iter().map(|key| Ok(key.eval(row)?.into_owned()));
        let key = Tuple(key.collect::<Result<_>>()?);
        let Open { count, events, lasts, .. } = &mut self.state;
        *count += 1;
        let place = (time_ns, *count);
        let events = events.entry(key.clone()).or_default();
        if let Some((before, _)) = events.range(..place).next_back()
            && time_ns < before.0 + self.gap_ns
        {
            lasts.remove(before);
        }
        if events.range(place..).next().is_none_or(|(after, _)| time_ns + self.gap_ns <= after.0) {
            lasts.insert(place, key);
        }
        events.insert(place, row.into());
        Ok(())
    }

    fn close(&mut self, until_ns: Option<i64>, out: &mut Batch) {
        let Open { events, lasts, .. } = &mut self.state;
        while let Some(last) = lasts.first_entry()
            && let end_ns = last.key().0 + self.gap_ns
            && Some(end_ns) <= until_ns
        {
            let (last, key) = last.remove_entry();
            let (index, _, of_key) = events.get_full_mut(&key).expect("it has its last event");
            let mut start_ns = None;
            while let Some(first) = of_key.first_entry().filter(|first| *first.key() <= last) {
                let window = [*start_ns.get_or_insert(first.key().0), end_ns];
                let window = window.map(|at| Timestamp::from_nanos(at).into());
                out.push_joined(Sign::Insert, &first.remove(), &window);
            }
            if of_key.is_empty() {
                events.swap_remove_index(index);
            }
        }
    }
}

impl Operator for Session {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        for (_, row) in turn.inputs[0].rows() {
            if let Some(time_ns) = self.state.clock.admit(0, self.time.of(row, turn)?, turn) {
                self.take(row, time_ns)?;
            }
        }
        self.state.clock.end_turn(turn);
        if turn.has_reached(self.due_ns())
            && let Some((first, _)) = self.state.lasts.first_key_value()
        {
            let last_ns = self.state.clock.believed_ns(0).map_or(first.0, |at| at.max(first.0));
            self.state.clock.presume(last_ns + self.gap_ns, turn);
        }
        out.closed_ns = self.state.clock.watermark_ns(0);
        self.close(if turn.ended[0] { Some(i64::MAX) } else { out.closed_ns }, out);
        Ok(())
    }

    fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize)) {
        pass_through(wanted, wanted.len() - 2, read);
        self.keys.iter().for_each(|key| key.columns(read));
        self.time.column().into_iter().for_each(read);
    }

    fn describe(&self) -> String {
        format!("sessions with a gap of {}", Interval::of_nanos(self.gap_ns))
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.state)
    }

    fn remembered(&self) -> usize {
        self.state.events.values().map(BTreeMap::len).sum()
    }

    fn clock(&self) -> Option<&Clock> {
        Some(&self.state.clock)
    }

    fn waits(&self) -> bool {
        true
    }

    fn due_ns(&self) -> Option<i64> {
        let (first, _) = self.state.lasts.first_key_value()?;
        self.state.clock.closing_time(0, first.0 + self.gap_ns)
    }
}
