use deltabus::{Decimal, Side, Timestamp};

use crate::{TradeKind, TradingState};

/// The most by which a time is raised to keep blocks in order.
pub(crate) const TOLERANCE_NS: i64 = 1_000_000_000;
/// Longer than any holiday.
pub(crate) const WEEK_NS: i64 = 7 * 86_400_000_000_000;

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
    pub(crate) role: Role,
}

/// How a message stands to its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// The file has it.
    Own,
    /// The file has it, and the book that results. So an unknown order leaves nothing in doubt.
    Confirmed,
    /// It follows from the file's messages. No summary counts it, but the file's prefixes do.
    Implied,
    /// It follows from the file's messages, and goes with the one before it in its block, or else with the first.
    /// No prefix has it, so it can be added to a format without changing what buses have stored.
    Derived,
}

impl Message {
    /// The instrument of a message about the market as a whole.
    pub const NO_INSTRUMENT: u32 = u32::MAX;

    /// A message that comes from no file.
    pub fn new(time: Timestamp, instrument: u32, action: Action) -> Self {
        Self::of_file(time, instrument, action, 0)
    }

    #[inline(always)]
    pub(crate) fn of_file(time: Timestamp, instrument: u32, action: Action, origin: u64) -> Self {
        let is_implied = matches!(action, Action::Restart | Action::Gap { .. } | Action::Stale);
        let role = if is_implied { Role::Implied } else { Role::Own };
        Self { time, instrument, action, origin, role }
    }

    /// Another message of the same instrument, time and origin, which follows from this one.
    #[inline]
    pub(crate) fn derive(&self, action: Action) -> Self {
        Self { action, role: Role::Derived, ..*self }
    }

    /// Whether a summary counts it among a file's messages.
    #[inline(always)]
    pub(crate) fn is_counted(&self) -> bool {
        matches!(self.role, Role::Own | Role::Confirmed)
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
    /// This level becomes the only one of its side, or the side is emptied if the size is zero.
    Best { side: Side, price: Decimal, size: Decimal },
    /// A record that shows the best levels, with a hash of them. The messages after it are the changes.
    Quote { digest: u64 },
    /// The orders at a price have this size in all. The order `id`, first in line, stands for those that are
    /// not known. With a `rank`, which counts from 0, only so many better levels stay.
    Total { id: u64, side: Side, price: Decimal, size: Decimal, rank: Option<u16> },
    /// The side's orders have been given whole, and lie on this many levels. Any others go, and the book is not stale.
    Whole { side: Side, levels: u16 },
    /// A trade that by itself changes no order.
    Trade { kind: TradeKind, price: Decimal, size: Decimal, aggressor: Side, trade: u64 },
    /// Every order and level of the instrument goes, and the empty book is not stale.
    Clear,
    /// The instrument is listed, with this many shares to a round lot.
    List { round_lot: u32 },
    /// Trading is halted or resumed.
    State(TradingState),
    /// The venue begins or ends a halt of its own, which is apart from the [state](Self::State).
    OperationalHalt(bool),
    /// The instrument is halted, unless a [state](Self::State) has been given for it on its day. With no
    /// instrument, a replay applies it to those of the file's venue and day.
    Unannounced,
    /// A file's first change of the book follows. If that `needs_book`, an empty book becomes stale.
    Begin { needs_book: bool },
    /// The book is emptied, and the messages that follow copy one that was last built from nothing at that time.
    Inherit { rebuilt: Option<Timestamp> },
    /// The row loses the book to another of its venue and symbol, or goes on with it after all.
    Superseded(bool),
    /// Nothing that the tables record, and why.
    Skip(&'static str),
    /// The messages that follow rebuild the book from nothing: a snapshot, or a new day.
    Restart,
    /// The messages with these sequence numbers are missing. If it names an instrument, that becomes stale.
    Gap { first: u64, last: u64 },
    /// A message about the instrument may be missing.
    Stale,
}

impl Action {
    /// With no stock to its name, a message can count as an unknown order, and add no row.
    pub(crate) fn of_no_instrument(self) -> Self {
        match self {
            Self::Execute { id, size, .. } => Self::Reduce { id, size },
            Self::Add { .. } | Self::Trade { .. } => {
                Self::Skip("messages about a stock with no name")
            }
            other => other,
        }
    }

    /// Whether the action is about orders or levels, and not about trades or states alone.
    #[inline]
    pub(crate) fn changes_book(&self) -> bool {
        !matches!(
            self,
            Self::Trade { .. }
                | Self::List { .. }
                | Self::State(_)
                | Self::OperationalHalt(_)
                | Self::Unannounced
                | Self::Superseded(_)
                | Self::Skip(_)
                | Self::Gap { .. }
                | Self::Stale
        )
    }
}
