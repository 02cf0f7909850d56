//! Operators joined into a query or an application.

mod limits;
mod turns;
mod state;

use std::collections::BTreeMap;

use super::sieve::Sieve;
use super::{Adjustment, Batch, Budget, Operator, Skipped};

/// One of a graph's leaves, unions or operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Step(usize);

enum Work {
    /// The graph's owner fills its batch.
    Leaf(String),
    Union,
    Operator(Box<dyn Operator>),
}

impl Work {
    fn describe(&self) -> String {
        match self {
            Self::Leaf(description) => description.clone(),
            Self::Union => "union".into(),
            Self::Operator(operator) => operator.describe(),
        }
    }
}

struct Node {
    work: Work,
    inputs: Vec<Step>,
    has_ended: bool,
    /// What its first input's batch said of event time when it last ran.
    seen: [Option<i64>; 2],
    /// Which of its columns anything reads.
    wanted: Vec<bool>,
    /// What its columns are called, where that is known.
    names: Vec<String>,
}

impl Node {
    fn operator(&self) -> Option<&dyn Operator> {
        if let Work::Operator(operator) = &self.work { Some(&**operator) } else { None }
    }
}

#[derive(Default)]
pub(crate) struct Graph {
    nodes: Vec<Node>,
    batches: Vec<Batch>,
    /// The steps that lead to a result, each after its inputs, and a second input before the first.
    order: Vec<Step>,
    leaves: Vec<Step>,
    /// The steps that may hold rows back until they are due.
    waiting: Vec<Step>,
    pub(crate) is_continuous: bool,
    /// Only a one-off query has one, while it runs.
    budget: Option<Budget>,
    /// Whether a row that an operator would fail on is left out instead.
    pub(crate) skips_rows: bool,
    /// What has been left out of each leaf's rows, or of each operator's input, by step.
    sieves: BTreeMap<usize, Sieve>,
    skipped: Vec<Skipped>,
}

impl Graph {
    fn add(&mut self, work: Work, inputs: &[Step], width: usize) -> Step {
        self.nodes.push(Node {
            work,
            inputs: inputs.into(),
            has_ended: false,
            seen: [None; 2],
            wanted: vec![false; width],
            names: Vec::new(),
        });
        self.batches.push(Batch::new(width));
        Step(self.nodes.len() - 1)
    }

    pub(crate) fn leaf(&mut self, description: String, width: usize) -> Step {
        self.add(Work::Leaf(description), &[], width)
    }

    pub(crate) fn name_columns(&mut self, step: Step, names: impl Iterator<Item = String>) {
        let own = &mut self.nodes[step.0].names;
        if self.is_continuous && own.is_empty() {
            own.extend(names);
        }
    }

    pub(crate) fn describe_leaf(&mut self, leaf: Step, description: String) {
        self.nodes[leaf.0].work = Work::Leaf(description);
    }

    pub(crate) fn operator(
        &mut self,
        operator: impl Operator + 'static,
        inputs: &[Step],
        width: usize,
    ) -> Step {
        self.add(Work::Operator(Box::new(operator)), inputs, width)
    }

    pub(crate) fn union(&mut self, inputs: &[Step], width: usize) -> Step {
        self.add(Work::Union, inputs, width)
    }

    /// Gives a union another input, which must not make a cycle.
    pub(crate) fn unite(&mut self, union: Step, input: Step) {
        self.nodes[union.0].inputs.push(input);
    }

    pub(crate) fn adjust(&mut self, step: Step, adjustment: Adjustment) {
        if let Work::Operator(operator) = &mut self.nodes[step.0].work {
            operator.adjust(adjustment);
        }
    }

    /// Has the windows that the rows of `step` are in close even if no more events come.
    pub(crate) fn close_when_idle(&mut self, step: Step) {
        let mut next = Some(step);
        while let Some(step) = next {
            self.adjust(step, Adjustment::CloseWhenIdle);
            next = self.nodes[step.0].inputs.first().copied();
        }
    }

