use deltabus::Value;

use super::{Batch, Operator, Turn};
use crate::Result;
use crate::expr::Expr;

/// A filter and a projection in one pass.
pub(crate) struct Project {
    pub(crate) filter: Option<Expr>,
    pub(crate) columns: Vec<Expr>,
}

impl Operator for Project {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        for (sign, row) in turn.inputs[0].rows() {
            if self.filter.as_ref().map_or(Ok(true), |filter| filter.holds(row))? {
                for (column, out) in self.columns.iter().zip(out.push(sign)) {
                    column.eval_into(row, out)?;
                }
            }
        }
        Ok(())
    }

    fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize)) {
        // What it computes is computed even if it is not wanted, and must not meet a false null.
        let columns = self
            .columns
            .iter()
            .zip(wanted)
            .filter(|(column, wanted)| **wanted || column.as_column().is_none());
        columns.map(|(column, _)| column).chain(&self.filter).for_each(|expr| expr.columns(read));
    }

    fn check(&self, row: &[Value]) -> Result<()> {
        Expr::check_all(self.filter.as_ref(), &self.columns, row)
    }

    fn describe(&self) -> String {
        if self.filter.is_some() { "filter and project" } else { "project" }.into()
    }
}
