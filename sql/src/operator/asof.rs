use std::collections::{BTreeMap, BTreeSet};

use deltabus::Value;
use serde::{Deserialize, Serialize};

use super::clock::MOST_KEPT_FOR_SILENCE;
use super::held::{AWAITED, Held};
use super::{Batch, Clock, Matcher, Operator, Sign, State, Turn, Window};
use crate::Result;
use crate::error::fail;
use crate::expr::Expr;
use crate::value::time::{NANOS_PER_DAY, event_time_ns};
use crate::value::{Map, Tuple, TupleRef, compare};

/// The inequality of an `ASOF JOIN`: the right row's time is at most the left's plus `offset`, or at least that.
pub(crate) struct Nearest {
    /// Over each input's own columns.
    pub(crate) times: [Expr; 2],
    /// In the unit of the times. A strict inequality has one unit less, or more.
    pub(crate) offset: i64,
    /// Whether it asks for the first row from that time on, as only a one-off query can.
    pub(crate) looks_ahead: bool,
    /// The right input's columns that order rows of one time. Without any, they are in the order that they come.
    pub(crate) ties: Vec<usize>,
    /// What a row of each input must meet to match at all, over its own columns.
    pub(crate) filters: [Option<Expr>; 2],
}

impl Nearest {
    pub(crate) const KINDS: &str = "an ASOF JOIN goes by a TIMESTAMP, a DATE or an integer";

    fn admits(&self, input: usize, row: &[Value]) -> Result<bool> {
        self.filters[input].as_ref().map_or(Ok(true), |filter| filter.holds(row))
    }
}

/// Joins each row on the left to the one row on the right that has its key and is nearest in time.
pub(crate) struct AsofJoin {
    matcher: Matcher,
    nearest: Nearest,
    state: Rows,
    key: Vec<Value>,
}

// The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
struct Rows {
    clock: Clock,
    left: Held,
    /// By key and time.
    right: Map<BTreeMap<i64, Tuple>>,
    /// In a continuous query, each right row's time and the index of its key. A key keeps its last row for good.
    ages: BTreeSet<(i64, usize)>,
}

impl AsofJoin {
    pub(crate) fn new(
        matcher: Matcher,
        nearest: Nearest,
        clock: Clock,
        window: Option<(usize, Window)>,
    ) -> Self {
        let state =
            Rows { clock, left: Held::new(window), right: Map::default(), ages: BTreeSet::new() };
        Self { matcher, nearest, state, key: Vec::new() }
    }

    /// In a continuous query it is an event time in nanoseconds. In a one-off query an integer may count anything.
    fn time_of(&self, input: usize, row: &[Value], turn: &Turn<'_>) -> Result<Option<i64>> {
        match &*self.nearest.times[input].eval(row)? {
            Value::Int(whole)
                if !turn.is_continuous
                    && let Ok(whole) = i64::try_from(*whole) =>
            {
                Ok(Some(whole))
            }
            Value::Date(days) => Ok(Some(i64::from(*days).saturating_mul(NANOS_PER_DAY))),
            time @ (Value::Null | Value::Int(_) | Value::Timestamp(_)) => event_time_ns(time),
            _ => fail!("{}", Nearest::KINDS),
        }
    }

    fn keep(&mut self, row: &[Value], time: i64, turn: &Turn<'_>) -> Result<()> {
        let Rows { clock, right, ages, .. } = &mut self.state;
        clock.late += u64::from(clock.has_answered(AWAITED, time));
        clock.see(AWAITED, time, turn);
        if !self.nearest.admits(1, row)? || !self.matcher.key(1, row, &mut self.key)? {
            return Ok(());
        }
        let index = right
            .get_index_of(&TupleRef(&self.key))
            .unwrap_or_else(|| right.insert_full(self.key[..].into(), BTreeMap::new()).0);
        let replaces = |other: &Tuple| {
            let mut orders = self.nearest.ties.iter().map(|&tie| compare(&row[tie], &other[tie]));
            let is_later = orders.find(|order| order.is_ne()).is_none_or(|order| order.is_gt());
            is_later != self.nearest.looks_ahead
        };
        if right[index].get(&time).is_none_or(replaces) {
            right[index].insert(time, row.into());
        }
        ages.extend(turn.is_continuous.then_some((time, index)));
        Ok(())
    }

