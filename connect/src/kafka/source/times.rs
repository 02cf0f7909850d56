//! The times that databases use for "always" and "never", as they come in JSON. They get the values that
//! change capture gives them.

use deltabus::{Field, Timestamp, Type, Value};
use deltabus_format::{Reading, Spelling};
use serde_json::value::RawValue;

use crate::open_ends::parse_time;

/// What versions of Debezium count for PostgreSQL's infinities, in any unit.
const INFINITIES: [(&str, &str); 4] = [
    ("9223372036854775807", "infinity"),
    ("9223372036825200000", "infinity"),
    ("-9223372036854775808", "-infinity"),
    ("-9223372036832400000", "-infinity"),
];
const UNITS: [(&str, i128); 4] = [
    ("seconds", 1_000_000_000),
    ("milliseconds", 1_000_000),
    ("microseconds", 1_000),
    ("nanoseconds", 1),
];
/// How often a count of nanoseconds has overflowed 64 bits on the last day of 9999, and on the first of the year 1.
const OVERFLOWS: [i128; 2] = [14, -3];

fn of_nanos(nanos: i128) -> Option<Timestamp> {
    let since = jiff::SignedDuration::from_micros(nanos.div_euclid(1_000).try_into().ok()?);
    let time = jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0).checked_add(since).ok()?;
    of_text(&time.to_string())
}

fn of_text(text: &str) -> Option<Timestamp> {
    parse_time(&text.trim_start_matches('+').trim_end_matches('Z').replace('T', " "))
}

/// What a count of Debezium's stands for, if that is not the time that it seems to be.
pub(super) fn disguised(raw: &RawValue) -> Option<Timestamp> {
    if let Some((_, name)) = INFINITIES.iter().find(|(count, _)| *count == raw.get()) {
        return parse_time(name);
    }
    // SQL Server counts in steps of 100 ns, which a count that has overflowed is out of step with.
    let count = i128::from(raw.get().parse::<i64>().ok().filter(|count| *count < 0)?);
    OVERFLOWS
        .iter()
        .map(|times| count + (times << 64))
        .filter(|nanos| nanos % 100 == 0)
        .find_map(of_nanos)
}

/// Reads the member `name` if it is such a time. `reading` is that member's.
pub(super) fn open_ended(
    name: &str,
    raw: &RawValue,
    reading: Reading<'_>,
    spelling: &Spelling,
) -> Option<Timestamp> {
    let Value::Text(text) = reading.value(&Field::new("", Type::Text), raw).ok()? else {
        return None;
    };
    let Ok(count) = text.parse::<i128>() else { return of_text(&text) };
    let unit = spelling.time_units.get(&name.to_lowercase()).copied().or(spelling.time_unit)?;
    let (_, nanos) = UNITS.iter().find(|(word, _)| word.parse() == Ok(unit))?;
    of_nanos(count.checked_mul(*nanos)?)
}
