//! Order books, with and without a replica, behind one interface.

mod archived;
mod hftbacktest;
mod ours;
mod plain;
mod plain_replicated;
mod referee;
mod sorted;
mod viewed;

use anyhow::Result;
use deltabus::Side;

use crate::tape::Step;
pub use archived::Archived;
pub use hftbacktest::Hftbacktest;
pub use ours::{Batched, OurBook, OurReplica, Varied, levels};
pub use plain::PlainBook;
pub use plain_replicated::replicated_plain_book;
pub use referee::Referee;
pub use sorted::SortedBook;
pub use viewed::Viewed;

pub const OURS: &str = "deltabus + ring + replica";
pub const PLAIN: &str = "HashMap + BTreeMap";
pub const PLAIN_REPLICATED: &str = "HashMap + BTreeMap + rtrb + replica";

/// The ring between any book and its replica: the default size of deltabus's.
pub const RING_BYTES: usize = 8 << 20;

/// What a book may know in advance.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub instruments: u32,
    /// Over all instruments.
    pub orders: usize,
}

impl Capacity {
    /// Just enough for these steps.
    pub fn of(steps: &[Step]) -> Self {
        let instruments = steps.iter().map(|step| step.instrument + 1).max().unwrap_or(1);
        Self { instruments, orders: crate::tape::peak_orders(steps) }
    }
}

/// One price on one side.
#[derive(Debug, PartialEq, Eq)]
pub struct Level {
    pub side: Side,
    pub price: i64,
    pub size: u64,
    /// Ids and sizes, first in line first. None in a book that keeps no queues.
    pub queue: Option<Vec<(u64, u32)>>,
}

/// What can be checked.
pub trait Depth {
    /// Bids then asks, best first.
    fn levels(&self, instrument: u32) -> Result<Vec<Level>>;
}

/// The books of all instruments.
pub trait Book: Depth + Send {
    /// The form of a step that suits this book best. Making it is never timed.
    type Input: Send + Sync;

    fn input(step: &Step) -> Self::Input;

    fn apply(&mut self, input: &Self::Input) -> Result<()>;

    /// The timed loop. It is never inlined, so that it has a name in a profile.
    #[inline(never)]
    fn replay(&mut self, inputs: &[Self::Input]) -> Result<()> {
        inputs.iter().try_for_each(|input| self.apply(input))
    }

    /// Called before a trial, to start the threads that the book needs.
    fn resume(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called after a trial and its check, to stop the threads that would disturb the next contender.
    fn suspend(&mut self) -> Result<()> {
        Ok(())
    }

    fn inputs(steps: &[Step]) -> Vec<Self::Input> {
        steps.iter().map(Self::input).collect()
    }
}

/// A copy of a book on another thread.
pub trait Replica: Depth + Send {
    /// Applies what has come and calls `each` after every step, or pauses. It counts the steps.
    fn poll(&mut self, each: impl FnMut()) -> Result<usize>;

    /// The timed loop: applies `count` steps.
    #[inline(never)]
    fn follow(&mut self, count: usize, mut each: impl FnMut()) -> Result<()> {
        let mut applied = 0;
        while applied < count {
            applied += self.poll(&mut each)?;
        }
        Ok(())
    }
}
