use std::collections::{BTreeMap, BTreeSet};

use deltabus::{Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::clock::MOST_KEPT_FOR_SILENCE;
use super::{Batch, Clock, EventTime, Matcher, Operator, Sign, State, Turn};
use crate::Result;
use crate::value::time::Interval;
use crate::value::{Map, Tuple, TupleRef};

/// Joins the events of two streams that are at most so far apart. A joined row ends with its own event
/// time: the later of the two. An event that is kept without a match comes out once none can come.
pub(crate) struct WithinJoin {
    matcher: Matcher,
    times: [EventTime; 2],
    within_ns: i64,
    state: Waiting,
}

/// An event's time, and its number to tell it from others of that time.
type Place = (i64, u64);

// The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
struct Waiting {
    /// Is there from an event until both inputs have been silent for so long that the unmatched ones came out.
    unsettled: Option<()>,
    clock: Clock,
    count: u64,
    events: [BTreeMap<Place, Event>; 2],
    by_key: [Map<BTreeSet<Place>>; 2],
}

// The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
struct Event {
    row: Tuple,
    /// The event's join key, unless that has a null.
    key: Option<Tuple>,
    has_matched: bool,
}

fn stamp(row: &mut [Value], time_ns: i64) {
    *row.last_mut().expect("a joined row ends with its time") =
        Timestamp::from_nanos(time_ns).into();
}

impl WithinJoin {
    pub(crate) fn new(
        matcher: Matcher,
        times: [EventTime; 2],
        within_ns: i64,
        clock: Clock,
    ) -> Self {
        let state = Waiting {
            unsettled: None,
            clock,
            count: 0,
            events: Default::default(),
            by_key: Default::default(),
        };
        Self { matcher, times, within_ns, state }
    }

    fn take(&mut self, input: usize, row: &[Value], time: i64, out: &mut Batch) -> Result<()> {
        let Waiting { count, events, by_key, .. } = &mut self.state;
        let mut key = Vec::new();
        let key = self.matcher.key(input, row, &mut key)?.then(|| Tuple(key.into()));
        let near = (time.saturating_sub(self.within_ns), 0)
            ..=(time.saturating_add(self.within_ns), u64::MAX);
        let mut has_matched = false;
        for place in key
            .iter()
            .filter_map(|key| by_key[1 - input].get(key))
            .flat_map(|places| places.range(near.clone()))
        {
            let other =
                events[1 - input].get_mut(place).expect("an event leaves both maps at once");
            if self.matcher.matches(input, row, &other.row)? {
                other.has_matched = true;
                has_matched = true;
                stamp(
                    self.matcher.emit(out, Sign::Insert, input, row, Some(&other.row)),
                    time.max(place.0),
                );
            }
        }
        *count += 1;
        key.iter().for_each(|key| {
            _ = by_key[input].entry(key.clone()).or_default().insert((time, *count));
        });
        events[input].insert((time, *count), Event { row: row.into(), key, has_matched });
        Ok(())
    }

    /// Frees the events of `input` that nothing still to come can match.
    fn expire(&mut self, input: usize, has_ended: bool, out: &mut Batch) {
        let Waiting { clock, events, by_key, .. } = &mut self.state;
        while let Some(oldest) = events[input].first_entry()
            && let last_chance = oldest.key().0.saturating_add(self.within_ns)
            && (has_ended || Some(last_chance) < clock.watermark_ns(1 - input))
        {
            let (place, Event { row, key, has_matched }) = oldest.remove_entry();
            if self.matcher.keeps[input] && !has_matched {
                stamp(self.matcher.emit(out, Sign::Insert, input, &row, None), last_chance);
            }
            if let Some((index, _, places)) =
                key.and_then(|key| by_key[input].get_full_mut(&TupleRef(&key)))
                && places.remove(&place)
                && places.is_empty()
            {
                by_key[input].swap_remove_index(index);
            }
        }
    }

    /// Gives the events of `input` that have no match, although one could still come.
    fn give_up(&mut self, input: usize, out: &mut Batch) {
        let Waiting { clock, events, .. } = &mut self.state;
        for (place, event) in events[input].iter_mut().filter(|(_, event)| !event.has_matched) {
            let last_chance = place.0.saturating_add(self.within_ns);
            stamp(self.matcher.emit(out, Sign::Insert, input, &event.row, None), last_chance);
            clock.answer(1 - input, last_chance);
            event.has_matched = true;
        }
    }
}

impl Operator for WithinJoin {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        for input in [1, 0] {
            for (_, row) in turn.inputs[input].rows() {
                let clock = &mut self.state.clock;
                if let Some(time) = clock.admit(input, self.times[input].of(row, turn)?, turn) {
                    clock.late += u64::from(clock.has_answered(input, time));
                    self.state.unsettled = Some(());
                    self.take(input, row, time, out)?;
                }
            }
        }
        self.state.clock.end_turn(turn);
        let is_silent = turn.has_reached(self.due_ns());
        for input in 0..2 {
            if self.matcher.keeps[input] || self.state.events[input].len() > MOST_KEPT_FOR_SILENCE {
                self.state.clock.pass_over_if_idle(1 - input, 0, turn);
            }
            self.expire(input, turn.ended == [true; 2], out);
            if is_silent && self.matcher.keeps[input] {
                self.give_up(input, out);
            }
        }
        self.state.unsettled.take_if(|()| is_silent);
        Ok(())
    }

    fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize)) {
        self.matcher.reads(wanted, read);
        let [left, right] = self.times.map(EventTime::column);
        left.into_iter()
            .chain(right.map(|column| self.matcher.left_width() + column))
            .for_each(read);
    }

    fn describe(&self) -> String {
        self.matcher.describe(&format!("join within {}", Interval::of_nanos(self.within_ns)))
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.state)
    }

    fn remembered(&self) -> usize {
        self.state.events.iter().map(BTreeMap::len).sum()
    }

    fn added_fields(&self) -> usize {
        2
    }

    fn waits(&self) -> bool {
        self.matcher.keeps != [false; 2]
    }

    fn due_ns(&self) -> Option<i64> {
        self.state.clock.end_of_silence().filter(|_| self.waits() && self.state.unsettled.is_some())
    }

    fn clock(&self) -> Option<&Clock> {
        Some(&self.state.clock)
    }
}
