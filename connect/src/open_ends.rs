//! Times that stand for "always" and "never", which lie outside the bus's years 1678 to 2261.
//!
//! The infinities are the two ends of the bus's range. The customary first and last days are packed in next
//! to them, a nanosecond for each microsecond, so that they stay distinct and in order. The true times of
//! those few minutes are refused, as any other that is out of range is.

use deltabus::Timestamp;
use deltabus_format::parse_time_or_utc;

/// In order. Each end has the days that a time zone can move its customary one to.
const FIRST_DAYS: [&str; 3] = ["0001-12-31 BC", "0001-01-01", "1000-01-01"];
const LAST_DAYS: [&str; 3] = ["9999-12-30", "9999-12-31", "10000-01-01"];
const DAY_MICROS: i64 = 86_400_000_000;
/// The true times that the bus can hold, in nanoseconds.
const TRUE: std::ops::Range<i64> = i64::MIN + 1 + FIRST_DAYS.len() as i64 * DAY_MICROS
    ..i64::MAX - LAST_DAYS.len() as i64 * DAY_MICROS;

/// Parses a time in UTC as the databases spell it, unless the bus cannot hold it.
pub(crate) fn parse_time(text: &str) -> Option<Timestamp> {
    match text {
        "infinity" => Some(Timestamp::from_nanos(i64::MAX)),
        "-infinity" => Some(Timestamp::from_nanos(i64::MIN)),
        _ => match parse_time_or_utc(text) {
            Ok(time) => TRUE.contains(&time.as_nanos()).then_some(time),
            Err(_) => packed(text).map(Timestamp::from_nanos),
        },
    }
}

fn packed(text: &str) -> Option<i64> {
    let (text, era) = text.strip_suffix(" BC").map_or((text, ""), |text| (text, " BC"));
    let (day, time) = text.split_once(' ')?;
    let day = format!("{day}{era}");
    let start = |days: &[&str], first: i64| {
        Some(first + days.iter().position(|other| *other == day)? as i64 * DAY_MICROS)
    };
    let start = start(&FIRST_DAYS, i64::MIN + 1).or(start(&LAST_DAYS, TRUE.end))?;
    let micros = parse_time_or_utc(&format!("1970-01-01 {time}")).ok()?.as_nanos() / 1_000;
    (0..DAY_MICROS).contains(&micros).then(|| start + micros)
}