    /// Readies the graph to compute `results`, which it points past any union of one input.
    pub(crate) fn prepare<'a>(&mut self, results: impl Iterator<Item = &'a mut Step>) {
        let mut is_ordered = vec![false; self.nodes.len()];
        for result in results {
            *result = self.add_to_order(*result, &mut is_ordered);
            self.nodes[result.0].wanted.fill(true);
        }
        let waits = |step: &Step| self.nodes[step.0].operator().is_some_and(Operator::waits);
        self.waiting = self.order.iter().copied().filter(waits).collect();
        for step in self.order.iter().rev() {
            let Node { work, inputs, wanted, .. } = &self.nodes[step.0];
            let mut reads = Vec::new();
            let first_width = inputs.first().map_or(0, |input| self.batches[input.0].width());
            match work {
                Work::Leaf(_) => self.leaves.insert(0, *step),
                Work::Union => reads.extend(
                    (0..wanted.len())
                        .filter(|&column| wanted[column])
                        .flat_map(|column| inputs.iter().map(move |&input| (input, column))),
                ),
                Work::Operator(operator) => operator.reads(wanted, &mut |column| {
                    reads.push(
                        column
                            .checked_sub(first_width)
                            .map_or((inputs[0], column), |column| (inputs[1], column)),
                    );
                }),
            }
            reads.into_iter().for_each(|(input, column)| self.nodes[input.0].wanted[column] = true);
        }
    }

    #[recursive::recursive]
    fn add_to_order(&mut self, step: Step, is_ordered: &mut [bool]) -> Step {
        let mut indexes: Vec<_> = (0..self.nodes[step.0].inputs.len()).collect();
        match (&self.nodes[step.0].work, &self.nodes[step.0].inputs[..]) {
            (Work::Union, &[only]) => return self.add_to_order(only, is_ordered),
            _ if std::mem::replace(&mut is_ordered[step.0], true) => return step,
            (Work::Union, _) => {}
            _ => indexes.reverse(),
        }
        for index in indexes {
            self.nodes[step.0].inputs[index] =
                self.add_to_order(self.nodes[step.0].inputs[index], is_ordered);
        }
        self.order.push(step);
        step
    }

    /// The leaves that it reads. In this order, a join has its second input before its first.
    pub(crate) fn leaves(&self) -> &[Step] {
        &self.leaves
    }

    /// The columns of a leaf that anything reads.
    pub(crate) fn wanted(&self, leaf: Step) -> Vec<usize> {
        let wanted = &self.nodes[leaf.0].wanted;
        (0..wanted.len()).filter(|&column| wanted[column]).collect()
    }

    #[inline]
    pub(crate) fn batch(&self, step: Step) -> &Batch {
        &self.batches[step.0]
    }

    #[inline]
    pub(crate) fn batch_mut(&mut self, step: Step) -> &mut Batch {
        &mut self.batches[step.0]
    }

    #[inline]
    pub(crate) fn clear_leaves(&mut self) {
        self.leaves.iter().for_each(|leaf| self.batches[leaf.0].clear());
    }

    /// Says that a leaf has no rows after those in its batch.
    pub(crate) fn end(&mut self, leaf: Step) {
        self.nodes[leaf.0].has_ended = true;
    }

    /// Whether no more input can change `step`.
    pub(crate) fn has_enough(&self, mut step: Step) -> bool {
        loop {
            match &self.nodes[step.0] {
                Node { work: Work::Operator(operator), .. } if operator.has_enough() => {
                    return true;
                }
                Node { inputs, .. } if inputs.len() == 1 => step = inputs[0],
                _ => return false,
            }
        }
    }

    /// A step's number in `EXPLAIN`.
    pub(crate) fn number(&self, step: Step) -> usize {
        self.order.iter().filter(|other| other.0 <= step.0).count()
    }

    /// Each step's description and the numbers of its inputs, by number.
    pub(crate) fn explain(&self) -> Vec<(String, Vec<usize>)> {
        let mut steps = self.order.clone();
        steps.sort_by_key(|step| step.0);
        let explain = |step: Step| {
            let Node { work, inputs, .. } = &self.nodes[step.0];
            (work.describe(), inputs.iter().map(|&input| self.number(input)).collect())
        };
        steps.into_iter().map(explain).collect()
    }
}
