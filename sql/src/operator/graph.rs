//! Operators joined into a query or an application, and the turns that run them.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::sieve::Sieve;
use super::{Adjustment, Batch, Budget, Operator, Sign, Skipped, State, Turn};
use crate::error::fail;
use crate::{Error, Result};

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

/// Why a graph has a turn.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Start,
    Rows,
    Due,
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

    fn operators(&self) -> impl Iterator<Item = &dyn Operator> {
        self.nodes.iter().filter_map(Node::operator)
    }

    pub(crate) fn remembered(&self) -> usize {
        self.operators().map(Operator::remembered).sum()
    }

    pub(crate) fn late(&self) -> u64 {
        self.operators().map(Operator::late).sum()
    }

    /// Each operator's state, and how many fields that has gained since version 1.
    fn states(&mut self) -> impl Iterator<Item = (usize, &mut dyn State)> {
        self.nodes.iter_mut().filter_map(|node| match &mut node.work {
            Work::Operator(operator) => Some((operator.added_fields(), operator.state()?)),
            _ => None,
        })
    }

    /// What decides when a new graph gives its rows: each operator that waits, and its clock.
    pub(crate) fn waits(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let operators = self.waiting.iter().filter_map(|step| self.nodes[step.0].operator());
        operators
            .filter_map(|own| Some(own.clock()?.save().map(|clock| (own.describe(), clock))))
            .collect()
    }

    /// What each operator remembers, and then the rows that were left out.
    pub(crate) fn save(&mut self) -> Result<Vec<Vec<u8>>> {
        let sieves = self.sieves.save();
        self.states().map(|(_, state)| state.save()).chain([sieves]).collect()
    }

    pub(crate) fn restore(&mut self, mut saved: &[Vec<u8>], is_version_1: bool) -> Result<()> {
        if !is_version_1 && let Some(sieves) = saved.split_off_last() {
            self.sieves.restore(sieves)?;
        }
        if self.states().count() != saved.len() {
            fail!("the checkpoint is of another plan");
        }
        self.states().zip(saved).try_for_each(|((added, state), bytes)| match is_version_1 {
            // An optional field that is missing is stored as a zero.
            true => state.restore(&[&vec![0; added][..], bytes].concat()),
            false => state.restore(bytes),
        })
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
