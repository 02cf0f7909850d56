//! Books: an index over a table of orders or of price levels, and a pure function of its rows.

mod consolidated;
mod ladders;
mod order;
mod prefetch;
mod price_level;
mod query;
mod queue;
mod tree;

pub use consolidated::{Consolidated, ConsolidatedLevel};
pub(crate) use ladders::Ladders;
pub use order::{Order, OrderRow, Side};
pub(crate) use prefetch::BookHint;
pub use price_level::PriceLevel;
pub use query::{Book, Level, Place};
pub(crate) use queue::{Placement, QUEUE_WORDS, ahead_of};

/// A row whose table has a [`Book`] for each instrument: an [`OrderRow`] or a [`PriceLevel`].
pub trait BookRow: crate::Row + sealed::Sealed {}

impl<R: crate::Row + sealed::Sealed> BookRow for R {}

mod sealed {
    pub trait Sealed {}
    impl<R: super::OrderRow> Sealed for R {}
    impl Sealed for super::PriceLevel {}
}

/// What a table's books are made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BookKind {
    /// The table has no books.
    None,
    /// Each row starts with an [`Order`](crate::Order).
    Orders,
    /// Each row starts with a [`PriceLevel`](crate::PriceLevel).
    Levels,
}

/// The instrument of an order or of a price level.
#[inline(always)]
pub(crate) fn instrument_of(row: &[u64]) -> u32 {
    row[0] as u32
}
