use deltabus::Value;

use super::groups::Groups;
use super::{Batch, Call, Operator, Sign, State, Turn};
use crate::Result;
use crate::expr::Expr;
use crate::value::{same_values, set_all};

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
    groups: Groups,
    /// The groups that this turn has changed.
    touched: Vec<u32>,
    key: Vec<Value>,
}

impl Aggregate {
    pub(crate) fn new(
        filter: Option<Expr>,
        keys: Vec<Expr>,
        calls: Vec<Call>,
        retracts: bool,
        window: Option<(usize, Window)>,
    ) -> Self {
        Self {
            groups: Groups::new(keys.len(), calls.len()),
            touched: Vec::new(),
            key: vec![Value::Null; keys.len()],
            filter,
            keys,
            calls,
            retracts,
            window,
        }
    }

    #[inline(always)]
    fn group_of(&mut self, row: &[Value]) -> Result<u32> {
        // The commonest key is one column, which needs no copy to be found.
        if let [key] = &self.keys[..]
            && let Some(value) = key.leaf(row)
            && let Some(group) = self.groups.find(std::slice::from_ref(value))
        {
            return Ok(group);
        }
        self.find_or_start_group(row)
    }

    #[inline(never)]
    fn find_or_start_group(&mut self, row: &[Value]) -> Result<u32> {
        for (key, value) in self.keys.iter().zip(&mut self.key) {
            key.eval_into(row, value)?;
        }
        self.groups.find(&self.key).map_or_else(|| self.start_group(), Ok)
    }

    /// Starts the group of the present key.
    #[inline(never)]
    fn start_group(&mut self) -> Result<u32> {
        for value in &mut self.key {
            // The two zeros are one group, which must have one key in a table.
            if let Value::Float(x) = value {
                *x = if x.is_nan() { f64::NAN } else { *x + 0.0 };
            }
        }
        let end_ns = match self.window.map(|(index, window)| (&self.key[index], window)) {
            Some((Value::Timestamp(time), window)) => {
                time.as_nanos().saturating_add(window.to_end_ns)
            }
            _ => i64::MAX,
        };
        let accumulators = self.calls.iter().map(|call| call.start(self.retracts));
        self.groups.insert(&self.key, end_ns, accumulators)
    }

    fn take(&mut self, input: &Batch) -> Result<()> {
        for (sign, row) in input.rows() {
            if let Some(filter) = &self.filter
                && !filter.holds(row)?
            {
                continue;
            }
            let group = self.group_of(row)?;
            let (head, accumulators) = self.groups.state_mut(group);
            if !std::mem::replace(&mut head.is_touched, true) {
                self.touched.push(group);
            }
            head.rows += sign.count();
            for (call, accumulator) in self.calls.iter().zip(accumulators) {
                call.add(accumulator, sign, row)?;
            }
        }
        Ok(())
    }

    fn materialize(&mut self, out: &mut Batch) -> Result<()> {
        let keys = self.keys.len();
        for group in self.touched.drain(..) {
            let (head, accumulators, row) = self.groups.get_mut(group);
            head.is_touched = false;
            if head.rows == 0 && keys > 0 {
                if head.is_shown {
                    out.push_row(Sign::Retract, row);
                }
                self.groups.remove(group);
                continue;
            }
            let old = std::mem::replace(&mut head.is_shown, true).then(|| {
                let old = out.push(Sign::Retract);
                set_all(old, row);
                &old[keys..]
            });
            let results = &mut row[keys..];
            for ((call, accumulator), result) in
                self.calls.iter().zip(&*accumulators).zip(&mut *results)
            {
                call.result(accumulator, result)?;
            }
            if old.is_some_and(|old| same_values(old, results)) {
                out.pop();
                continue;
            }
            out.push_row(Sign::Insert, row);
        }
        Ok(())
    }
}

impl Operator for Aggregate {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        // Without keys there is one group, even of no rows.
        if self.keys.is_empty() && self.groups.is_empty() {
            let group = self.start_group()?;
            self.groups.state_mut(group).0.is_touched = true;
            self.touched.push(group);
        }
        self.take(turn.inputs[0])?;
        if turn.must_emit() {
            self.materialize(out)?;
            turn.inputs[0].closed_ns.into_iter().for_each(|closed_ns| self.groups.close(closed_ns));
        }
        Ok(())
    }

    fn reads(&self, _: &[bool], read: &mut dyn FnMut(usize)) {
        let exprs = self.calls.iter().flat_map(Call::exprs).chain(&self.keys).chain(&self.filter);
        exprs.for_each(|expr| expr.columns(read));
    }

    fn check(&self, row: &[Value]) -> Result<()> {
        Expr::check_all(self.filter.as_ref(), &self.keys, row)?;
        if self.filter.as_ref().map_or(Ok(true), |filter| filter.holds(row))? {
            for call in &self.calls {
                Expr::check_all(call.filter.as_ref(), call.exprs(), row)?;
            }
        }
        Ok(())
    }

    fn describe(&self) -> String {
        let filter = if self.filter.is_some() { "filter and " } else { "" };
        format!("{filter}aggregate{}", if self.window.is_some() { " by window" } else { "" })
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.groups)
    }

    fn remembered(&self) -> usize {
        self.groups.remembered()
    }

    fn bytes(&self) -> Option<usize> {
        Some(self.groups.bytes())
    }
}
