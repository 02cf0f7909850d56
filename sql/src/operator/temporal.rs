use std::collections::{BTreeMap, VecDeque};

use deltabus::Value;
use serde::{Deserialize, Serialize};

use super::clock::MOST_KEPT_FOR_SILENCE;
use super::held::{AWAITED, Held};
use super::{Batch, Clock, EventTime, Matcher, Operator, Sign, State, Turn, Window};
use crate::Result;
use crate::value::{Map, Tuple, TupleRef, compare, same_values};

/// Joins each event, on the left, to a changelog's rows as they were at the event's time. The event waits
/// until the changelog has passed that time.
pub(crate) struct TemporalJoin {
    matcher: Matcher,
    times: [EventTime; 2],
    /// The changelog's key columns, if it has any.
    identity: Vec<usize>,
    /// Whether the join's key has all of those, so that an event meets at most one row.
    is_to_one: bool,
    state: History,
    undated: VecDeque<Undated>,
    key: Vec<Value>,
}

/// A version's end that has no time of its own, in a one-off query. That reads the changelog first, so the
/// end gets its time later, once the events that were committed before it have come.
struct Undated {
    committed_ns: i64,
    /// The changelog's latest event time then.
    latest_ns: Option<i64>,
    /// The indexes of the version's key, and of itself. A one-off query frees nothing, so they hold.
    place: (usize, usize),
}

// The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
struct History {
    /// In a plan of the first edition, no event waits.
    held: Option<Held>,
    clock: Clock,
    count: u64,
    /// By the join's key, in the order that they came.
    versions: Map<VecDeque<Version>>,
    /// The key of each version that has ended, by that time and its number.
    ended: BTreeMap<(i64, u64), Tuple>,
}

/// A row, which holds from one time until just before another.
// The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
struct Version {
    number: u64,
    row: Tuple,
    from_ns: i64,
    until_ns: Option<i64>,
}

fn is_same_row(identity: &[usize], a: &[Value], b: &[Value]) -> bool {
    !identity.is_empty() && identity.iter().all(|&column| compare(&a[column], &b[column]).is_eq())
}

/// A change without a time of its own, such as a delete, counts from the changelog's latest time, and concerns
/// no event that has come before it, even one that still waits.
fn undated_end(clock: &Clock, latest_change_ns: Option<i64>) -> i64 {
    let after_events = clock.latest_of(0).map(|at| at.saturating_add(clock.is_paced().into()));
    latest_change_ns.max(after_events).unwrap_or(i64::MIN)
}

/// Finds the row that a batch puts in the place of one that it retracts.
struct Successors<'a> {
    changes: &'a Batch,
    identity: &'a [usize],
    /// The index of each identity's last insertion. Plain updates do without it.
    last_inserts: Option<Map<usize>>,
}

impl<'a> Successors<'a> {
    fn of(&mut self, index: usize, row: &[Value]) -> Option<&'a [Value]> {
        let Self { changes, identity, .. } = *self;
        let successor_at = |index| {
            let (sign, next) = changes.get(index)?;
            (sign == Sign::Insert && is_same_row(identity, row, next)).then_some(next)
        };
        let identity_of =
            |row: &[Value]| Tuple(identity.iter().map(|&column| row[column].clone()).collect());
        successor_at(index + 1).or_else(|| {
            let last_inserts = self.last_inserts.get_or_insert_with(|| {
                let inserts =
                    changes.rows().enumerate().filter(|(_, (sign, _))| *sign == Sign::Insert);
                inserts.map(|(index, (_, row))| (identity_of(row), index)).collect()
            });
            successor_at(*last_inserts.get(&identity_of(row)).filter(|&&later| later > index)?)
        })
    }
}

impl TemporalJoin {
    pub(crate) fn new(
        matcher: Matcher,
        times: [EventTime; 2],
        identity: Vec<usize>,
        is_to_one: bool,
        clock: Clock,
        window: Option<(usize, Window)>,
    ) -> Self {
        let held = clock.is_paced().then(|| Held::new(window));
        let state =
            History { held, clock, count: 0, versions: Map::default(), ended: BTreeMap::new() };
        Self {
            matcher,
            times,
            identity,
            is_to_one,
            state,
            undated: VecDeque::new(),
            key: Vec::new(),
        }
    }

    fn take_changes(&mut self, turn: &Turn<'_>) -> Result<()> {
        let History { clock, count, versions, ended, .. } = &mut self.state;
        let changes = turn.inputs[1];
        let own_time = |row: Option<&[Value]>| match (self.times[1], row) {
            (EventTime::Commit, _) => Ok(Some(turn.time_ns)),
            (time, row) => row.map_or(Ok(None), |row| time.of(row, turn)),
        };
        let mut successors = Successors { changes, identity: &self.identity, last_inserts: None };
        for (index, (sign, row)) in changes.rows().enumerate() {
            if !self.matcher.key(1, row, &mut self.key)? {
                continue;
            }
            if sign == Sign::Insert {
                let from_ns = own_time(Some(row))?.or(clock.latest_ns()).unwrap_or(i64::MIN);
                clock.late += u64::from(clock.has_answered(AWAITED, from_ns));
                clock.see(AWAITED, from_ns, turn);
                *count += 1;
                let version = Version { number: *count, row: row.into(), from_ns, until_ns: None };
                versions.entry(self.key[..].into()).or_default().push_back(version);
                continue;
            }
            let next = self.times[1].column().and_then(|_| successors.of(index, row));
            let Some((key, _, kept)) = versions.get_full_mut(&TupleRef(&self.key)) else {
                continue;
            };
            let is_it =
                |version: &Version| version.until_ns.is_none() && same_values(&version.row, row);
            let Some(at) = kept.iter().rposition(is_it) else { continue };
            let own = own_time(next)?;
            if own.is_none() && !turn.is_continuous {
                let committed_ns = turn.time_ns;
                let latest_ns = clock.latest_of(1);
                self.undated.push_back(Undated { committed_ns, latest_ns, place: (key, at) });
                kept[at].until_ns = Some(i64::MAX);
                continue;
            }
            let until_ns = own.unwrap_or_else(|| undated_end(clock, clock.latest_of(1)));
            // An update is counted by its new row.
            if own.is_some() && clock.has_answered(AWAITED, until_ns) {
                clock.late += u64::from(successors.of(index, row).is_none());
            }
            kept[at].until_ns = Some(until_ns);
            ended.insert((until_ns, kept[at].number), self.key[..].into());
        }
        Ok(())
    }

