use deltabus::{Decimal, Side, Timestamp};

use crate::{TradeKind, TradingState};

/// One message of any feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// When the event happened.
    pub time: Timestamp,
    /// The instrument that the message is about, or [`Message::NO_INSTRUMENT`].
    pub instrument: u32,
    /// What happened.
    pub action: Action,
    /// The message's line in a text file, or its byte in another.
    pub(crate) origin: u64,
}

impl Message {
    /// The instrument of a message about the market as a whole.
    pub const NO_INSTRUMENT: u32 = u32::MAX;

    /// A message that comes from no file.
    pub fn new(time: Timestamp, instrument: u32, action: Action) -> Self {
        Self { time, instrument, action, origin: 0 }
    }
}

/// What a message does to a book. A `trade` is the venue's number of the trade, or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are those of an order or a trade")]
pub enum Action {
    /// A new order joins the back of its queue.
    Add { id: u64, side: Side, price: Decimal, size: Decimal },
    /// An order becomes this. One that is unknown is added.
    Modify { id: u64, side: Side, price: Decimal, size: Decimal },
    /// Part or all of an order goes, with no trade. What is left keeps its place.
    Reduce { id: u64, size: Decimal },
    /// Part or all of an order trades: at `price` if there is one, or else at its own.
    Execute { id: u64, size: Decimal, price: Option<Decimal>, aggressor: Side, trade: u64 },
    /// An order goes.
    Delete { id: u64 },
    /// An order goes, and a new one on the same side joins the back of its queue.
    Replace { id: u64, new_id: u64, price: Decimal, size: Decimal },
    /// A price level gets this size, or goes if that is zero.
    Level { side: Side, price: Decimal, size: Decimal },
    /// A trade that by itself changes no order.
    Trade { kind: TradeKind, price: Decimal, size: Decimal, aggressor: Side, trade: u64 },
    /// Every order and level of the instrument goes.
    Clear,
    /// The instrument is listed, with this many shares to a round lot.
    List { round_lot: u32 },
    /// Trading is halted or resumed.
    State(TradingState),
    /// Nothing that the tables record, and why.
    Skip(&'static str),
    /// The messages that follow rebuild the book from nothing: a snapshot, or a new day.
    Restart,
    /// The messages with these sequence numbers are missing.
    Gap { first: u64, last: u64 },
    /// A message about the instrument may be missing.
    Stale,
}

impl Action {
    /// Whether the action follows from a file's messages and is not one of them, so that no count has it.
    #[inline]
    pub(crate) fn is_implied(&self) -> bool {
        matches!(self, Self::Restart | Self::Gap { .. } | Self::Stale)
    }
}
