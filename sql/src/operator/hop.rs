use deltabus::Timestamp;

use super::{Adjustment, Batch, Clock, EventTime, Operator, Sign, State, Turn, pass_through};
use crate::Result;
use crate::error::fail;
use crate::value::time::Interval;

/// Gives a row the start and the end of each window that it is in, unless that has closed. Windows start
/// at each multiple of the advance. They tumble if that is their size.
pub(crate) struct Hop {
    time: EventTime,
    size_ns: i64,
    advance_ns: i64,
    clock: Clock,
    closes_when_idle: bool,
}

impl Hop {
    pub(crate) fn new(time: EventTime, size_ns: i64, advance_ns: i64, clock: Clock) -> Self {
        Self { time, size_ns, advance_ns, clock, closes_when_idle: false }
    }

    /// The end of the last window that starts by `time_ns`.
    #[inline]
    fn last_end(&self, time_ns: i64) -> Option<i64> {
        time_ns.checked_sub(time_ns.rem_euclid(self.advance_ns))?.checked_add(self.size_ns)
    }

    /// The first end of a window after `time_ns`.
    #[inline]
    fn next_end(&self, time_ns: i64) -> Option<i64> {
        self.last_end(time_ns.checked_sub(self.size_ns)?)?.checked_add(self.advance_ns)
    }
}

impl Operator for Hop {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        for (sign, row) in turn.inputs[0].rows() {
            let Some(time) = self.time.of(row, turn)? else {
                self.clock.late += u64::from(sign == Sign::Insert);
                continue;
            };
            let Some(first_end) = self.next_end(time).filter(|_| self.last_end(time).is_some())
            else {
                fail!("overflow: a window is out of the range of TIMESTAMP");
            };
            self.clock.late += u64::from(Some(first_end) <= self.clock.watermark_ns(0));
            let mut next = Some(first_end);
            while let Some(end) = next.filter(|end| end - self.size_ns <= time) {
                if Some(end) > self.clock.watermark_ns(0) {
                    let window = [end - self.size_ns, end];
                    out.push_joined(sign, row, &window.map(|at| Timestamp::from_nanos(at).into()));
                }
                next = end.checked_add(self.advance_ns);
            }
            self.clock.see(0, time, turn);
        }
        self.clock.end_turn(turn);
        if turn.has_reached(self.due_ns())
            && let Some(last_end) = self.clock.latest_of(0).and_then(|latest| self.last_end(latest))
        {
            self.clock.presume(last_end, turn);
        }
        out.closed_ns = self.clock.watermark_ns(0);
        Ok(())
    }

    fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize)) {
        pass_through(wanted, wanted.len() - 2, read);
        self.time.column().into_iter().for_each(read);
    }

    fn describe(&self) -> String {
        let [size, advance] = [self.size_ns, self.advance_ns].map(Interval::of_nanos);
        if size == advance {
            format!("tumble by {size}")
        } else {
            format!("hop by {advance}, over {size}")
        }
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.clock)
    }

    fn added_fields(&self) -> usize {
        1
    }

    fn clock(&self) -> Option<&Clock> {
        Some(&self.clock)
    }

    fn waits(&self) -> bool {
        self.closes_when_idle
    }

    #[inline]
    fn due_ns(&self) -> Option<i64> {
        let watermark_ns = self.clock.watermark_ns(0).filter(|_| self.closes_when_idle)?;
        let last_end = self.last_end(self.clock.latest_of(0)?);
        self.clock
            .closing_time(0, self.next_end(watermark_ns).filter(|&end| Some(end) <= last_end)?)
    }

    fn adjust(&mut self, adjustment: Adjustment) {
        self.closes_when_idle |= adjustment == Adjustment::CloseWhenIdle;
    }
}
