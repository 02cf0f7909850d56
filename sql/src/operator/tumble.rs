use deltabus::Timestamp;

use super::{Batch, Clock, EventTime, Operator, Sign, State, Turn, pass_through};
use crate::Result;
use crate::error::fail;
use crate::value::time::Interval;

/// Gives each row the start and the end of its window, and drops it if that has closed.
pub(crate) struct Tumble {
    pub(crate) time: EventTime,
    pub(crate) size_ns: i64,
    pub(crate) clock: Clock,
}

impl Operator for Tumble {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        for (sign, row) in turn.inputs[0].rows() {
            let Some(time) = self.time.of(row, turn)? else {
                self.clock.late += u64::from(sign == Sign::Insert);
                continue;
            };
            let start = time.checked_sub(time.rem_euclid(self.size_ns));
            let Some((start, end)) =
                start.and_then(|start| Some((start, start.checked_add(self.size_ns)?)))
            else {
                fail!("overflow: a window is out of the range of TIMESTAMP");
            };
            if Some(end) <= self.clock.watermark_ns(0) {
                self.clock.late += 1;
                continue;
            }
            self.clock.see(0, time);
            out.push_joined(
                sign,
                row,
                &[start, end].map(|nanos| Timestamp::from_nanos(nanos).into()),
            );
        }
        self.clock.end_turn(turn);
        out.closed_ns = self.clock.watermark_ns(0);
        Ok(())
    }

    fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize)) {
        pass_through(wanted, wanted.len() - 2, read);
        self.time.column().into_iter().for_each(read);
    }

    fn describe(&self) -> String {
        format!("tumble by {}", Interval::of_nanos(self.size_ns))
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.clock)
    }

    fn late(&self) -> u64 {
        self.clock.late
    }
}
