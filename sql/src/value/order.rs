//! One total order of values, for comparing, sorting and grouping.

use std::cmp::Ordering;

use deltabus::Value;
use serde::{Deserialize, Serialize};

use super::arithmetic::{as_decimal, as_float};
use super::is_null;
use super::time::NANOS_PER_DAY;

/// Null is first and equal to itself. NaN is after every other number, and equal to itself too.
#[inline(always)]
pub(crate) fn compare(a: &Value, b: &Value) -> Ordering {
    match (a, b) {
        (Value::Int(a), Value::Int(b)) => a.cmp(b),
        (Value::Timestamp(a), Value::Timestamp(b)) => a.cmp(b),
        _ => compare_any(a, b),
    }
}

fn compare_any(a: &Value, b: &Value) -> Ordering {
    let instant = |value: &Value| match *value {
        Value::Timestamp(time) => Some(i128::from(time.as_nanos())),
        Value::Date(days) => Some(i128::from(days) * i128::from(NANOS_PER_DAY)),
        _ => None,
    };
    match (a, b) {
        (Value::Text(a), Value::Text(b)) => a.cmp(b),
        (Value::Decimal(a), Value::Decimal(b)) => a.cmp(b),
        (Value::Null, _) | (_, Value::Null) => is_null(b).cmp(&is_null(a)),
        (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
        (Value::Binary(a), Value::Binary(b)) => a.cmp(b),
        (Value::Array(a), Value::Array(b)) | (Value::Struct(a), Value::Struct(b)) => {
            let first = a.iter().zip(b).map(|(a, b)| compare(a, b)).find(|order| order.is_ne());
            first.unwrap_or(a.len().cmp(&b.len()))
        }
        (Value::Float(_), _) | (_, Value::Float(_)) => {
            let a = as_float(a);
            let b = as_float(b);
            a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
        }
        _ => (as_decimal(a), instant(a)).cmp(&(as_decimal(b), instant(b))),
    }
}

/// How one key of an `ORDER BY` sorts.
// The order of the fields is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Direction {
    pub(crate) descending: bool,
    pub(crate) nulls_first: bool,
}

impl Direction {
    pub(crate) const ASCENDING: Self = Self { descending: false, nulls_first: true };

    pub(crate) fn compare(self, a: &Value, b: &Value) -> Ordering {
        let reverses = if is_null(a) || is_null(b) { !self.nulls_first } else { self.descending };
        if reverses { compare(b, a) } else { compare(a, b) }
    }
}

/// A value that sorts in a direction.
// The order of the fields is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ranked(
    #[serde(with = "super::tuple::stored")] pub(crate) Value,
    pub(crate) Direction,
);

impl Ord for Ranked {
    fn cmp(&self, other: &Self) -> Ordering {
        self.1.compare(&self.0, &other.0)
    }
}

impl PartialOrd for Ranked {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ranked {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Ranked {}
