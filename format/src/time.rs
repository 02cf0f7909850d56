//! Times and dates as text.

use deltabus::{Error, Result, Timestamp};
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

const EPOCH: Date = Date::constant(1970, 1, 1);

/// RFC 3339 in UTC, always with nine decimals, so that times sort as text.
pub fn format_time(time: Timestamp) -> String {
    let time =
        jiff::Timestamp::from_nanosecond(time.as_nanos().into()).expect("64 bits are in range");
    format!("{time:.9}")
}

/// Reads RFC 3339, or `YYYY-MM-DD HH:MM:SS[.fff] Zone` with a zone such as `America/New_York`, `UTC`
/// or `-05:00`.
///
/// # Errors
/// If the text has another form, names an unknown zone, is a local time that a change of clocks skips or
/// repeats, or is not from 1678 to 2261.
pub fn parse_time(text: &str) -> Result<Timestamp> {
    let invalid = |cause: String| Error::Invalid(format!("{text:?} is not a time: {cause}"));
    let spelling = || invalid("write RFC 3339, or YYYY-MM-DD HH:MM:SS[.fff] Zone".into());
    let time = match (text.parse::<jiff::Timestamp>(), text.trim().rsplit_once(' ')) {
        (Ok(time), _) => time,
        (_, Some((local, zone))) if local.contains(':') => match format!("{local}{zone}").parse() {
            Ok(time) => time,
            Err(_) => {
                let local: DateTime = local.parse().map_err(|_| spelling())?;
                let zone =
                    TimeZone::get(zone).map_err(|_| invalid(format!("there is no zone {zone}")))?;
                let unclear =
                    |_| invalid("clocks change then; give an offset such as -05:00".into());
                zone.to_ambiguous_timestamp(local).unambiguous().map_err(unclear)?
            }
        },
        _ => return Err(spelling()),
    };
    let nanos = time
        .as_nanosecond()
        .try_into()
        .map_err(|_| invalid("it is not from 1678 to 2261".into()))?;
    Ok(Timestamp::from_nanos(nanos))
}

/// Reads what [`parse_time`] does, and also a time without a zone, as UTC, and a date, as its start in UTC.
///
/// # Errors
/// If the text has none of those forms, or is not exactly one instant from 1678 to 2261.
pub fn parse_time_or_utc(text: &str) -> Result<Timestamp> {
    let text = text.trim();
    // A local time parses with an offset or a zone in brackets too, and would ignore them.
    let is_bare = !text.contains(['[', '+']) && text.matches('-').count() == 2;
    match text.parse::<DateTime>() {
        Ok(local) if is_bare => parse_time(&format!("{local}Z")),
        _ => parse_time(text),
    }
}

/// `YYYY-MM-DD`, unless the days since 1970 lead past the year 9999.
pub(crate) fn format_date(days: i32) -> Option<String> {
    Some(EPOCH.checked_add(jiff::Span::new().try_days(days).ok()?).ok()?.to_string())
}

/// Reads `YYYY-MM-DD` as days since 1970.
///
/// # Errors
/// If the text is no such date.
pub fn parse_date(text: &str) -> Result<i32> {
    let date = Date::strptime("%Y-%m-%d", text.trim());
    let days = date.and_then(|date| date.since(EPOCH)).map(|span| span.get_days());
    days.map_err(|_| Error::Invalid(format!("{text:?} is not a date; write YYYY-MM-DD")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_instant_gives_the_same() {
        for text in [
            "2012-06-21T13:30:00.25Z",
            "2012-06-21T09:30:00.250-04:00",
            "2012-06-21 13:30:00.25 UTC",
            "2012-06-21 09:30:00.25 America/New_York",
            "2012-06-21 15:30:00.25 +02:00",
        ] {
            assert_eq!(format_time(parse_time(text).unwrap()), "2012-06-21T13:30:00.250000000Z");
        }
    }

    #[test]
    fn a_time_that_is_not_one_instant_is_refused() {
        for text in [
            "",
            "2012-06-21",
            "2012-06-21 09:30:00",
            "2012-06-21 09:30:00 Mars",
            "2020-11-01 01:30:00 America/New_York",
            "3000-01-01T00:00:00Z",
        ] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
