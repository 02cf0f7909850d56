use crate::{Level, Position, Timestamp};

/// Whether a book can be traded on, or else the first reason why not.
///
/// A partition says so in a table `instruments` whose key is a `u32` field `instrument`, as feeds do. Its
/// [`Flag`](crate::Flag) `stale` marks a book that is incomplete. Its enum `state` has a label `trading`, and any other
/// label means that the instrument does not trade. Either field, a row or the whole table may be missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Condition {
    /// Nothing speaks against it. A side may still be empty.
    Tradable,
    /// The replica cannot tell. It has not reached the book's table or that is dropped, or it skips the
    /// instrument or the table `instruments`.
    Unknown,
    /// The book is known to be incomplete, or nothing keeps it current: its writer has died, is paused or is held up, or a
    /// follower has no word of it. Those show within three seconds, and change neither the quote's position nor its time.
    Stale,
    /// The instrument does not trade: it is halted, paused or only quoting.
    Halted,
    /// The highest bid is above the lowest ask.
    Crossed,
}

/// The top of one book, at a block boundary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quote {
    /// The highest bid.
    pub bid: Option<Level>,
    /// The lowest ask.
    pub ask: Option<Level>,
    /// Whether the book can be traded on, or why not.
    pub condition: Condition,
    /// The last block that changed the bid, the ask or the condition, or else where the replica was when it
    /// was first asked for this quote. An order that is made from the quote can
    /// [depend on](crate::OpenBlock::depend_on) it.
    pub position: Position,
    /// The commit time of that block.
    pub time: Timestamp,
}

impl Quote {
    /// Whether the instrument trades, and its book is neither stale nor crossed.
    #[inline]
    pub fn is_tradable(&self) -> bool {
        self.condition == Condition::Tradable
    }
}
