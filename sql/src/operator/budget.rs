//! The memory that a one-off query may take, and an estimate of what it has taken.
//!
//! A batch weighs its own rows as they come, and stops growing when it has no more room. What an operator
//! remembers is slow to count, so that is done only when it may have grown by much.

use super::{Batch, Operator};
use crate::Result;
use crate::error::fail;

/// What a remembered row takes beside its values: its allocation, its key and its place in a map or two.
const ROW_OVERHEAD: usize = 256;
/// An operator is counted again when it may have grown by one such part of the limit.
const PARTS: usize = 32;

#[derive(Debug)]
pub(crate) struct Budget {
    limit: usize,
    used: usize,
    /// How much of that is results, which outlast the query.
    pub(crate) kept: usize,
    /// By step.
    gauges: Vec<Gauge>,
    /// What has passed between the steps since it was last taken.
    passed: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct Gauge {
    /// The most that its batch has held, which it keeps for later rows.
    batch_bytes: usize,
    /// Its operator as it was last counted, after so many rows.
    state_bytes: usize,
    remembered: usize,
    counted_rows: usize,
    /// How much that had grown for each row since the count before.
    growth: usize,
    /// Its input since then.
    new_rows: usize,
    new_bytes: usize,
    ended_inputs: usize,
}

impl Budget {
    /// Of `limit`, so much is `kept` by the statement's earlier queries.
    pub(crate) fn new(limit: usize, kept: usize) -> Self {
        Self { limit, used: kept, kept, gauges: Vec::new(), passed: 0 }
    }

    fn gauge(&mut self, step: usize) -> &mut Gauge {
        self.gauges.resize(self.gauges.len().max(step + 1), Gauge::default());
        &mut self.gauges[step]
    }

    /// The most that a step's batch may hold.
    pub(super) fn room_of(&mut self, step: usize) -> usize {
        self.limit.saturating_sub(self.used) + self.gauge(step).batch_bytes
    }

    /// Takes memory for `what`, or fails if there is not so much left.
    fn take(&mut self, bytes: usize, what: impl FnOnce() -> String) -> Result<()> {
        self.used = self.used.saturating_add(bytes);
        if self.used > self.limit {
            let mebibytes = self.limit.div_ceil(1 << 20);
            fail!(
                "the query passed its memory limit of {mebibytes} MiB in {}; narrow it, or write SET memory_limit = '{} MiB' first",
                what(),
                2 * mebibytes
            );
        }
        Ok(())
    }

    /// Accounts for more rows of the result.
    pub(super) fn take_result(&mut self, rows: usize, bytes: usize) -> Result<()> {
        let bytes = bytes + rows * 2 * size_of::<Vec<()>>();
        self.kept += bytes;
        self.take(bytes, || "its result".into())
    }

    /// Accounts for the rows that a step has given.
    pub(super) fn take_batch(
        &mut self,
        step: usize,
        batch: &mut Batch,
        describe: &dyn Fn() -> String,
    ) -> Result<()> {
        let bytes = batch.weigh();
        self.passed = self.passed.saturating_add(bytes);
        let held = &mut self.gauge(step).batch_bytes;
        let more = bytes.saturating_sub(*held);
        *held += more;
        self.take(more, || format!("the rows of \"{}\"", describe()))
    }

    /// Accounts for what an operator has kept of its `inputs`, which are weighed.
    pub(super) fn take_state<'a>(
        &mut self,
        step: usize,
        operator: &dyn Operator,
        inputs: impl Iterator<Item = &'a Batch>,
        ended_inputs: usize,
    ) -> Result<()> {
        let part = self.limit / PARTS;
        let gauge = self.gauge(step);
        for input in inputs {
            gauge.new_rows += input.len();
            gauge.new_bytes += input.weight() + input.len() * ROW_OVERHEAD;
        }
        let foreseen = gauge.new_bytes.max(gauge.new_rows.saturating_mul(gauge.growth));
        // The two sides of a join come one after the other, and their rows may differ much in size.
        let has_input_ended =
            std::mem::replace(&mut gauge.ended_inputs, ended_inputs) < ended_inputs;
        if !(has_input_ended || gauge.new_rows > gauge.counted_rows || foreseen > part) {
            return Ok(());
        }
        let before = gauge.state_bytes;
        gauge.count(operator);
        let after = gauge.state_bytes;
        self.used -= before;
        self.take(after, || format!("what \"{}\" remembers", operator.describe()))
    }

    /// How many rows the next turn may have, if the last had `rows`. A join can make many of each.
    pub(crate) fn rows_after(&mut self, rows: usize) -> usize {
        const MOST_BYTES: usize = 16 << 20;
        let each = std::mem::take(&mut self.passed) / rows.max(1);
        (MOST_BYTES.min(self.limit / PARTS) / each.max(1)).clamp(1, 4 * rows.max(1))
    }
}

impl Gauge {
    fn count(&mut self, operator: &dyn Operator) {
        let remembered = operator.remembered();
        let rows = self.new_rows.max(1);
        // What is new is taken to be like the input that came meanwhile, and what has gone like the rest.
        let estimate = || match remembered.checked_sub(self.remembered) {
            Some(new) => self.state_bytes + new * (self.new_bytes / rows),
            None => self.state_bytes / self.remembered * remembered,
        };
        let state_bytes = operator.bytes().unwrap_or_else(estimate);
        *self = Self {
            state_bytes,
            remembered,
            counted_rows: self.counted_rows + self.new_rows,
            growth: state_bytes.saturating_sub(self.state_bytes) / rows,
            new_rows: 0,
            new_bytes: 0,
            ..*self
        };
    }
}
