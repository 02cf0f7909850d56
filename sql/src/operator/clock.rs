//! Event time, how far it has got, and how long an operator waits for it.

use deltabus::Value;
use serde::{Deserialize, Serialize};

use super::Turn;
use crate::Result;
use crate::value::time::{NANOS_PER_DAY, event_time_ns};

/// The furthest that one event moves a watermark past the latest time before it, unless the next bears it out.
const LONGEST_STEP_NS: i64 = 60_000_000_000;
/// An event that is this far ahead of its block's commit time moves no watermark.
const FAR_FUTURE_NS: i64 = NANOS_PER_DAY;
/// A silent input is given up for the sake of memory alone only once this many rows are kept for it.
pub(super) const MOST_KEPT_FOR_SILENCE: usize = 4_096;

/// Where a row's event time is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EventTime {
    /// It is the time of the turn.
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
    /// In a plan of the first edition there is none: every time is believed, and no wait ends.
    pace: Option<Pace>,
    lateness_ns: [i64; 2],
    /// Whether both inputs go by commit time, so that either moves the other's watermark too.
    is_shared: bool,
    latest_ns: [Option<i64>; 2],
    watermarks_ns: [Option<i64>; 2],
    pub(super) late: u64,
}

/// What bounds a watermark's steps, and ends the wait for a silent input.
// The order of the fields is a stored format.
#[derive(Debug, Serialize, Deserialize)]
struct Pace {
    /// How far past an event's time the operator looks.
    reach_ns: i64,
    inputs: [InputPace; 2],
}

// The order of the fields is a stored format.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct InputPace {
    is_by_commit: bool,
    /// For how long it may be silent before nothing waits for it.
    idle_ns: i64,
    /// The latest event time that is no lone jump.
    trusted_ns: Option<i64>,
    /// The last event's time, if that was such a jump.
    doubted_ns: Option<i64>,
    /// The commit time of its last row, or else of the other input's first.
    heard_ns: Option<i64>,
    /// The output stands as if no more rows of this time or before will come.
    answered_ns: Option<i64>,
}

impl InputPace {
    #[inline]
    fn see(&mut self, time_ns: i64, now_ns: i64) {
        // A stream that has paused may go on from the present.
        let pause_ns = self.heard_ns.map_or(0, |heard| now_ns.saturating_sub(heard).max(0));
        let is_near = |from_ns: i64, pause_ns: i64| {
            time_ns <= from_ns.saturating_add(LONGEST_STEP_NS).saturating_add(pause_ns)
        };
        let doubted_ns = self.doubted_ns.take();
        if self.is_by_commit || self.trusted_ns.is_none_or(|trusted| is_near(trusted, pause_ns)) {
            self.trusted_ns = self.trusted_ns.max(Some(time_ns));
        } else if let Some(doubted_ns) = doubted_ns {
            // Two events in a row have got at least to the earlier of their times.
            self.trusted_ns = Some(doubted_ns.min(time_ns));
            self.doubted_ns = Some(time_ns).filter(|_| time_ns > doubted_ns);
        } else {
            self.doubted_ns = Some(time_ns);
        }
    }

    /// The time of the last event, if that was a lone jump which may be true: it is not ahead of its commit time.
    fn plausible_jump_ns(&self) -> Option<i64> {
        let latest_ns = self.heard_ns?.saturating_add(LONGEST_STEP_NS);
        self.doubted_ns.filter(|&doubted_ns| doubted_ns <= latest_ns)
    }
}

impl Clock {
    /// Without `idle_ns`, it is a clock of the first edition.
    pub(crate) fn new(
        lateness_ns: [i64; 2],
        by_commit: [bool; 2],
        idle_ns: Option<[i64; 2]>,
        reach_ns: i64,
    ) -> Self {
        let inputs = |idle_ns: [i64; 2]| {
            [0, 1].map(|at| InputPace {
                is_by_commit: by_commit[at],
                idle_ns: idle_ns[at],
                ..Default::default()
            })
        };
        Self {
            pace: idle_ns.map(|idle_ns| Pace { reach_ns, inputs: inputs(idle_ns) }),
            lateness_ns,
            is_shared: by_commit == [true; 2],
            latest_ns: [None; 2],
            watermarks_ns: [None; 2],
            late: 0,
        }
    }

