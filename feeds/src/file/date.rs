use std::fmt;
use std::str::FromStr;

use jiff::civil;

use crate::Error;

const ZONE: &str = "America/New_York";

/// The trading day of a file whose times count from midnight in New York.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date(civil::Date);

impl Date {
    fn new(year: &str, month: &str, day: &str) -> Option<Self> {
        let year = year.parse().ok().filter(|year| (1970..2200).contains(year))?;
        civil::Date::new(year, month.parse().ok()?, day.parse().ok()?).ok().map(Self)
    }

    /// The date in a file's name: `2012-06-21`, `20120621`, or Nasdaq's `06212012` and `S062112`.
    pub(super) fn in_name(name: &str) -> Option<Self> {
        let runs: Vec<_> = name.split(|c: char| !c.is_ascii_digit()).collect();
        let separated = runs.windows(3).find_map(|run| match run {
            [year, month, day] if [year, month, day].map(|part| part.len()) == [4, 2, 2] => {
                Self::new(year, month, day)
            }
            _ => None,
        });
        let joined = |run: &&str| match run.len() {
            // No month is 19 or more, so at most one of the two readings is a date.
            8 => Self::new(&run[..4], &run[4..6], &run[6..]).or(Self::new(
                &run[4..],
                &run[..2],
                &run[2..4],
            )),
            6 if name.starts_with(&format!("S{run}-v")) => {
                Self::new(&format!("20{}", &run[4..]), &run[..2], &run[2..4])
            }
            _ => None,
        };
        separated.or_else(|| runs.iter().find_map(joined))
    }

    /// The date in New York at this many seconds since 1970, if that is a later year.
    pub(crate) fn at(seconds: u64) -> Option<Self> {
        let time = jiff::Timestamp::from_second(seconds.try_into().ok()?).ok()?;
        let date = time.in_tz(ZONE).ok()?.date();
        (1971..2200).contains(&date.year()).then_some(Self(date))
    }

    /// The date in New York now.
    pub(crate) fn today() -> Self {
        Self(jiff::Timestamp::now().in_tz(ZONE).expect("the zone is built in").date())
    }

    /// What to add to a time of day on New York's clocks to get UTC nanoseconds. The offset is that
    /// of noon, because clocks change at 02:00 on a Sunday, before any trading.
    pub(crate) fn midnight_ns(self) -> i64 {
        let noon = self.0.at(12, 0, 0, 0).in_tz(ZONE).expect("the zone is built in");
        (noon.timestamp().as_second() - 12 * 3_600) * 1_000_000_000
    }
}

impl FromStr for Date {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.split('-').collect::<Vec<_>>()[..] {
            [year, month, day] => Self::new(year, month, day),
            _ => None,
        }
        .ok_or_else(|| {
            Error::Invalid(format!("{text:?} is not a date from 1970 to 2199; write YYYY-MM-DD"))
        })
    }
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vendors_file_names_give_their_date() {
        for (name, date) in [
            ("MSFT_2012-06-21_34200000_57600000_message_10.csv", Some("2012-06-21")),
            ("01302020.NASDAQ_ITCH50.gz", Some("2020-01-30")),
            ("ex20101224.TEST_ITCH_50", Some("2010-12-24")),
            ("S071321-v50.txt.gz", Some("2021-07-13")),
            ("X_34200000_message.csv", None),
        ] {
            assert_eq!(Date::in_name(name).map(|date| date.to_string()).as_deref(), date, "{name}");
        }
    }

    #[test]
    fn new_york_is_five_hours_behind_in_winter_and_four_in_summer() {
        let hours =
            |date: &str| date.parse::<Date>().unwrap().midnight_ns() / 3_600_000_000_000 % 24;
        assert_eq!(
            ["2020-03-06", "2020-03-08", "2020-10-30", "2020-11-02"].map(hours),
            [5, 4, 4, 5]
        );
    }
}
