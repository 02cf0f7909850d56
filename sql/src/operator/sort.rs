use deltabus::Value;

use super::{Batch, Operator, Sign, Turn, pass_through};
use crate::Result;
use crate::value::{Direction, bytes_of};

/// `ORDER BY`, `LIMIT` and `OFFSET`, which only a one-off query has. Ties keep their order.
pub(crate) struct Sort {
    keys: Vec<(usize, Direction)>,
    offset: usize,
    /// The offset and the limit together.
    end: usize,
    rows: Vec<Box<[Value]>>,
}

impl Sort {
    pub(crate) fn new(keys: Vec<(usize, Direction)>, offset: usize, limit: Option<usize>) -> Self {
        Self {
            keys,
            offset,
            end: offset.saturating_add(limit.unwrap_or(usize::MAX)),
            rows: Vec::new(),
        }
    }

    fn keep_best(&mut self) {
        self.rows.sort_by(|a, b| {
            let mut orders = self
                .keys
                .iter()
                .map(|&(column, direction)| direction.compare(&a[column], &b[column]));
            orders.find(|order| order.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
        });
        self.rows.truncate(self.end);
    }
}

impl Operator for Sort {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        self.rows.extend(turn.inputs[0].rows().map(|(_, row)| row.into()));
        if turn.must_emit() || self.rows.len() / 2 > self.end.max(512) {
            self.keep_best();
        }
        if turn.must_emit() {
            self.rows.drain(..).skip(self.offset).for_each(|row| out.push_row(Sign::Insert, &row));
        }
        Ok(())
    }

    fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize)) {
        pass_through(wanted, wanted.len(), read);
        self.keys.iter().for_each(|&(column, _)| read(column));
    }

    fn describe(&self) -> String {
        if self.keys.is_empty() { "limit" } else { "sort" }.into()
    }

    fn bytes(&self) -> Option<usize> {
        let values = self.rows.iter().flatten().map(bytes_of).sum::<usize>();
        // Each row is an allocation, and sorting takes a second list of them.
        Some(values + self.rows.len() * 3 * size_of::<Box<[Value]>>())
    }

    fn has_enough(&self) -> bool {
        self.keys.is_empty() && self.rows.len() >= self.end
    }
}