    /// Whether its operator waits for watermarks.
    pub(super) fn is_paced(&self) -> bool {
        self.pace.is_some()
    }

    #[inline]
    pub(super) fn see(&mut self, input: usize, time_ns: i64, turn: &Turn<'_>) {
        if let Some(Pace { inputs, .. }) = &mut self.pace {
            if time_ns > turn.time_ns.saturating_add(FAR_FUTURE_NS) {
                return;
            }
            inputs[input].see(time_ns, turn.time_ns);
            inputs[input].heard_ns = Some(turn.time_ns);
            inputs[1 - input].heard_ns.get_or_insert(turn.time_ns);
        }
        self.expect(input, Some(time_ns));
    }

    /// Takes note of an event that an earlier operator still holds.
    #[inline]
    pub(super) fn expect(&mut self, input: usize, time_ns: Option<i64>) {
        self.latest_ns[input] = self.latest_ns[input].max(time_ns);
    }

    /// Gives the time of an event, unless it has none or is before the watermark. Then it is counted.
    #[inline]
    pub(super) fn admit(
        &mut self,
        input: usize,
        time: Option<i64>,
        turn: &Turn<'_>,
    ) -> Option<i64> {
        let admitted = time.filter(|_| time >= self.watermarks_ns[input]);
        match admitted {
            Some(time_ns) => self.see(input, time_ns, turn),
            None => self.late += 1,
        }
        admitted
    }

    /// Takes note that the output no longer allows for rows of `input` up to this time. An answer for a lone jump
    /// counts only as far as the other events have got, or it would make every later row late.
    pub(super) fn answer(&mut self, input: usize, until_ns: i64) {
        if let Some(Pace { reach_ns, .. }) = &self.pace
            && let Some(believed_ns) = self.believed_ns(0).max(self.believed_ns(1))
        {
            self.answer_outright(input, until_ns.min(believed_ns.saturating_add(*reach_ns)));
        }
    }

    pub(super) fn answer_outright(&mut self, input: usize, until_ns: i64) {
        if let Some(Pace { inputs, .. }) = &mut self.pace {
            inputs[input].answered_ns = inputs[input].answered_ns.max(Some(until_ns));
        }
    }

