//! Holds a one-off query's graph to its budget of memory.

use super::{Graph, Node, Step, Work};
use crate::Result;
use crate::operator::Budget;

impl Graph {
    /// Holds a one-off query to a budget.
    pub(crate) fn limit(&mut self, mut budget: Budget) {
        for &Step(leaf) in &self.leaves {
            self.batches[leaf].room = Some(budget.room_of(leaf));
        }
        self.budget = Some(budget);
    }

    pub(crate) fn budget(&mut self) -> &mut Budget {
        self.budget.as_mut().expect("a one-off query has one")
    }

    /// Fails if a copy of a step's rows would take the query past its budget.
    pub(crate) fn take_result(&mut self, step: Step) -> Result<()> {
        let batch = &self.batches[step.0];
        let (rows, bytes) = (batch.len(), batch.weight());
        self.budget().take_result(rows, bytes)
    }

    /// Fails if a step's rows, or what it remembers, take the query past its budget.
    pub(crate) fn weigh(&mut self, Step(index): Step) -> Result<()> {
        let Self { nodes, batches, budget: Some(budget), .. } = self else { return Ok(()) };
        let Node { work, inputs, .. } = &nodes[index];
        budget.take_batch(index, &mut batches[index], &|| work.describe())?;
        let Work::Operator(operator) = work else { return Ok(()) };
        let rows = inputs.iter().map(|input| &batches[input.0]);
        let ended = inputs.iter().filter(|input| nodes[input.0].has_ended).count();
        budget.take_state(index, &**operator, rows, ended)
    }
}
