//! Turning a value of one type into one of another.

use deltabus::{Field, Timestamp, Type, Value, WideDecimal};
use deltabus_format::{interval_value, parse_date, parse_time_or_utc, value_to_text};

use super::arithmetic::{Arithmetic, Rounding, as_decimal, as_float, round};
use super::time::{Interval, NANOS_PER_DAY};
use super::types::{Family, array_of, element_of, field_type_name, nullable};
use crate::Result;
use crate::error::{error, fail};

/// Why a value is converted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// The value goes into a column, or meets another type. An exact type must take it unchanged.
    Implicit,
    /// `CAST` asks for it, and may round.
    Explicit,
    /// `TRY_CAST` asks for it, and may round. A failure gives null.
    Try,
}

/// Whether some values of `from` convert.
pub(crate) fn converts(from: &Type, to: &Type, mode: Mode) -> bool {
    use Family::{Array, Binary, Bool, Int, Struct, Text, Unknown};
    match (from, to, Family::of(from), Family::of(to)) {
        (.., Unknown, _) => true,
        (Type::Struct(from), Type::Struct(to), Struct, Struct) => {
            from.len() == to.len()
                && to.iter().enumerate().all(|(index, member)| {
                    converts(from[source_of(from, to, index)].kind(), member.kind(), mode)
                })
        }
        (.., Array, Array) => element_of(from)
            .zip(element_of(to))
            .is_some_and(|(from, to)| converts(from.kind(), to.kind(), mode)),
        (.., from, to) if from == to || from.is_number() && to.is_number() => true,
        (.., from, to) if to.is_instant() && (from.is_instant() || from == Text) => true,
        (.., Text, Family::Interval) => true,
        _ if mode == Mode::Implicit => false,
        (.., Text, to) => !matches!(to, Array | Struct),
        (.., from, to) => {
            to == Text || matches!((from, to), (Bool, Int) | (Int, Bool) | (Text, Binary))
        }
    }
}

/// Which of a struct's members fills the one at `index`: by name if all names match, or else by place.
fn source_of(from: &[Field], to: &[Field], index: usize) -> usize {
    let find =
        |member: &Field| from.iter().position(|own| own.name().eq_ignore_ascii_case(member.name()));
    find(&to[index]).filter(|_| to.iter().all(|member| find(member).is_some())).unwrap_or(index)
}

/// `value`, which is of the type `from`, as the field `to` would hold it.
pub(crate) fn cast(value: &Value, from: &Type, to: &Field, mode: Mode) -> Result<Value> {
    if mode == Mode::Try {
        return Ok(cast(value, from, to, Mode::Explicit).unwrap_or(Value::Null));
    }
    let cannot = || error!("{} cannot be made a {}", shown(value, from), field_type_name(to));
    Ok(match (value, Family::of(to.kind())) {
        (Value::Null, _) => Value::Null,
        (Value::Text(_), Family::Text) | (Value::Binary(_), Family::Binary) => {
            limited(value.clone(), to)?
        }
        (Value::Binary(bytes), Family::Text) => {
            limited(str::from_utf8(bytes).map_err(|_| cannot())?.into(), to)?
        }
        (_, Family::Text) if mode == Mode::Explicit => {
            limited(value_to_text(from, value.clone()).into(), to)?
        }
        (Value::Text(text), Family::Binary) => limited(Value::Binary(text.as_bytes().into()), to)?,
        (Value::Text(text), Family::Timestamp) => parse_time_or_utc(text)?.into(),
        (Value::Text(text), Family::Interval) => {
            interval_value(Interval::parse(text)?.signed_ns()?)
        }
        (Value::Text(text), Family::Date) => match parse_date(text) {
            Err(_) if let Ok(time) = parse_time_or_utc(text) => {
                cast(&time.into(), &Type::Timestamp, to, mode)?
            }
            days => Value::Date(days?),
        },
        (Value::Text(text), Family::Bool) => match text.trim().to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "1" => true.into(),
            "false" | "f" | "no" | "0" => false.into(),
            _ => return Err(cannot()),
        },
        (Value::Text(text), Family::Float) => {
            let x: f64 = text.trim().parse().map_err(|_| cannot())?;
            if !x.is_finite() && text.contains(|c: char| c.is_ascii_digit()) {
                fail!("overflow: {text} is out of the range of {}", field_type_name(to));
            }
            number(&x.into(), from, to, mode)?
        }
        (Value::Text(text), Family::Int | Family::Decimal) => number(
            &text.trim().parse::<WideDecimal>().map_err(|_| cannot())?.into(),
            from,
            to,
            mode,
        )?,
        (Value::Int(_) | Value::Decimal(_) | Value::Float(_), family) if family.is_number() => {
            number(value, from, to, mode)?
        }
        (Value::Int(whole), Family::Bool) => (*whole != 0).into(),
        (Value::Bool(flag), Family::Int) => i32::from(*flag).into(),
        (Value::Bool(_), Family::Bool)
        | (Value::Date(_), Family::Date)
        | (Value::Timestamp(_), Family::Timestamp) => value.clone(),
        (Value::Date(days), Family::Timestamp) => {
            Timestamp::from_nanos(NANOS_PER_DAY.checked_mul((*days).into()).ok_or_else(cannot)?)
                .into()
        }
        (Value::Timestamp(time), Family::Date) => {
            if mode == Mode::Implicit && time.as_nanos() % NANOS_PER_DAY != 0 {
                fail!(
                    "{} would lose its time of day as a DATE; use CAST",
                    shown(value, &Type::Timestamp)
                );
            }
            Value::Date(time.as_nanos().div_euclid(NANOS_PER_DAY) as i32)
        }
        (Value::Array(values), Family::Array) => {
            let (from, to) = element_of(from).zip(element_of(to.kind())).ok_or_else(cannot)?;
            Value::Array(
                values
                    .iter()
                    .map(|value| cast(value, from.kind(), to, mode))
                    .collect::<Result<_>>()?,
            )
        }
        (Value::Struct(values), _) => match (from, to.kind()) {
            (Type::Struct(from), Type::Struct(to))
                if [from.len(), to.len()] == [values.len(); 2] =>
            {
                let member = |(index, member)| {
                    let source = source_of(from, to, index);
                    cast(&values[source], from[source].kind(), member, mode)
                };
                Value::Struct(to.iter().enumerate().map(member).collect::<Result<_>>()?)
            }
            _ => return Err(cannot()),
        },
        _ => return Err(cannot()),
    })
}

