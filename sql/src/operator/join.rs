use deltabus::Value;
use serde::{Deserialize, Serialize};

use super::closed::window_end_ns;
use super::{Adjustment, Batch, Operator, Sign, State, Turn, Window, pass_through};
use crate::Result;
use crate::expr::Expr;
use crate::value::{Map, TupleRef, is_null, set_all};

/// What every kind of join knows of its inputs, the left being 0 and the right 1.
pub(crate) struct Matcher {
    /// Over each input's own columns. Rows match only if these are equal.
    keys: [Vec<Expr>; 2],
    /// What else must hold, over a joined row.
    condition: Option<Expr>,
    /// Whether an input's rows are kept, beside nulls, if they match nothing.
    pub(super) keeps: [bool; 2],
    nulls: [Vec<Value>; 2],
    joined: Vec<Value>,
}

impl Matcher {
    pub(crate) fn new(
        keys: [Vec<Expr>; 2],
        condition: Option<Expr>,
        keeps: [bool; 2],
        widths: [usize; 2],
    ) -> Self {
        let nulls = widths.map(|width| vec![Value::Null; width]);
        Self { keys, condition, keeps, joined: nulls.concat(), nulls }
    }

    /// Puts the row's key in `key`, and tells whether it can match: it has no null.
    pub(super) fn key(&self, input: usize, row: &[Value], key: &mut Vec<Value>) -> Result<bool> {
        key.resize(self.keys[input].len(), Value::Null);
        self.keys[input]
            .iter()
            .zip(&mut *key)
            .try_for_each(|(expr, value)| expr.eval_into(row, value))?;
        Ok(!key.iter().any(is_null))
    }

    /// Whether a row of `input` matches one of the other, given that their keys are equal.
    pub(super) fn matches(&mut self, input: usize, own: &[Value], other: &[Value]) -> Result<bool> {
        let Some(condition) = &self.condition else { return Ok(true) };
        let (left, right) = if input == 0 { (own, other) } else { (other, own) };
        set_all(&mut self.joined, left);
        set_all(&mut self.joined[left.len()..], right);
        condition.holds(&self.joined)
    }

    /// Gives `out` a row of `input` joined to one of the other, or to nulls.
    pub(super) fn emit<'a>(
        &self,
        out: &'a mut Batch,
        sign: Sign,
        input: usize,
        own: &[Value],
        other: Option<&[Value]>,
    ) -> &'a mut [Value] {
        let other = other.unwrap_or(&self.nulls[1 - input]);
        if input == 0 {
            out.push_joined(sign, own, other)
        } else {
            out.push_joined(sign, other, own)
        }
    }

    pub(super) fn left_width(&self) -> usize {
        self.nulls[0].len()
    }

    pub(super) fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize)) {
        pass_through(wanted, self.joined.len(), read);
        self.keys[0].iter().chain(&self.condition).for_each(|expr| expr.columns(read));
        self.keys[1]
            .iter()
            .for_each(|expr| expr.columns(&mut |column| read(self.left_width() + column)));
    }

    pub(super) fn describe(&self, kind: &str) -> String {
        let outer = [["inner", "right"], ["left", "full"]][usize::from(self.keeps[0])]
            [usize::from(self.keeps[1])];
        format!("{outer} {kind}{}", if self.keys[0].is_empty() { ", of every pair" } else { "" })
    }
}

/// Joins two tables, or an event to the rows that a table has when it comes.
pub(crate) struct Join {
    matcher: Matcher,
    /// Whether the left rows are events, which later changes on the right do not concern.
    is_lookup: bool,
    /// Whether they are events that such changes do concern.
    has_events: bool,
    /// The left column that is a window, if any is. Changes on the right do not concern one that has closed.
    window: Option<(usize, Window)>,
    /// No window of a left row ends before this.
    first_end_ns: i64,
    state: Sides,
    /// Output that may yet be taken back. Nothing downstream sees a row that was never in the join.
    held: Batch,
    key: Vec<Value>,
}

// The order of the fields is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Sides {
    /// It is there once a window of the left rows has closed.
    past: Option<Past>,
    /// Each input's rows, by key.
    rows: [Map<Map<Tally>>; 2],
}

/// What tells that a change on the right comes too late for events whose windows have closed.
// The order of the fields is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Past {
    closed_ns: i64,
    /// Those events' keys, unless the window is a part of them. Once there are too many, every key counts as one.
    keys: Map<()>,
    late: u64,
}

const MOST_PAST_KEYS: usize = 1 << 16;

// The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
struct Tally {
    /// How often the row is there.
    copies: i64,
    /// How many rows of the other input it matches.
    matches: i64,
}

impl Join {
    pub(crate) fn new(matcher: Matcher, is_lookup: bool, window: Option<(usize, Window)>) -> Self {
        let held = Batch::new(matcher.joined.len());
        let state = Sides::default();
        Self {
            matcher,
            is_lookup,
            has_events: false,
            window,
            first_end_ns: i64::MIN,
            state,
            held,
            key: Vec::new(),
        }
    }

