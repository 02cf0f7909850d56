//! What SQL does with the bus's values and types.

pub(crate) mod arithmetic;
pub(crate) mod cast;
mod order;
pub(crate) mod time;
mod tuple;
pub(crate) mod types;

use deltabus::Value;

pub(crate) use self::order::{Direction, Ranked, compare};
pub(crate) use self::tuple::{Map, Tuple, TupleRef, same_values, stored};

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

/// The same for each of `values`.
#[inline]
pub(crate) fn set_all(out: &mut [Value], values: &[Value]) {
    out.iter_mut().zip(values).for_each(|(out, value)| set(out, value));
}

#[inline]
pub(crate) fn is_null(value: &Value) -> bool {
    matches!(value, Value::Null)
}