    fn answer(&mut self, row: &[Value], bound: Option<i64>, out: &mut Batch) -> Result<()> {
        let can_match = self.nearest.admits(0, row)? && self.matcher.key(0, row, &mut self.key)?;
        let rows = self.state.right.get(&TupleRef(&self.key)).filter(|_| can_match);
        let nearest = rows.zip(bound).and_then(|(rows, bound)| match self.nearest.looks_ahead {
            true => rows.range(bound..).next(),
            false => rows.range(..=bound).next_back(),
        });
        if nearest.is_some() || self.matcher.keeps[0] {
            self.matcher.emit(out, Sign::Insert, 0, row, nearest.map(|(_, other)| &other[..]));
        }
        Ok(())
    }

    /// Frees the rows that a later one stands before, for every event that may still come.
    fn expire(&mut self) {
        let Rows { clock, left, right, ages } = &mut self.state;
        let to_come = clock.watermark_ns(0).map(|at| at.saturating_add(self.nearest.offset));
        let earliest = to_come.min(left.earliest_ns().or(to_come));
        while let Some(&(time, index)) = ages.first().filter(|(time, _)| Some(*time) <= earliest) {
            ages.pop_first();
            let rows = &mut right[index];
            while let Some(first) = rows.first_entry().filter(|first| *first.key() < time) {
                first.remove();
            }
        }
    }
}

impl Operator for AsofJoin {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        for (_, row) in turn.inputs[1].rows() {
            if let Some(time) = self.time_of(1, row, turn)? {
                self.keep(row, time, turn)?;
            }
        }
        let offset = self.nearest.offset;
        for (_, row) in turn.inputs[0].rows() {
            let time = self.time_of(0, row, turn)?;
            if !turn.is_continuous || time.is_none() {
                self.answer(row, time.map(|time| time.saturating_add(offset)), out)?;
            } else if let Some(time) = self.state.clock.admit(0, time, turn) {
                self.state.left.push(time.saturating_add(offset), row, turn);
            }
        }
        self.state.clock.end_turn(turn);
        while let Some((bound, row)) = self.state.left.pop(&mut self.state.clock, turn) {
            turn.unless_skipped(&row, self.answer(&row, Some(bound), out))?;
        }
        if self.state.ages.len() > MOST_KEPT_FOR_SILENCE {
            self.state.clock.pass_over_if_idle(0, offset.max(0), turn);
        }
        self.expire();
        self.state.left.end_turn(turn, out);
        Ok(())
    }

    fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize)) {
        self.matcher.reads(wanted, read);
        self.nearest.filters[0]
            .iter()
            .chain([&self.nearest.times[0]])
            .for_each(|expr| expr.columns(read));
        self.state.left.column().into_iter().for_each(&mut *read);
        let mut of_right = |column| read(self.matcher.left_width() + column);
        self.nearest.filters[1]
            .iter()
            .chain([&self.nearest.times[1]])
            .for_each(|expr| expr.columns(&mut of_right));
        self.nearest.ties.iter().copied().for_each(of_right);
    }

    fn describe(&self) -> String {
        let join = self.matcher.describe("as-of join").replace(", of every pair", "");
        match self.nearest.offset {
            0 => join,
            offset => format!("{join}, with the offset {offset}"),
        }
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.state)
    }

    fn remembered(&self) -> usize {
        self.state.left.len() + self.state.right.values().map(BTreeMap::len).sum::<usize>()
    }

    fn clock(&self) -> Option<&Clock> {
        Some(&self.state.clock)
    }

    fn waits(&self) -> bool {
        true
    }

    fn due_ns(&self) -> Option<i64> {
        self.state.left.due_ns(&self.state.clock)
    }
}
