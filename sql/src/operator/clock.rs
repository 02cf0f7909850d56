//! Event time, and how far it has got.

use deltabus::Value;
use serde::{Deserialize, Serialize};

use super::Turn;
use crate::Result;
use crate::value::time::event_time_ns;

/// Where a row's event time is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EventTime {
    Commit,
    Column(usize),
}

impl EventTime {
    pub(crate) fn column(self) -> Option<usize> {
        if let Self::Column(index) = self { Some(index) } else { None }
    }

    /// A row's event time, or `None` if its column is null.
    #[inline]
    pub(super) fn of(self, row: &[Value], turn: &Turn<'_>) -> Result<Option<i64>> {
        self.column().map_or(Ok(Some(turn.time_ns)), |index| event_time_ns(&row[index]))
    }
}

/// The progress of an operator's one or two inputs.
///
/// An input's *watermark* is the latest event time that it has had, less its allowed lateness. It moves
/// only between turns, so the rows of one block never make each other late. In a one-off query it never does.
// The order of the fields is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Clock {
    lateness_ns: [i64; 2],
    /// Whether both inputs go by commit time, so that either moves the other's watermark too.
    is_shared: bool,
    latest_ns: [Option<i64>; 2],
    watermarks_ns: [Option<i64>; 2],
    pub(super) late: u64,
}

impl Clock {
    pub(crate) fn new(lateness_ns: [i64; 2], times: [EventTime; 2]) -> Self {
        let is_shared = times == [EventTime::Commit; 2];
        Self { lateness_ns, is_shared, latest_ns: [None; 2], watermarks_ns: [None; 2], late: 0 }
    }

    #[inline]
    pub(super) fn see(&mut self, input: usize, time_ns: i64) {
        self.latest_ns[input] = self.latest_ns[input].max(Some(time_ns));
    }

    /// Gives the time of an event, unless it has none or is before the watermark. Then it is counted.
    #[inline]
    pub(super) fn admit(&mut self, input: usize, time_ns: Option<i64>) -> Option<i64> {
        let admitted = time_ns.filter(|_| time_ns >= self.watermarks_ns[input]);
        match admitted {
            Some(time_ns) => self.see(input, time_ns),
            None => self.late += 1,
        }
        admitted
    }

    pub(super) fn latest_of(&self, input: usize) -> Option<i64> {
        self.latest_ns[input]
    }

    /// The latest event time of either input.
    pub(super) fn latest_ns(&self) -> Option<i64> {
        self.latest_ns[0].max(self.latest_ns[1])
    }

    #[inline]
    pub(super) fn watermark_ns(&self, input: usize) -> Option<i64> {
        self.watermarks_ns[input]
    }

    pub(super) fn end_turn(&mut self, turn: &Turn<'_>) {
        if turn.is_continuous {
            let latest = if self.is_shared { [self.latest_ns(); 2] } else { self.latest_ns };
            self.watermarks_ns =
                [0, 1].map(|input| Some(latest[input]?.saturating_sub(self.lateness_ns[input])));
        }
    }
}
