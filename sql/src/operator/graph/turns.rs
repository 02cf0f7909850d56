//! The turns that run a graph's operators, and the rows that they leave out.

use std::cell::RefCell;

use super::{Graph, Step, Work};
use crate::operator::{Batch, Sign, Skipped, Turn};
use crate::{Error, Result};

/// Why a graph has a turn.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Start,
    Rows,
    Due,
}

impl Graph {
    /// Passes the leaves' rows through. Unless it is the `first`, only operators with new input run.
    #[inline]
    pub(crate) fn turn(&mut self, time_ns: i64, first: bool) -> Result<()> {
        self.run(time_ns, if first { Cause::Start } else { Cause::Rows })
    }

    /// The commit time at which the first wait of any operator ends.
    #[inline]
    pub(crate) fn due_ns(&self) -> Option<i64> {
        self.waiting.iter().filter_map(|step| self.nodes[step.0].operator()?.due_ns()).min()
    }

    /// Has a turn without input, which ends the waits that are due by this time.
    pub(crate) fn end_waits(&mut self, time_ns: i64) -> Result<()> {
        self.clear_leaves();
        self.run(time_ns, Cause::Due)
    }

    /// Leaves out the rows that the leaves have for the next turn, but for their retractions.
    pub(crate) fn skip_leaves(&mut self, cause: &Error) {
        for &Step(leaf) in &self.leaves {
            let sieve = self.sieves.entry(leaf).or_default();
            let names = &self.nodes[leaf].names;
            // The turn sifts the retractions.
            let [mut new, mut old] = [(); 2].map(|()| Batch::new(self.batches[leaf].width()));
            for (sign, row) in self.batches[leaf].rows() {
                if sign == Sign::Insert { &mut new } else { &mut old }.push_row(sign, row);
            }
            sieve.sift(&new, names, |_| Err(cause.clone()), &mut self.skipped);
            self.batches[leaf] = old;
        }
    }

    /// The rows that have been left out since the last call.
    pub(crate) fn take_skipped(&mut self) -> Vec<Skipped> {
        self.sieves.retain(|_, sieve| !sieve.is_empty());
        std::mem::take(&mut self.skipped)
    }

    /// Sifts a leaf's rows in place, or gives those that an operator of one input is to get.
    #[cold]
    fn sift(&mut self, index: usize) -> Option<Batch> {
        let Self { nodes, batches, sieves, skipped, skips_rows, .. } = self;
        let node = &nodes[index];
        match (node.operator(), &node.inputs[..]) {
            (None, []) if let Some(sieve) = sieves.get_mut(&index) => {
                batches[index] = sieve.sift(&batches[index], &[], |_| Ok(()), skipped);
                None
            }
            (Some(operator), &[Step(input)]) if *skips_rows || sieves.contains_key(&index) => {
                let check = |row: &[_]| if *skips_rows { operator.check(row) } else { Ok(()) };
                let sieve = sieves.entry(index).or_default();
                Some(sieve.sift(&batches[input], &nodes[input].names, check, skipped))
            }
            _ => None,
        }
    }

    fn run(&mut self, time_ns: i64, cause: Cause) -> Result<()> {
        let failures = RefCell::default();
        let sifts = self.skips_rows || !self.sieves.is_empty();
        for place in 0..self.order.len() {
            let Step(index) = self.order[place];
            let sifted = if sifts { self.sift(index) } else { None };
            let Self { nodes, batches, is_continuous, budget, skips_rows, skipped, .. } = self;
            let inputs = &nodes[index].inputs;
            let (Some(&Step(left)), Some(&Step(right))) = (inputs.first(), inputs.last()) else {
                continue;
            };
            batches[index].clear();
            let ends = !*is_continuous
                && !nodes[index].has_ended
                && inputs.iter().all(|input| nodes[input.0].has_ended);
            let seen = [batches[left].closed_ns, batches[left].expected_ns];
            let has_news = inputs.iter().any(|input| !batches[input.0].is_empty())
                || seen != nodes[index].seen;
            if !(has_news || ends || cause != Cause::Rows) {
                continue;
            }
            let ended = [left, right].map(|input| nodes[input].has_ended);
            let mut out = std::mem::take(&mut batches[index]);
            [out.closed_ns, out.expected_ns] = seen;
            out.room = budget.as_mut().map(|budget| budget.room_of(index));
            let node = &mut nodes[index];
            node.seen = seen;
            node.has_ended |= ends;
            let outcome = match &mut node.work {
                Work::Operator(operator) => {
                    let inputs =
                        sifted.as_ref().map_or([&batches[left], &batches[right]], |only| [only; 2]);
                    let is_continuous = *is_continuous;
                    let failures = skips_rows.then_some(&failures);
                    let ends_waits = cause == Cause::Due;
                    operator.run(
                        &Turn { inputs, ended, time_ns, is_continuous, ends_waits, failures },
                        &mut out,
                    )
                }
                _ => {
                    node.inputs.iter().for_each(|input| out.extend(&batches[input.0]));
                    Ok(())
                }
            };
            batches[index] = out;
            if sifts {
                let failed = failures.take().into_iter();
                skipped.extend(
                    failed.map(|(row, cause)| Skipped::new(&row, &nodes[left].names, cause)),
                );
            }
            outcome?;
            if self.budget.is_some() {
                self.weigh(Step(index))?;
            }
        }
        Ok(())
    }
}
