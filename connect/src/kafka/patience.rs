//! How long to wait for the brokers. librdkafka would try for ever, and its calls cannot be interrupted,
//! so they are made in short slices.

use std::fmt::Display;
use std::time::{Duration, Instant};

use deltabus_sql::{Error, Result, Stop};

use super::news::News;

const USUAL: Duration = Duration::from_secs(30);
/// How long a wait goes on when the task is to stop, so that one which is going well can end well.
pub(super) const GRACE: Duration = Duration::from_millis(500);
const SHORTEST_SLICE: Duration = Duration::from_millis(250);
const LONGEST_SLICE: Duration = Duration::from_secs(1);
/// One means little: a name's first address may be dead, or an idle connection closed.
const OUTAGES: u64 = 3;

/// What cuts work short when its task is to stop. Nobody is shown it.
pub(super) fn stopped() -> Error {
    Error::transient("it was stopped")
}

/// One wait.
pub(super) struct Patience<'a> {
    news: &'a News,
    stop: &'a Stop,
    started: Instant,
    limit: Duration,
    /// The counts in the news when it began.
    outages: u64,
    refusals: u64,
}

impl<'a> Patience<'a> {
    pub(super) fn new(news: &'a News, stop: &'a Stop) -> Self {
        let heard = news.heard();
        let (outages, refusals) = (heard.outages, heard.refusals);
        Self { news, stop, started: Instant::now(), limit: USUAL, outages, refusals }
    }

    /// For a wait that librdkafka ends in time.
    pub(super) fn endless(self) -> Self {
        Self { limit: Duration::MAX, ..self }
    }

    /// How long the next call may block.
    pub(super) fn slice(&self) -> Duration {
        self.started.elapsed().clamp(SHORTEST_SLICE, LONGEST_SLICE)
    }

    /// Fails if it is time to give up on `what`. The client must have been polled.
    pub(super) fn check(&self, what: impl Display) -> Result<()> {
        let (heard, waited) = (self.news.heard(), self.started.elapsed());
        let reason = || heard.reason.as_deref().unwrap_or("it gave no reason");
        if self.stop.is_asked() && waited >= GRACE {
            Err(stopped())
        } else if heard.refusals > self.refusals {
            Err(self.news.trouble(format!("cannot get in: {}", reason())))
        } else if heard.outages >= self.outages + OUTAGES {
            Err(self.news.trouble(format!("no broker can be reached: {}", reason())))
        } else if waited >= self.limit {
            Err(self.news.trouble(format!("gave up after {} s on {what}", self.limit.as_secs())))
        } else {
            Ok(())
        }
    }
}