    /// Gives a time to the ends that were committed up to `now_ns`, as a job would have.
    fn date_ends(&mut self, now_ns: i64) {
        let History { clock, versions, .. } = &mut self.state;
        while let Some(Undated { latest_ns, place: (key, at), .. }) =
            self.undated.pop_front_if(|end| end.committed_ns <= now_ns)
        {
            versions[key][at].until_ns = Some(undated_end(clock, latest_ns));
        }
    }

    fn take_event(&mut self, event: &[Value], time: i64, out: &mut Batch) -> Result<()> {
        let can_match = self.matcher.key(0, event, &mut self.key)?;
        let versions = self
            .state
            .versions
            .get(&TupleRef(&self.key))
            .filter(|_| can_match)
            .into_iter()
            .flatten();
        let holds = |version: &&Version| {
            version.from_ns <= time && version.until_ns.is_none_or(|until| time < until)
        };
        // Where changes came out of order, two versions of a row can hold. The later change wins.
        let mut rows: Vec<&[Value]> = Vec::new();
        for version in
            versions.rev().filter(holds).take(if self.is_to_one { 1 } else { usize::MAX })
        {
            if version.until_ns.is_none()
                || !rows.iter().any(|row| is_same_row(&self.identity, row, &version.row))
            {
                rows.push(&version.row);
            }
        }
        let before = out.len();
        for row in rows.into_iter().rev() {
            if self.matcher.matches(0, event, row)? {
                self.matcher.emit(out, Sign::Insert, 0, event, Some(row));
            }
        }
        if self.matcher.keeps[0] && out.len() == before {
            self.matcher.emit(out, Sign::Insert, 0, event, None);
        }
        Ok(())
    }

    /// Frees the versions that ended before any event that may still come.
    fn expire(&mut self) {
        let History { held, clock, versions, ended, .. } = &mut self.state;
        let to_come = clock.watermark_ns(0);
        let earliest = to_come.min(held.as_ref().and_then(Held::earliest_ns).or(to_come));
        while let Some(oldest) = ended.first_entry()
            && Some(oldest.key().0) <= earliest
        {
            let ((_, number), key) = oldest.remove_entry();
            if let Some((index, _, kept)) = versions.get_full_mut(&key)
                && let Ok(at) = kept.binary_search_by_key(&number, |version| version.number)
                && kept.remove(at).is_some()
                && kept.is_empty()
            {
                versions.swap_remove_index(index);
            }
        }
    }
}

impl Operator for TemporalJoin {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        self.take_changes(turn)?;
        if !turn.inputs[0].is_empty() || turn.inputs[0].expected_ns.is_some() {
            self.date_ends(turn.time_ns);
        }
        for (_, event) in turn.inputs[0].rows() {
            let time = self.state.clock.admit(0, self.times[0].of(event, turn)?, turn);
            match (time, &mut self.state.held) {
                (Some(time), Some(held)) if turn.is_continuous => held.push(time, event, turn),
                (Some(time), _) => self.take_event(event, time, out)?,
                (None, _) => {}
            }
        }
        self.state.clock.end_turn(turn);
        while let Some(held) = &mut self.state.held
            && let Some((time, event)) = held.pop(&mut self.state.clock, turn)
        {
            turn.unless_skipped(&event, self.take_event(&event, time, out))?;
        }
        let History { held, clock, ended, .. } = &mut self.state;
        if let Some(held) = held {
            held.end_turn(turn, out);
            clock.expect(0, turn.inputs[0].expected_ns);
            out.expected_ns = clock.latest_of(0);
        }
        if ended.len() > MOST_KEPT_FOR_SILENCE {
            clock.pass_over_if_idle(0, 0, turn);
        }
        self.expire();
        Ok(())
    }

    fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize)) {
        self.matcher.reads(wanted, read);
        let right = self.identity.iter().copied().chain(self.times[1].column());
        right
            .map(|column| self.matcher.left_width() + column)
            .chain(self.times[0].column())
            .chain(self.state.held.as_ref().and_then(Held::column))
            .for_each(read);
    }

    fn describe(&self) -> String {
        self.matcher.describe("temporal join")
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.state)
    }

    fn remembered(&self) -> usize {
        let versions = self.state.versions.values().map(VecDeque::len);
        versions.chain(self.state.held.as_ref().map(Held::len)).sum()
    }

    fn added_fields(&self) -> usize {
        2
    }

    fn waits(&self) -> bool {
        true
    }

    fn due_ns(&self) -> Option<i64> {
        self.state.held.as_ref()?.due_ns(&self.state.clock)
    }

    fn clock(&self) -> Option<&Clock> {
        Some(&self.state.clock)
    }
}
