//! The price levels and queues behind books: an index over a table of orders or of price levels, and
//! a pure function of its rows. A *ladder* is one side of one instrument's book.

mod tree;
mod levels;
mod queue;
mod prefetch;

pub(crate) use levels::{Ladders, LevelCell};
pub(crate) use prefetch::BookHint;
pub(crate) use queue::{OrderCell, Placement, ahead_of, queue_by_queue, queue_of};
