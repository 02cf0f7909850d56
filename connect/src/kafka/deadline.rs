//! How long to wait for the brokers. librdkafka would try for ever, and its calls cannot be interrupted,
//! so they are made in short slices.

use std::fmt::Display;
use std::time::{Duration, Instant};

use deltabus::Stop;
use deltabus_sql::{Error, Result};

use super::events::ClientEvents;
use crate::error::transient;

const USUAL: Duration = Duration::from_secs(30);
/// How long a wait goes on when the task is to stop, so that one which is going well can end well.
pub(super) const GRACE: Duration = Duration::from_millis(500);
const SHORTEST_SLICE: Duration = Duration::from_millis(250);
const LONGEST_SLICE: Duration = Duration::from_secs(1);
/// One means little: a name's first address may be dead, or an idle connection closed.
const OUTAGES: u64 = 3;

/// What cuts work short when its task is to stop. Nobody is shown it.
pub(super) fn stopped() -> Error {
    transient!("it was stopped")
}

/// Decides when one wait for the brokers is to be given up.
pub(super) struct Deadline<'a> {
    events: &'a ClientEvents,
    stop: &'a Stop,
    started: Instant,
    limit: Duration,
    /// The counts of outages and refusals when the wait began.
    outages: u64,
    refusals: u64,
}

impl<'a> Deadline<'a> {
    pub(super) fn new(events: &'a ClientEvents, stop: &'a Stop) -> Self {
        let observed = events.observed();
        let outages = observed.outages;
        let refusals = observed.refusals;
        Self { events, stop, started: Instant::now(), limit: USUAL, outages, refusals }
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
        let observed = self.events.observed();
        let waited = self.started.elapsed();
        let reason = || observed.reason.as_deref().unwrap_or("it gave no reason");
        if self.stop.is_requested() && waited >= GRACE {
            Err(stopped())
        } else if observed.refusals > self.refusals {
            Err(self.events.transient(format!("cannot get in: {}", reason())))
        } else if observed.outages >= self.outages + OUTAGES {
            Err(self.events.transient(format!("no broker can be reached: {}", reason())))
        } else if waited >= self.limit {
            Err(self
                .events
                .transient(format!("gave up after {} s on {what}", self.limit.as_secs())))
        } else {
            Ok(())
        }
    }
}
