//! Values as the databases spell them, with times in UTC.

use deltabus::{Type, Value, WideDecimal};
use deltabus_format::{parse_date, value_to_text};

use crate::open_ends::parse_time;

/// Parses a value, unless `kind` cannot hold it exactly. The infinities become the ends of the bus's ranges.
pub(crate) fn parse_value(text: &str, kind: &Type) -> Option<Value> {
    Some(match (kind, text) {
        (Type::Text, _) => text.into(),
        (Type::Bool, "t" | "f") => (text == "t").into(),
        (Type::Int(_) | Type::UInt(_), _) => Value::Int(text.parse().ok()?),
        (Type::Float(4), _) => f64::from(text.parse::<f32>().ok()?).into(),
        (Type::Float(_), _) => text.parse::<f64>().ok()?.into(),
        (Type::Numeric | Type::WideDecimal { .. }, _) => {
            text.parse::<WideDecimal>().ok().filter(|number| number.fits_38_digits())?.into()
        }
        (Type::Date, "infinity") => Value::Date(i32::MAX),
        (Type::Date, "-infinity") => Value::Date(i32::MIN),
        (Type::Date, _) => Value::Date(parse_date(text).ok()?),
        (Type::Timestamp, _) => parse_time(text)?.into(),
        _ => return None,
    })
}

/// Text that both databases, and [`parse_value`], read back as `value`.
pub(crate) fn format_value(value: &Value, kind: &Type) -> String {
    let text = value_to_text(kind, value.clone());
    match value {
        Value::Timestamp(_) => text.replace('T', " ")[.."YYYY-MM-DD HH:MM:SS.ffffff".len()].into(),
        _ => text,
    }
}
