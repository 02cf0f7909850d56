//! Intervals, the calendar in UTC, and time zones.

use std::fmt;

use deltabus::{Timestamp, Value, WideDecimal};
use deltabus_format::parse_interval;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span};

use crate::Result;
use crate::error::{error, fail};

pub(crate) const NANOS_PER_DAY: i64 = 86_400_000_000_000;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// Each unit's name, its months and its nanoseconds, longest first.
const UNITS: [(&str, i64, i64); 11] = [
    ("year", 12, 0),
    ("quarter", 3, 0),
    ("month", 1, 0),
    ("week", 0, 7 * NANOS_PER_DAY),
    ("day", 0, NANOS_PER_DAY),
    ("hour", 0, 3_600_000_000_000),
    ("minute", 0, 60_000_000_000),
    ("second", 0, 1_000_000_000),
    ("millisecond", 0, 1_000_000),
    ("microsecond", 0, 1_000),
    ("nanosecond", 0, 1),
];

/// A length of time, of which months follow the calendar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Interval {
    months: i64,
    nanos: i64,
}

impl Interval {
    pub(crate) fn of_nanos(nanos: i64) -> Self {
        Self { months: 0, nanos }
    }

    fn unit(name: &str) -> Result<Self> {
        let lower = name.to_ascii_lowercase();
        let singular = match lower.as_str() {
            "h" => "hour",
            "min" | "mins" => "minute",
            "s" | "sec" | "secs" => "second",
            "ms" => "millisecond",
            "us" => "microsecond",
            "ns" => "nanosecond",
            other => other.strip_suffix('s').unwrap_or(other),
        };
        match UNITS.iter().find(|unit| unit.0 == singular) {
            Some(&(_, months, nanos)) => Ok(Self { months, nanos }),
            None => fail!("{name} is not a unit of time; use one from nanosecond to year"),
        }
    }

    /// Reads numbers with units, such as `1 hour 30 minutes`, which `02:30:00` or `500ms` may follow.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut words: Vec<_> = text.split_whitespace().collect();
        let invalid = || {
            error!(
                "\"{text:.80}\" is not an interval; write a number and a unit, such as 5 seconds"
            )
        };
        let nanos = match words.len() {
            0 => return Err(invalid()),
            count if count % 2 == 0 => 0,
            count => parse_interval(words.remove(count - 1)).map_err(|_| invalid())?,
        };
        words.chunks(2).try_fold(Self::of_nanos(nanos), |total, pair| {
            let count = pair[0].parse::<WideDecimal>().map_err(|_| invalid())?;
            let unit = Self::unit(pair[1])?;
            let add = |total: i64, unit: i64| {
                total.checked_add(count.checked_mul(unit.into())?.to_units(0)?.try_into().ok()?)
            };
            match add(total.months, unit.months).zip(add(total.nanos, unit.nanos)) {
                Some((months, nanos)) => Ok(Self { months, nanos }),
                None => fail!("the interval {text} is too long, or splits a month or a nanosecond"),
            }
        })
    }

    pub(crate) fn negated(self) -> Self {
        Self { months: self.months.saturating_neg(), nanos: self.nanos.saturating_neg() }
    }

    pub(crate) fn is_whole_days(self) -> bool {
        self.nanos % NANOS_PER_DAY == 0
    }

    /// The interval's length. It fails if that is negative, or varies as a month's does.
    pub(crate) fn length_ns(self) -> Result<i64> {
        if self.months != 0 || self.nanos < 0 {
            fail!("{self} is negative or of varying length; use weeks or a shorter unit");
        }
        Ok(self.nanos)
    }

    /// The interval's nanoseconds. It fails if it has months, whose length varies.
    pub(crate) fn signed_ns(self) -> Result<i64> {
        if self.months != 0 {
            fail!(
                "months and years vary in length, and can only be added to a time or taken from one; use weeks or a shorter unit"
            );
        }
        Ok(self.nanos)
    }

    /// How many of a unit an interval has beyond whole larger ones. Parts of a second count within the minute.
    pub(crate) fn part_of(unit: &str, nanos: i64) -> Result<i64> {
        const HOUR: i64 = NANOS_PER_DAY / 24;
        const MINUTE: i64 = HOUR / 60;
        Ok(match Self::unit(unit)?.nanos {
            NANOS_PER_DAY => nanos / NANOS_PER_DAY,
            HOUR => nanos % NANOS_PER_DAY / HOUR,
            MINUTE => nanos % HOUR / MINUTE,
            length @ 1..MINUTE => nanos % MINUTE / length,
            _ => fail!("an INTERVAL has no {unit}; its longest part is the day"),
        })
    }

    /// The date or the timestamp that is this much after `value`.
    pub(crate) fn after(self, value: &Value) -> Result<Value> {
        let Some(start) = civil(value) else { return Ok(Value::Null) };
        let months = Span::new().try_months(self.months).ok();
        let end = months.and_then(|months| {
            start.checked_add(months).ok()?.checked_add(SignedDuration::from_nanos(self.nanos)).ok()
        });
        let as_date = matches!(value, Value::Date(_)) && self.is_whole_days();
        end.and_then(|end| instant(end, as_date))
            .ok_or_else(|| error!("overflow in {start} + {self}"))
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let divides = |unit: &&(&str, i64, i64)| unit.2 > 0 && self.nanos % unit.2 == 0;
        let (name, _, nanos) = UNITS.iter().find(divides).expect("a nanosecond divides any");
        match (self.months, self.nanos / nanos) {
            (0, 0) => write!(f, "0 seconds"),
            (0, count) => write!(f, "{count} {name}{}", if count == 1 { "" } else { "s" }),
            (months, 0) => write!(f, "{months} months"),
            (months, count) => write!(f, "{months} months {count} {name}s"),
        }
    }
}

