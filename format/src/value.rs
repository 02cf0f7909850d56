//! Values as JSON, and as the plain text of a cell.

use deltabus::{Field, Record, Type, Value};
use serde_json::Value as Json;

use crate::interval::{format_interval, interval_nanos, is_interval};
use crate::time::{format_date, format_time};

/// A row as a JSON object, with its fields in order.
pub(crate) fn record_to_json(record: Record<'_>) -> Json {
    row_to_json(record.schema().fields(), record.values())
}

/// A JSON object with one of `values` for each of `fields`, in order. Padding is left out.
pub fn row_to_json(fields: &[Field], values: Vec<Value>) -> Json {
    let shown = fields.iter().zip(values).filter(|(field, _)| !field.is_padding());
    shown.map(|(field, value)| (field.name(), to_json(field.kind(), value))).collect()
}

/// A value as plain text: its JSON, without the quotes of a string. Null is nothing.
pub fn value_to_text(kind: &Type, value: Value) -> String {
    plain(&to_json(kind, value))
}

pub(crate) fn to_json(kind: &Type, value: Value) -> Json {
    match (kind, value) {
        (_, Value::Null) => Json::Null,
        (_, Value::Bool(flag)) => flag.into(),
        (_, Value::Int(whole)) => serde_json::Number::from_i128(whole)
            .map_or_else(|| whole.to_string().into(), Json::Number),
        // JSON has no number for these.
        (_, Value::Float(x)) if !x.is_finite() => x.to_string().into(),
        (Type::Float(4), Value::Float(x)) => (x as f32).to_string().parse().unwrap_or(x).into(),
        (_, Value::Float(x)) => x.into(),
        (&Type::WideDecimal { scale, .. }, Value::Decimal(number)) => {
            format!("{number:.*}", scale.into()).into()
        }
        (_, Value::Timestamp(time)) => format_time(time).into(),
        (_, Value::Date(days)) => format_date(days).map_or(days.into(), Json::String),
        (_, Value::Text(text)) => text.into(),
        (_, Value::Binary(bytes)) => hex::encode(bytes).into(),
        (Type::Array(element) | Type::FixedArray(element, _), Value::Array(values)) => {
            values.into_iter().map(|value| to_json(element.kind(), value)).collect()
        }
        (_, value @ Value::Struct(_)) if is_interval(kind) => {
            interval_nanos(&value).map(format_interval).into()
        }
        (Type::Struct(fields), Value::Struct(values)) => row_to_json(fields, values),
        (_, other) => other.to_string().into(),
    }
}

/// A JSON value without the quotes of a string. Null is nothing.
pub(crate) fn plain(value: &Json) -> String {
    match value {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_json_numbers_would_spoil_are_strings() {
        let number = Value::Decimal("1.5".parse().unwrap());
        let padded = vec![Field::new("a", Type::Bool), Field::new("b", Type::Bool).padding()];
        for (kind, value, json) in [
            (Type::UInt(8), u64::MAX.into(), "18446744073709551615"),
            (Type::Float(4), f64::from(0.1f32).into(), "0.1"),
            (Type::Float(8), f64::NAN.into(), r#""NaN""#),
            (Type::Decimal, number.clone(), r#""1.5""#),
            (Type::WideDecimal { precision: 9, scale: 3 }, number, r#""1.500""#),
            (Type::Date, Value::Date(-1), r#""1969-12-31""#),
            (Type::Binary, Value::Binary(vec![1, 255]), r#""01ff""#),
            (Type::Struct(padded), Value::Struct(vec![true.into(); 2]), r#"{"a":true}"#),
        ] {
            assert_eq!(to_json(&kind, value).to_string(), json);
        }
    }
}
