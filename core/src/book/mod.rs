//! Order books: an index over a table of orders, and a pure function of its rows.

mod ladders;
mod order;
mod query;
mod tree;

pub(crate) use ladders::{Ladders, Placement, QUEUE_WORDS, ahead_of};
pub use order::{Order, OrderRow, Side};
pub use query::{Book, Level, Place};
