use std::collections::BTreeMap;

use deltabus::Value;
use serde::{Deserialize, Serialize};

use super::accumulator::Accumulator;
use super::{Batch, Call, Operator, Sign, State, Turn};
use crate::Result;
use crate::expr::Expr;
use crate::value::{Map, Tuple, TupleRef, same_values};

/// Marks a column as the start or the end of a row's window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    /// From the column's time to the window's end.
    pub(crate) to_end_ns: i64,
}

/// `GROUP BY`. A row is its keys and then its aggregates. A group changes at most once in a turn.
pub(crate) struct Aggregate {
    filter: Option<Expr>,
    keys: Vec<Expr>,
    calls: Vec<Call>,
    retracts: bool,
    /// The key that is a window, if any is.
    window: Option<(usize, Window)>,
    /// By the end of their window, so that a closed one is freed at once.
    groups: BTreeMap<i64, Map<Group>>,
    /// The groups that this turn has changed, by window and index.
    touched: Vec<(i64, usize)>,
    key: Vec<Value>,
    results: Tuple,
}

// The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
struct Group {
    rows: i64,
    accumulators: Box<[Accumulator]>,
    /// The aggregates in its present output row.
    shown: Option<Tuple>,
    #[serde(skip)]
    is_touched: bool,
}

impl Aggregate {
    pub(crate) fn new(
        filter: Option<Expr>,
        keys: Vec<Expr>,
        calls: Vec<Call>,
        retracts: bool,
        window: Option<(usize, Window)>,
    ) -> Self {
        let key = vec![Value::Null; keys.len()];
        let results = Tuple(vec![Value::Null; calls.len()].into());
        Self {
            filter,
            keys,
            calls,
            retracts,
            window,
            groups: BTreeMap::new(),
            touched: Vec::new(),
            key,
            results,
        }
    }

    /// Adds or retracts a row, if there is one, in the group of the present key.
    #[inline]
    fn touch(&mut self, row: Option<(Sign, &[Value])>) -> Result<()> {
        let end = match self.window.map(|(index, window)| (&self.key[index], window)) {
            Some((Value::Timestamp(time), window)) => {
                time.as_nanos().saturating_add(window.to_end_ns)
            }
            _ => i64::MAX,
        };
        let groups = self.groups.entry(end).or_default();
        let index = groups.get_index_of(&TupleRef(&self.key)).unwrap_or_else(|| {
            let accumulators = self.calls.iter().map(|call| call.start(self.retracts)).collect();
            groups
                .insert_full(
                    self.key[..].into(),
                    Group { rows: 0, accumulators, shown: None, is_touched: false },
                )
                .0
        });
        let group = &mut groups[index];
        if !std::mem::replace(&mut group.is_touched, true) {
            self.touched.push((end, index));
        }
        let Some((sign, row)) = row else { return Ok(()) };
        group.rows += sign.count();
        self.calls
            .iter()
            .zip(&mut group.accumulators)
            .try_for_each(|(call, accumulator)| call.add(accumulator, sign, row))
    }

    fn materialize(&mut self, out: &mut Batch) -> Result<()> {
        let mut emptied = Vec::new();
        for (end, index) in self.touched.drain(..) {
            let found = self.groups.get_mut(&end).and_then(|groups| groups.get_index_mut(index));
            let (key, group) = found.expect("groups go only after they are emitted");
            group.is_touched = false;
            if group.rows == 0 && !self.keys.is_empty() {
                group.shown.iter().for_each(|shown| _ = out.push_joined(Sign::Retract, key, shown));
                emptied.push((end, index));
                continue;
            }
            for ((call, accumulator), result) in
                self.calls.iter().zip(&group.accumulators).zip(&mut self.results.0)
            {
                call.result(accumulator, result)?;
            }
            match &mut group.shown {
                Some(shown) if same_values(shown, &self.results) => continue,
                Some(shown) => {
                    out.push_joined(Sign::Retract, key, shown);
                    out.push_joined(Sign::Insert, key, &self.results);
                    std::mem::swap(shown, &mut self.results);
                }
                None => {
                    _ = out.push_joined(
                        Sign::Insert,
                        key,
                        group.shown.insert(self.results.clone()),
                    );
                }
            }
        }
        // Last first, since a removal moves the last group into its place.
        emptied.sort_unstable();
        for (end, index) in emptied.into_iter().rev() {
            self.groups.entry(end).and_modify(|groups| _ = groups.swap_remove_index(index));
        }
        Ok(())
    }
}

impl Operator for Aggregate {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        // Without keys there is one group, even of no rows.
        if self.keys.is_empty() && self.groups.is_empty() {
            self.touch(None)?;
        }
        for (sign, row) in turn.inputs[0].rows() {
            if self.filter.as_ref().map_or(Ok(true), |filter| filter.holds(row))? {
                for (key, value) in self.keys.iter().zip(&mut self.key) {
                    key.eval_into(row, value)?;
                    // The two zeros are one group, which must have one key in a table.
                    if let Value::Float(x) = value {
                        *x = if x.is_nan() { f64::NAN } else { *x + 0.0 };
                    }
                }
                self.touch(Some((sign, row)))?;
            }
        }
        if turn.must_emit() {
            self.materialize(out)?;
        }
        while let Some(oldest) = self.groups.first_entry()
            && Some(*oldest.key()) <= turn.inputs[0].closed_ns
        {
            oldest.remove();
        }
        Ok(())
    }

    fn reads(&self, _: &[bool], read: &mut dyn FnMut(usize)) {
        let exprs = self.calls.iter().flat_map(Call::exprs).chain(&self.keys).chain(&self.filter);
        exprs.for_each(|expr| expr.columns(read));
    }

    fn describe(&self) -> String {
        let filter = if self.filter.is_some() { "filter and " } else { "" };
        format!("{filter}aggregate{}", if self.window.is_some() { " by window" } else { "" })
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.groups)
    }

    fn remembered(&self) -> usize {
        let groups = self.groups.values().flat_map(Map::values);
        groups
            .map(|group| 1 + group.accumulators.iter().map(Accumulator::remembered).sum::<usize>())
            .sum()
    }
}
