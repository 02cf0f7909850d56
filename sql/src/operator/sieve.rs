//! Leaving out the rows that an application has failed on.

use deltabus::Value;
use deltabus_format::format_time;
use serde::{Deserialize, Serialize};

use super::{Batch, Sign};
use crate::value::{Map, TupleRef};
use crate::{Error, Result};

/// A row that was left out.
pub(crate) struct Skipped {
    /// Its columns' names and values, but for nulls.
    pub(crate) row: String,
    pub(crate) cause: Error,
}

/// The rows that were left out at one place, and how often. Each is left out again when it is retracted.
// The order of the fields is a stored format.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sieve(Map<u64>);

fn text_of(value: &Value) -> String {
    if let Value::Timestamp(time) = value { format_time(*time) } else { value.to_string() }
}

impl Skipped {
    pub(super) fn new(row: &[Value], names: &[String], cause: Error) -> Self {
        let shown = names
            .iter()
            .zip(row)
            .filter(|(name, value)| !name.is_empty() && **value != Value::Null);
        let shown: Vec<_> =
            shown.map(|(name, value)| format!("{name} = {}", text_of(value))).collect();
        Self { row: shown.join(", "), cause }
    }
}

impl Sieve {
    /// The rows of `batch` that pass `check`. `names` are those of its columns.
    pub(super) fn sift(
        &mut self,
        batch: &Batch,
        names: &[String],
        check: impl Fn(&[Value]) -> Result<()>,
        skipped: &mut Vec<Skipped>,
    ) -> Batch {
        let mut passed = Batch::new(batch.width());
        passed.closed_ns = batch.closed_ns;
        for (sign, row) in batch.rows() {
            if sign == Sign::Retract {
                match self.0.get_full_mut(&TupleRef(row)) {
                    Some((index, _, 1)) => _ = self.0.swap_remove_index(index),
                    Some((_, _, count)) => *count -= 1,
                    None => passed.push_row(sign, row),
                }
            } else if let Err(cause) = check(row) {
                *self.0.entry(row.into()).or_default() += 1;
                skipped.push(Skipped::new(row, names, cause));
            } else {
                passed.push_row(sign, row);
            }
        }
        passed
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
