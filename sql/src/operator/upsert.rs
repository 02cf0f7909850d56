use deltabus::Value;

use super::{Batch, Operator, Sign, State, Turn};
use crate::Result;
use crate::value::{Map, Tuple, TupleRef, same_values, set};

/// Makes a changelog of any rows: each replaces the one that has its key. A retraction removes a row
/// only if nothing has replaced it. A key changes at most once in a turn.
pub(crate) struct Upsert {
    key_columns: Vec<usize>,
    rows: Map<Tuple>,
    /// For each key that has been touched since the output was last emitted, its row before.
    before: Map<Option<Tuple>>,
    key: Vec<Value>,
}

impl Upsert {
    pub(crate) fn new(key_columns: Vec<usize>) -> Self {
        Self {
            key: vec![Value::Null; key_columns.len()],
            key_columns,
            rows: Map::default(),
            before: Map::default(),
        }
    }
}

impl Operator for Upsert {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        for (sign, row) in turn.inputs[0].rows() {
            self.key
                .iter_mut()
                .zip(&self.key_columns)
                .for_each(|(value, &column)| set(value, &row[column]));
            let key = TupleRef(&self.key);
            let old = match sign {
                Sign::Insert => self.rows.insert(key.0.into(), row.into()),
                Sign::Retract if self.rows.get(&key).is_some_and(|old| same_values(old, row)) => {
                    self.rows.swap_remove(&key)
                }
                Sign::Retract => continue,
            };
            if !self.before.contains_key(&key) {
                self.before.insert(key.0.into(), old);
            }
        }
        if turn.must_emit() {
            for (key, old) in self.before.drain(..) {
                let new = self.rows.get(&key);
                if old.as_ref() != new {
                    old.iter().for_each(|old| out.push_row(Sign::Retract, old));
                    new.iter().for_each(|new| out.push_row(Sign::Insert, new));
                }
            }
        }
        Ok(())
    }

    fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize)) {
        (0..wanted.len()).for_each(read);
    }

    fn describe(&self) -> String {
        "upsert".into()
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.rows)
    }

    fn remembered(&self) -> usize {
        self.rows.len()
    }
}
