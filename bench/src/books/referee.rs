//! Checks a contender's books against a plain one that is never timed.

use anyhow::{Result, ensure};

use super::{Book, Capacity, Depth, Level, PlainBook};
use crate::tape::Step;

/// Instrument 0 and every such one after it is checked. The rest are copies of the same steps.
const SAMPLING: u32 = 50;

pub struct Referee {
    book: PlainBook,
    instruments: u32,
}

impl Referee {
    pub fn new(Capacity { instruments, .. }: Capacity) -> Self {
        Self { book: PlainBook::new(Capacity { instruments, orders: 0 }), instruments }
    }

    /// Follows steps that the contender was given.
    pub fn watch(&mut self, steps: &[Step]) -> Result<()> {
        let mut sampled = steps.iter().filter(|step| step.instrument % SAMPLING == 0);
        sampled.try_for_each(|step| self.book.apply(&PlainBook::input(step)))
    }

    /// Compares every level, and every queue if the contender keeps them.
    pub fn check(&self, contender: &impl Depth) -> Result<()> {
        let agree = |(expected, found): (&Level, &Level)| {
            (expected.side, expected.price, expected.size) == (found.side, found.price, found.size)
                && (found.queue.is_none() || expected.queue == found.queue)
        };
        for instrument in (0..self.instruments).step_by(SAMPLING as usize) {
            let expected = self.book.levels(instrument)?;
            let found = contender.levels(instrument)?;
            ensure!(
                expected.len() == found.len() && expected.iter().zip(&found).all(agree),
                "the book of instrument {instrument} is wrong"
            );
        }
        Ok(())
    }
}
