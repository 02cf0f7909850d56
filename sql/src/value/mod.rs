//! What SQL does with the bus's values and types.

pub(crate) mod time;
pub(crate) mod types;
pub(crate) mod wide;
pub(crate) mod arithmetic;
pub(crate) mod cast;
mod order;
mod tuple;

use std::borrow::Cow;

use deltabus::{MAX_BLOCK_BYTES, Value};

pub(crate) use self::order::{Direction, Ranked, compare};
pub use self::tuple::same_values;
pub(crate) use self::tuple::{Counts, Map, Tuple, TupleRef, stored};
use crate::Result;
use crate::error::fail;

/// Copies `value` into `out`, whose memory it reuses if both are text.
#[inline(always)]
pub(crate) fn set(out: &mut Value, value: &Value) {
    match (out, value) {
        (Value::Int(out), Value::Int(value)) => *out = *value,
        (Value::Decimal(out), Value::Decimal(value)) => *out = *value,
        (Value::Timestamp(out), Value::Timestamp(value)) => *out = *value,
        (Value::Null, Value::Null) => {}
        (out, value) => set_any(out, value),
    }
}

fn set_any(out: &mut Value, value: &Value) {
    match (out, value) {
        (Value::Text(out), Value::Text(value)) => out.clone_from(value),
        (Value::Float(out), Value::Float(value)) => *out = *value,
        (out, value) => *out = value.clone(),
    }
}

#[inline(always)]
pub(crate) fn set_integer(out: &mut Value, whole: i64) {
    match out {
        Value::Int(out) => *out = whole.into(),
        _ => *out = whole.into(),
    }
}

/// Copies each of `values` into `out`, reusing its memory as [`set`] does.
#[inline]
pub(crate) fn set_all(out: &mut [Value], values: &[Value]) {
    out.iter_mut().zip(values).for_each(|(out, value)| set(out, value));
}

#[inline]
pub(crate) fn is_null(value: &Value) -> bool {
    matches!(value, Value::Null)
}

/// The parts of an array or a struct. Each level of a query can multiply their size, so it is bounded.
pub(crate) fn parts<'a>(
    values: impl Iterator<Item = Result<Cow<'a, Value>>>,
) -> Result<Vec<Value>> {
    let mut total = 0;
    let take = |value: Result<Cow<'a, Value>>| {
        let value = value?;
        total += bytes_of(&value);
        if total > MAX_BLOCK_BYTES {
            fail!("overflow: an array or a struct would take more than {MAX_BLOCK_BYTES} bytes");
        }
        Ok(value.into_owned())
    };
    values.map(take).collect()
}

/// About how much memory a value takes.
pub fn bytes_of(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::Text(text) => text.len(),
            Value::Binary(bytes) => bytes.len(),
            Value::Array(values) | Value::Struct(values) => values.iter().map(bytes_of).sum(),
            _ => 0,
        }
}