    /// Whether a row of this time comes after the answers that it belongs in.
    #[inline]
    pub(super) fn has_answered(&self, input: usize, time_ns: i64) -> bool {
        self.pace.as_ref().is_some_and(|pace| Some(time_ns) <= pace.inputs[input].answered_ns)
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

    #[inline]
    pub(super) fn end_turn(&mut self, turn: &Turn<'_>) {
        if !turn.is_continuous {
            return;
        }
        let believed = match &self.pace {
            Some(pace) => pace.inputs.map(|input| input.trusted_ns),
            None => self.latest_ns,
        };
        let either = believed[0].max(believed[1]);
        for (input, own) in believed.into_iter().enumerate() {
            let less_lateness = |time_ns: i64| time_ns.saturating_sub(self.lateness_ns[input]);
            let sure = if self.is_shared { either } else { own }.map(less_lateness);
            let step = self.pace.as_ref().and_then(|pace| {
                let furthest =
                    either?.saturating_add(LONGEST_STEP_NS).saturating_add(pace.reach_ns);
                Some(less_lateness(pace.inputs[input].plausible_jump_ns()?).min(furthest))
            });
            self.watermarks_ns[input] = self.watermarks_ns[input].max(sure).max(step);
        }
    }

    /// If `input` has been silent for the idle time, its watermark goes on as if it had had the other's
    /// events, `behind_ns` earlier.
    pub(super) fn pass_over_if_idle(&mut self, input: usize, behind_ns: i64, turn: &Turn<'_>) {
        // Which turns without rows an operator gets depends on where its job started.
        if turn.is_continuous
            && !turn.inputs[1 - input].is_empty()
            && let Some(Pace { inputs, .. }) = &self.pace
            && let idle_ns = inputs[input].idle_ns
            && inputs[input].heard_ns.is_some_and(|at| at.saturating_add(idle_ns) <= turn.time_ns)
            && let Some(other_ns) = inputs[1 - input].trusted_ns
        {
            let presumed =
                other_ns.saturating_sub(behind_ns).saturating_sub(self.lateness_ns[input]);
            self.watermarks_ns[input] = self.watermarks_ns[input].max(Some(presumed));
        }
    }

    /// The commit time at which a row that came at `came_ns` stops waiting for `input` to pass `time_ns`.
    pub(super) fn end_of_wait(&self, input: usize, time_ns: i64, came_ns: i64) -> Option<i64> {
        let Pace { reach_ns, inputs } = self.pace.as_ref()?;
        let idle_ns = inputs[input].idle_ns;
        let expected_ns = came_ns.saturating_add(*reach_ns);
        Some(match inputs[input] {
            InputPace { is_by_commit: true, .. } => {
                time_ns.saturating_add(1).clamp(came_ns, expected_ns.saturating_add(idle_ns))
            }
            InputPace { heard_ns, .. } => {
                expected_ns.max(heard_ns.unwrap_or(i64::MIN)).saturating_add(idle_ns)
            }
        })
    }

    /// The commit time from which both inputs have been silent for too long to wait for.
    pub(super) fn end_of_silence(&self) -> Option<i64> {
        let Pace { reach_ns, inputs } = self.pace.as_ref()?;
        let idle_ns = inputs[0].idle_ns.max(inputs[1].idle_ns);
        let heard_ns = inputs[0].heard_ns.max(inputs[1].heard_ns)?;
        Some(heard_ns.saturating_add(*reach_ns).saturating_add(idle_ns))
    }

    /// The latest event time of an input, but for lone jumps that later events have not borne out.
    pub(super) fn believed_ns(&self, input: usize) -> Option<i64> {
        let input = &self.pace.as_ref()?.inputs[input];
        input.trusted_ns.max(input.plausible_jump_ns())
    }

    /// While an input is silent, its event time is presumed to go on with commit time. This gives the
    /// commit time and the watermark that it goes on from.
    fn presumption(&self, input: usize) -> Option<(i64, i64)> {
        let Pace { inputs, .. } = self.pace.as_ref()?;
        let idle_ns = inputs[input].idle_ns;
        Some(match inputs[input].is_by_commit {
            true => (i64::MIN.saturating_add(self.lateness_ns[input]), i64::MIN),
            false => (inputs[input].heard_ns?.saturating_add(idle_ns), self.believed_ns(input)?),
        })
    }

    /// The commit time at which the watermark reaches `end_ns`, if no more events come.
    pub(super) fn closing_time(&self, input: usize, end_ns: i64) -> Option<i64> {
        let (from_ns, watermark_ns) = self.presumption(input)?;
        let wait_ns = (i128::from(end_ns) - i128::from(watermark_ns)).max(0);
        i64::try_from(i128::from(from_ns) + wait_ns).ok()
    }

    /// Moves the first watermark as [`closing_time`](Self::closing_time) has foreseen, but not past `last_ns`.
    pub(super) fn presume(&mut self, last_ns: i64, turn: &Turn<'_>) {
        if let Some((from_ns, watermark_ns)) = self.presumption(0)
            && turn.has_reached(Some(from_ns))
        {
            let presumed =
                i128::from(watermark_ns) + i128::from(turn.time_ns) - i128::from(from_ns);
            let presumed = presumed.min(last_ns.into()) as i64;
            self.watermarks_ns[0] = self.watermarks_ns[0].max(Some(presumed));
        }
    }
}
