//! Lengths of time. A row holds one as a struct whose only member, `interval_nanos`, is an `i64`.

use deltabus::{Error, Field, Result, Type, Value};
use jiff::SignedDuration;

const MEMBER: &str = "interval_nanos";
const NANOS_PER_SECOND: u64 = 1_000_000_000;
const NANOS_PER_DAY: i64 = 86_400 * NANOS_PER_SECOND as i64;

/// The type that SQL calls `INTERVAL`.
pub fn interval_type() -> Type {
    Type::Struct(vec![Field::new(MEMBER, Type::Int(8))])
}

/// Whether `kind` is the [type of an interval](interval_type).
pub fn is_interval(kind: &Type) -> bool {
    matches!(kind, Type::Struct(members)
        if matches!(&members[..], [only]
            if only.name() == MEMBER && *only.kind() == Type::Int(8) && !only.is_nullable()))
}

/// An interval of this many nanoseconds, as a row holds it.
pub fn interval_value(nanos: i64) -> Value {
    Value::Struct(vec![nanos.into()])
}

/// The nanoseconds of a value whose type is that of an interval, unless it is null.
pub fn interval_nanos(value: &Value) -> Option<i64> {
    match value {
        Value::Struct(members) if let [Value::Int(nanos)] = members[..] => nanos.try_into().ok(),
        _ => None,
    }
}

/// Days and a time on the clock, each with the sign, and either left out if it is zero: `2 days 00:00:01.5`.
pub(crate) fn format_interval(nanos: i64) -> String {
    let days = nanos / NANOS_PER_DAY;
    let rest = (nanos % NANOS_PER_DAY).unsigned_abs();
    let seconds = rest / NANOS_PER_SECOND;
    let fraction = format!(".{:09}", rest % NANOS_PER_SECOND);
    let clock = format!(
        "{}{:02}:{:02}:{:02}{}",
        if nanos < 0 { "-" } else { "" },
        seconds / 3_600,
        seconds / 60 % 60,
        seconds % 60,
        fraction.trim_end_matches('0').trim_end_matches('.')
    );
    let unit = if days.abs() == 1 { "day" } else { "days" };
    match (days, rest) {
        (0, _) => clock,
        (_, 0) => format!("{days} {unit}"),
        _ => format!("{days} {unit} {clock}"),
    }
}

/// Reads an interval as it is printed, or as `500ms` or `PT1.5S`, and gives its nanoseconds.
///
/// # Errors
/// If the text has another form, or is longer than 292 years.
pub fn parse_interval(text: &str) -> Result<i64> {
    let clock = |word: &str| i64::try_from(word.parse::<SignedDuration>().ok()?.as_nanos()).ok();
    let days = |count: &str| count.parse::<i64>().ok()?.checked_mul(NANOS_PER_DAY);
    let nanos = match text.split_whitespace().collect::<Vec<_>>()[..] {
        [time] => clock(time),
        [count, "day" | "days"] => days(count),
        [count, "day" | "days", time] => {
            days(count).zip(clock(time)).and_then(|(days, time)| days.checked_add(time))
        }
        _ => None,
    };
    nanos.ok_or_else(|| {
        Error::Invalid(format!("{text:?} is not an interval; write one as 2 days 00:00:01.5"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_printed_interval_reads_back() {
        for nanos in [0, 1, -1, 10_000_000_000, NANOS_PER_DAY, -NANOS_PER_DAY, i64::MIN, i64::MAX] {
            assert_eq!(parse_interval(&format_interval(nanos)).unwrap(), nanos);
        }
    }
}