/// A value for a message.
pub(crate) fn shown(value: &Value, kind: &Type) -> String {
    match value {
        Value::Null => "NULL".into(),
        Value::Text(text) => format!("'{text}'"),
        _ => value_to_text(kind, value.clone()),
    }
}

fn limited(value: Value, to: &Field) -> Result<Value> {
    let Some(limit) = to.max_length() else { return Ok(value) };
    let length = match &value {
        Value::Text(text) => text.chars().count(),
        Value::Binary(bytes) => bytes.len(),
        _ => 0,
    };
    if length > limit as usize {
        fail!("a value of length {length} is too long for {}", field_type_name(to));
    }
    Ok(value)
}

fn number(value: &Value, from: &Type, to: &Field, mode: Mode) -> Result<Value> {
    let overflow = || error!("overflow: {value} is out of the range of {}", field_type_name(to));
    let scale = match *to.kind() {
        Type::Float(bytes) => {
            let wide = as_float(value);
            let x = if bytes == 4 { f64::from(wide as f32) } else { wide };
            return (x.is_finite() == wide.is_finite()).then_some(x.into()).ok_or_else(overflow);
        }
        Type::WideDecimal { scale, .. } => scale.into(),
        Type::Decimal | Type::Numeric => WideDecimal::MAX_SCALE,
        _ => 0,
    };
    // A float stands for the shortest decimal that reads back as it.
    let exact = match *value {
        Value::Float(x) if mode == Mode::Explicit && x.abs() < 1e-21 => {
            format!("{x:.38}").parse().ok()
        }
        Value::Float(x) if *from == Type::Float(4) => format!("{:e}", x as f32).parse().ok(),
        Value::Float(x) => format!("{x:e}").parse().ok(),
        _ => as_decimal(value),
    };
    let exact = exact.filter(|number| number.fits_38_digits()).ok_or_else(overflow)?;
    let rounded = round(exact, scale.into(), Rounding::HalfAwayFromZero)?;
    if mode == Mode::Implicit && rounded != exact {
        fail!("{value} would lose digits as a {}; use round or CAST", field_type_name(to));
    }
    let whole = |fits: &dyn Fn(i128) -> bool| {
        rounded.to_units(0).filter(|&whole| fits(whole)).map(Value::Int)
    };
    let fitted = match *to.kind() {
        Type::Int(bytes) => whole(&|n| matches!(n >> (8 * bytes - 1), 0 | -1)),
        Type::UInt(bytes) => whole(&|n| n >> (8 * bytes) == 0),
        Type::WideDecimal { precision, scale } => rounded
            .to_fixed(precision, scale)
            .and_then(|units| WideDecimal::new(units, scale.into()))
            .map(Value::Decimal),
        Type::Decimal => rounded.to_decimal().map(Value::from),
        _ => Some(rounded.into()),
    };
    fitted.ok_or_else(overflow)
}

/// A type that holds the values of both.
pub(crate) fn common(a: &Type, b: &Type) -> Option<Type> {
    let (low, high) = if Family::of(a) <= Family::of(b) { (a, b) } else { (b, a) };
    Some(match (Family::of(low), Family::of(high)) {
        _ if a == b => a.clone(),
        (Family::Unknown, _) | (Family::Date, Family::Timestamp) => high.clone(),
        (Family::Int, Family::Int) if [a, b].contains(&&Type::UInt(8)) => {
            Type::WideDecimal { precision: 20, scale: 0 }
        }
        (low, high) if low.is_number() && high.is_number() => Arithmetic::Add.result(a, b),
        (Family::Text, Family::Text) => Type::Text,
        (Family::Array, Family::Array) => {
            array_of(common(element_of(a)?.kind(), element_of(b)?.kind())?)
        }
        (Family::Interval, _) => return None,
        _ => match (a, b) {
            (Type::Struct(a), Type::Struct(b)) if a.len() == b.len() => {
                let member = |(a, b): (&Field, &Field)| {
                    Some(nullable(a.name(), common(a.kind(), b.kind())?))
                };
                Type::Struct(a.iter().zip(b).map(member).collect::<Option<_>>()?)
            }
            _ => return None,
        },
    })
}
