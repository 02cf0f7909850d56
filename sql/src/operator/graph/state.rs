//! What a graph's operators remember, for checkpoints and statistics.

use super::{Graph, Node, Work};
use crate::Result;
use crate::error::fail;
use crate::operator::{Operator, State};

impl Graph {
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
}
