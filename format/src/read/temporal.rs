//! Dates and times: as text, or as counts since 1970.

use deltabus::Timestamp;
use jiff::civil::{Date, DateTime};

use super::reading::{DAY_NANOS, Dialect, Reading, TimeUnit};
use super::token::{Result, Token};
use crate::time::{format_date, parse_time_or_utc};

/// The days from 1970 to the years 1 and 10000.
const CALENDAR_DAYS: std::ops::Range<i128> = -719_162..2_932_897;
/// Every timestamp is this near to 1970 if it is counted in a unit a thousand times too small.
const NEAR_DAYS: i128 = 107;

impl TimeUnit {
    /// The only unit in which the count is a date of the calendar that is not next to 1970.
    fn guess(count: i128) -> Option<Self> {
        let mut units = [Self::MILLI, Self::MICRO, Self::NANO].into_iter().filter(|unit| {
            let days = count.saturating_mul(unit.nanos).div_euclid(DAY_NANOS);
            CALENDAR_DAYS.contains(&days) && days.abs() >= NEAR_DAYS
        });
        units.next().filter(|_| units.next().is_none()).or((count == 0).then_some(Self::NANO))
    }
}

impl Reading<'_> {
    fn unit_in_schema(self) -> Option<TimeUnit> {
        match self.meaning()? {
            "Date" => Some(TimeUnit::DAY),
            "Timestamp" => Some(TimeUnit::MILLI),
            "MicroTimestamp" => Some(TimeUnit::MICRO),
            "NanoTimestamp" => Some(TimeUnit::NANO),
            _ => None,
        }
    }

    /// Nanoseconds since 1970.
    fn nanos(self, count: &str) -> Result<Option<i128>> {
        let Ok(count) = count.parse::<deltabus::WideDecimal>() else { return Ok(None) };
        let name = self.name;
        let whole = count.to_units(0);
        let unit = self
            .unit_in_schema()
            .or_else(|| self.spelling.time_units.get(&name.to_lowercase()).copied())
            .or(self.spelling.time_unit)
            .or_else(|| TimeUnit::guess(whole?))
            .ok_or_else(|| {
                format!(
                    "the unit of {count} is not clear; set 'timestamp.unit' or 'timestamp.unit.{name}'"
                )
            })?;
        let factor = deltabus::WideDecimal::new(unit.nanos, 0);
        Ok(factor.and_then(|factor| count.checked_mul(factor)?.to_units(0)))
    }

    pub(super) fn timestamp(self, token: &Token<'_>) -> Result<Option<Timestamp>> {
        match token {
            Token::Number(count) => {
                let fit = |nanos: i128| {
                    let late = |_| format!("{count} is not a time from 1678 to 2261");
                    nanos.try_into().map(Timestamp::from_nanos).map_err(late)
                };
                self.nanos(count)?.map(fit).transpose()
            }
            Token::Text(text) => {
                parse_time_or_utc(text).map(Some).map_err(|cause| cause.to_string())
            }
            _ => Ok(None),
        }
    }

    /// Oracle's dates are timestamps. One with a time of day does not fit.
    pub(super) fn date(self, token: &Token<'_>) -> Result<Option<i32>> {
        let days = match (token, token.whole()) {
            (Token::Text(text), _) => {
                let text = text.trim().trim_end_matches('Z');
                let date = match text.split_once(['T', ' ']) {
                    Some((date, time)) if time.chars().all(|c| "0:.".contains(c)) => date,
                    _ => text,
                };
                return days_of(date).map(Some);
            }
            (_, Some(days)) if self.dialect == Dialect::Own => Some(days),
            (_, Some(days)) if CALENDAR_DAYS.contains(&days) && self.meaning().is_none() => {
                Some(days)
            }
            (_, Some(count)) => {
                let unit = self.unit_in_schema().unwrap_or(TimeUnit::MILLI);
                let nanos = count.checked_mul(unit.nanos).filter(|nanos| nanos % DAY_NANOS == 0);
                nanos.map(|nanos| nanos / DAY_NANOS).filter(|days| CALENDAR_DAYS.contains(days))
            }
            _ => None,
        };
        Ok(days.and_then(|days| days.try_into().ok()))
    }

    /// A count as text, if the schema says that it is a date, a time of day or both.
    pub(super) fn time_as_text(self, token: &Token<'_>) -> Option<String> {
        let unit = match self.meaning()? {
            "Time" => TimeUnit::MILLI,
            "MicroTime" => TimeUnit::MICRO,
            "NanoTime" => TimeUnit::NANO,
            "Date" => return format_date(token.whole()?.try_into().ok()?),
            _ => {
                let nanos = token.whole()?.checked_mul(self.unit_in_schema()?.nanos)?;
                return Some(format!("{:.9}Z", any_time(nanos)?));
            }
        };
        let nanos = token.whole()?.checked_mul(unit.nanos)?.try_into().ok()?;
        let time = jiff::civil::Time::MIN.checked_add(jiff::SignedDuration::from_nanos(nanos));
        Some(time.ok()?.to_string())
    }
}

/// Databases mark "never" with the last day of 9999, which only text can hold.
fn any_time(nanos: i128) -> Option<DateTime> {
    let seconds = nanos.div_euclid(1_000_000_000);
    let rest = nanos.rem_euclid(1_000_000_000);
    let since = jiff::SignedDuration::new(seconds.try_into().ok()?, rest as i32);
    DateTime::constant(1970, 1, 1, 0, 0, 0, 0).checked_add(since).ok()
}

/// Only ISO 8601's form, in which a year has four digits, or six and a sign.
fn days_of(text: &str) -> Result<i32> {
    let date = text.parse::<Date>().ok().filter(|date| date.to_string() == text);
    let since = date.and_then(|date| date.since(Date::constant(1970, 1, 1)).ok());
    since
        .map(|span| span.get_days())
        .ok_or_else(|| format!("{text:?} is not a date; write YYYY-MM-DD"))
}
