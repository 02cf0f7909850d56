//! The options of a source that polls: which column, and when.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use deltabus_sql::Result;
use jiff::tz::TimeZone;

use crate::error::error;
use crate::options::Options;

const MAX_HISTORY: usize = 1_000;

pub(crate) struct Polling {
    pub(super) column: String,
    interval: Duration,
    pub(super) cron: Option<Cron>,
    /// How long a missing number holds up the rows after it.
    pub(super) gap_timeout: Option<Duration>,
    pub(super) history: usize,
    /// For how long a row is read again, with all that may have come before it since.
    pub(super) overlap: Duration,
    /// The pause between full reads, unless their cost is to decide it.
    pub(super) full_interval: Option<Duration>,
    /// Whether a full read deletes the rows that it does not find, if an option says.
    pub(super) deletes: Option<bool>,
}

impl Polling {
    pub(super) fn of(options: &mut Options) -> Result<Self> {
        let quartz = CronParser::builder()
            .seconds(Seconds::Required)
            .year(Year::Optional)
            .alternative_weekdays(true)
            .sloppy_ranges(true)
            .build();
        let cron = options.take("cron.expression").map(|text| {
            quartz
                .parse(&text)
                .map_err(|cause| error!("'cron.expression' is not one of Quartz: {cause}"))
        });
        let mut seconds = |key| {
            let seconds =
                options.parsed(key, "a number of seconds", |seconds| (0.0..=1e9).contains(seconds));
            seconds.map(|seconds| seconds.map(Duration::from_secs_f64))
        };
        let interval = seconds("polling.interval")?.unwrap_or(Duration::from_secs(1));
        let overlap = seconds("polling.overlap")?.unwrap_or(Duration::from_secs(5));
        let full_interval = seconds("polling.full.interval")?;
        let waits =
            options.parsed("wait.on.missed.record", "true or false", |_| true)?.unwrap_or(false);
        let timeout = options.parsed::<i32>(
            "missed.record.waiting.timeout",
            "a number of seconds, or -1",
            |&seconds| seconds >= -1,
        )?;
        Ok(Self {
            column: options
                .take("polling.column")
                .ok_or_else(|| error!("a polling source needs 'polling.column'"))?,
            interval,
            overlap,
            full_interval,
            deletes: options.parsed("polling.deletes", "true or false", |_| true)?,
            cron: cron.transpose()?,
            gap_timeout: waits.then(|| {
                timeout
                    .and_then(|seconds| seconds.try_into().ok())
                    .map_or(Duration::MAX, Duration::from_secs)
            }),
            history: options
                .parsed("polling.history.size", "a count up to 1000", |&count| {
                    count <= MAX_HISTORY
                })?
                .unwrap_or(10),
        })
    }

    /// How long it is until the next poll.
    pub(super) fn pause(&self) -> Result<Duration> {
        let Some(cron) = &self.cron else { return Ok(self.interval) };
        let now = jiff::Timestamp::now().to_zoned_datetime(TimeZone::UTC).datetime();
        let next = cron
            .find_next_occurrence(&now, false)
            .map_err(|cause| error!("'cron.expression' has no next time: {cause}"))?;
        Ok(next.duration_since(now).try_into().unwrap_or_default())
    }
}