fn civil(value: &Value) -> Option<DateTime> {
    let since = match *value {
        Value::Timestamp(time) => SignedDuration::from_nanos(time.as_nanos()),
        Value::Date(days) => SignedDuration::from_hours(24 * i64::from(days)),
        _ => return None,
    };
    Some(EPOCH.saturating_add(since))
}

fn instant(time: DateTime, as_date: bool) -> Option<Value> {
    let nanos = time.duration_since(EPOCH).as_nanos();
    Some(match as_date {
        true => Value::Date(nanos.div_euclid(NANOS_PER_DAY.into()) as i32),
        false => Timestamp::from_nanos(nanos.try_into().ok()?).into(),
    })
}

/// One part of a date or a timestamp.
pub(crate) fn extract(part: &str, value: &Value) -> Result<Value> {
    let Some(time) = civil(value) else { return Ok(Value::Null) };
    let number: i64 = match part.to_ascii_lowercase().as_str() {
        "year" => time.year().into(),
        "quarter" => (i64::from(time.month()) + 2) / 3,
        "month" => time.month().into(),
        "week" => time.iso_week_date().week().into(),
        "day" => time.day().into(),
        "dow" => time.weekday().to_sunday_zero_offset().into(),
        "doy" => time.day_of_year().into(),
        "hour" => time.hour().into(),
        "minute" => time.minute().into(),
        "second" => time.second().into(),
        "epoch" => time.duration_since(EPOCH).as_nanos().div_euclid(1_000_000_000) as i64,
        _ => return Err(crate::Error::unsupported(format!("extracting {part}"))),
    };
    Ok(number.into())
}

/// The start of the `unit` that a date or a timestamp lies in. Weeks start on Monday.
pub(crate) fn truncate(unit: &str, value: &Value) -> Result<Value> {
    let (Interval { months, nanos }, Some(time)) = (Interval::unit(unit)?, civil(value)) else {
        return Ok(Value::Null);
    };
    let start = if months > 0 {
        let month = (time.month() - 1) / months as i8 * months as i8 + 1;
        DateTime::new(time.year(), month, 1, 0, 0, 0, 0).ok()
    } else {
        let monday = DateTime::constant(1970, 1, 5, 0, 0, 0, 0);
        let excess = time.duration_since(monday).as_nanos().rem_euclid(nanos.into());
        time.checked_sub(SignedDuration::from_nanos(excess as i64)).ok()
    };
    start
        .and_then(|start| instant(start, matches!(value, Value::Date(_))))
        .ok_or_else(|| error!("overflow in truncating {time}"))
}

/// A zone of the IANA's list. An offset is refused, since dialects of SQL disagree on its sign.
pub(crate) fn zone_named(name: &str) -> Result<TimeZone> {
    let known = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
    known.ok_or_else(|| error!("there is no zone {name}; write a name such as America/New_York"))
}

/// What the clocks of a zone show at an instant.
pub(crate) fn to_zone(value: &Value, zone: &str) -> Result<Value> {
    let (zone, Some(time)) = (zone_named(zone)?, civil(value)) else { return Ok(Value::Null) };
    let local = TimeZone::UTC.to_timestamp(time).ok().map(|time| zone.to_datetime(time));
    local.and_then(|local| instant(local, false)).ok_or_else(|| zone_overflow(time))
}

/// When the clocks of a zone show a time. Where they skip or repeat it, that is the later choice.
pub(crate) fn from_zone(value: &Value, zone: &str) -> Result<Value> {
    let (zone, Some(local)) = (zone_named(zone)?, civil(value)) else { return Ok(Value::Null) };
    let time = zone.to_ambiguous_timestamp(local).later().ok();
    time.and_then(|time| instant(TimeZone::UTC.to_datetime(time), false))
        .ok_or_else(|| zone_overflow(local))
}

fn zone_overflow(time: DateTime) -> crate::Error {
    error!("overflow in {time} AT TIME ZONE")
}

/// The nanoseconds of an event time: a timestamp, or an integer of milliseconds since 1970.
#[inline]
pub(crate) fn event_time_ns(value: &Value) -> Result<Option<i64>> {
    match *value {
        Value::Timestamp(time) => Ok(Some(time.as_nanos())),
        Value::Int(millis) => match i64::try_from(millis * 1_000_000) {
            Ok(nanos) => Ok(Some(nanos)),
            Err(_) => fail!("overflow: the event time {millis} is not in milliseconds since 1970"),
        },
        _ => Ok(None),
    }
}