    fn take(
        &mut self,
        input: usize,
        (sign, row): (Sign, &[Value]),
        remembers: bool,
        out: &mut Batch,
    ) -> Result<()> {
        let window_in_key = self.window_in_key();
        let matcher = &mut self.matcher;
        let mut matches = 0;
        let can_match = matcher.key(input, row, &mut self.key)?;
        if let Some(past) = self.state.past.as_mut().filter(|_| input == 1 && can_match) {
            past.late += u64::from(match window_in_key {
                Some(_) => window_end_ns(&self.key, window_in_key) <= past.closed_ns,
                None => {
                    past.keys.len() == MOST_PAST_KEYS
                        || past.keys.contains_key(&TupleRef(&self.key))
                }
            });
        }
        let others = self.state.rows[1 - input].get_mut(&TupleRef(&self.key)).filter(|_| can_match);
        for (other, tally) in others.into_iter().flatten() {
            if !matcher.matches(input, row, other)? {
                continue;
            }
            let was_alone = tally.matches == 0;
            tally.matches += sign.count();
            matches += tally.copies;
            for _ in 0..tally.copies {
                if matcher.keeps[1 - input] && (was_alone || tally.matches == 0) {
                    matcher.emit(
                        out,
                        if was_alone { Sign::Retract } else { Sign::Insert },
                        1 - input,
                        other,
                        None,
                    );
                }
                matcher.emit(out, sign, input, row, Some(other));
            }
        }
        if matcher.keeps[input] && matches == 0 {
            matcher.emit(out, sign, input, row, None);
        }
        if remembers && can_match {
            self.remember(input, sign, row, matches);
        }
        Ok(())
    }

    fn remember(&mut self, input: usize, sign: Sign, row: &[Value], matches: i64) {
        if input == 0 {
            self.first_end_ns = self.first_end_ns.min(window_end_ns(row, self.window));
        }
        let by_key = &mut self.state.rows[input];
        let bucket = by_key
            .get_index_of(&TupleRef(&self.key))
            .unwrap_or_else(|| by_key.insert_full(self.key[..].into(), Map::default()).0);
        let rows = &mut by_key[bucket];
        match rows.get_full_mut(&TupleRef(row)) {
            None => _ = rows.insert(row.into(), Tally { copies: sign.count(), matches }),
            Some((_, _, tally)) if tally.copies + sign.count() != 0 => tally.copies += sign.count(),
            Some((index, ..)) => _ = rows.swap_remove_index(index),
        }
        if rows.is_empty() {
            by_key.swap_remove_index(bucket);
        }
    }

    /// Which part of the join's key is the left rows' window, if any is.
    #[inline]
    fn window_in_key(&self) -> Option<(usize, Window)> {
        let (column, window) = self.window?;
        Some((self.matcher.keys[0].iter().position(|key| key.as_column() == Some(column))?, window))
    }

    /// Frees the left rows whose windows end by this time.
    fn close(&mut self, closed_ns: i64) {
        if !self.has_events || self.window.is_none() {
            return;
        }
        let notes_keys = self.window_in_key().is_none();
        let Sides { past, rows: [left, _] } = &mut self.state;
        let past = past.get_or_insert_default();
        past.closed_ns = closed_ns;
        if closed_ns < self.first_end_ns {
            return;
        }
        self.first_end_ns = i64::MAX;
        left.retain(|key, rows| {
            let before = rows.len();
            rows.retain(|row, _| window_end_ns(row, self.window) > closed_ns);
            let ends = rows.keys().map(|row| window_end_ns(row, self.window));
            self.first_end_ns = ends.fold(self.first_end_ns, i64::min);
            if notes_keys && rows.len() < before && past.keys.len() < MOST_PAST_KEYS {
                past.keys.insert(key.clone(), ());
            }
            !rows.is_empty()
        });
    }
}

impl Operator for Join {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        let mut held = std::mem::take(&mut self.held);
        held.room = out.room;
        // An update of columns that nothing reads would otherwise visit every event that its row matches.
        let mut netted = Batch::new(turn.inputs[1].width());
        let mut inputs = turn.inputs;
        if self.has_events && inputs[1].has_both_signs() {
            netted.extend_netted(inputs[1]);
            inputs[1] = &netted;
        }
        for input in [1, 0] {
            let remembers = input == 1 || !(self.is_lookup || turn.ended[1]);
            let is_final = !remembers && !self.matcher.keeps[1];
            for row in inputs[input].rows() {
                self.take(input, row, remembers, if is_final { &mut *out } else { &mut held })?;
                if out.is_full() || held.is_full() {
                    // The query fails once the graph has weighed this.
                    out.weigh_as(&held);
                    return Ok(());
                }
            }
        }
        if turn.must_emit() {
            out.extend_netted(&held);
            held.clear();
        }
        self.held = held;
        turn.inputs[0].closed_ns.into_iter().for_each(|closed_ns| self.close(closed_ns));
        Ok(())
    }

    fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize)) {
        self.matcher.reads(wanted, read);
        self.window.into_iter().filter(|_| self.has_events).for_each(|(column, _)| read(column));
    }

    fn describe(&self) -> String {
        self.matcher.describe(if self.is_lookup { "join of events to a table" } else { "join" })
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.state)
    }

    fn remembered(&self) -> usize {
        self.state.rows.iter().flat_map(Map::values).map(Map::len).sum::<usize>() + self.held.len()
    }

    fn added_fields(&self) -> usize {
        1
    }

    fn late(&self) -> u64 {
        self.state.past.as_ref().map_or(0, |past| past.late)
    }

    fn adjust(&mut self, adjustment: Adjustment) {
        if adjustment == Adjustment::FollowTable {
            self.has_events = true;
            self.is_lookup = false;
        }
    }
}
