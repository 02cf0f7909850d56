//! The rows that a feed writes beside orders and levels.

use std::cmp::Reverse;
use std::fmt;

use bytemuck::{Pod, Zeroable};
use deltabus::{Decimal, Field, FieldType, Flag, Nullable, Row, Side, Text, Timestamp, Type};

/// A field of one byte that prints as one of its labels.
macro_rules! labelled {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $constant:ident = $index:literal $label:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            $($(#[$about])* pub const $constant: Self = Self($index);)*

            /// The value's name in the journal.
            pub fn as_str(self) -> &'static str {
                [$($label),*].get(usize::from(self.0)).unwrap_or(&"unknown")
            }
        }

        impl FieldType for $name {
            fn field(name: &str) -> Field {
                Field::new(name, Type::Enum(vec![$($label.into()),*]))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

labelled! {
    /// Whether an instrument trades.
    TradingState {
        /// The instrument trades, or the feed has not said otherwise.
        TRADING = 0 "trading",
        /// Trading is halted.
        HALTED = 1 "halted",
        /// Trading is paused for volatility.
        PAUSED = 2 "paused",
        /// Orders are taken before trading resumes, and nothing trades.
        QUOTING = 3 "quoting",
    }
}

labelled! {
    /// How a trade came about.
    TradeKind {
        /// In continuous trading.
        REGULAR = 0 "regular",
        /// Against an order that the book did not show.
        HIDDEN = 1 "hidden",
        /// In an auction.
        CROSS = 2 "cross",
        /// The earlier trade with the same id is void. The price and the size are zero.
        BROKEN = 3 "broken",
    }
}

/// A row of `instruments`: the name behind the number in orders, levels and trades.
#[derive(Row, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Instrument {
    /// The number, which is unique on the bus.
    #[row(key)]
    pub instrument: u32,
    /// Where the instrument trades.
    pub venue: Text<20>,
    /// What the venue calls the instrument.
    pub symbol: Text<72>,
    /// ITCH's stock locate code on that day, or 0.
    pub code: u32,
    /// The shares in a round lot, or 0 if the feed has not said.
    pub round_lot: u32,
    /// The start of the trading day that the book is of, if its feed has days.
    pub day: Nullable<Timestamp>,
    /// Whether the instrument trades, going by both kinds of halt.
    pub state: TradingState,
    /// Whether the book is known to be incomplete, which it stays until it is rebuilt, or is `superseded`.
    pub stale: Flag,
    _reserved: [u8; 5],
    /// When the latest file began to change the book, if any has. Of several rows with one venue and symbol, the
    /// one with the latest `since` or `day` has the book.
    pub since: Nullable<Timestamp>,
    /// The state that the day's last trading action gave, if there was one.
    pub announced: Nullable<TradingState>,
    /// Whether the venue has a halt of its own in force, whatever was announced.
    pub operational_halt: Flag,
    /// When the book was last built from nothing, if it ever was. It owes nothing to earlier messages.
    pub rebuilt: Nullable<Timestamp>,
    /// Whether it is stale only because another row of its venue and symbol has the book from a later time.
    pub superseded: Flag,
    _spare: [u8; 2],
}

impl Instrument {
    /// An instrument that trades.
    ///
    /// # Errors
    /// If the venue has over 20 bytes, or the symbol over 72.
    pub fn new(instrument: u32, venue: &str, symbol: &str) -> deltabus::Result<Self> {
        Ok(Self { instrument, venue: venue.parse()?, symbol: symbol.parse()?, ..Self::zeroed() })
    }

    /// The row of an instrument that has a state and no name yet.
    pub(crate) fn unnamed(instrument: u32) -> Self {
        Self { instrument, ..Self::zeroed() }
    }

    pub(crate) fn is_named(&self) -> bool {
        !self.symbol.as_str().is_empty()
    }

    /// The time from which this row has the book, until a row of the same name has a later one.
    pub(crate) fn start(&self) -> Option<Timestamp> {
        self.since.get().max(self.day.get())
    }

    /// Of the rows with one venue and symbol, the greatest by this has the book.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        (self.start(), Reverse(self.instrument))
    }

    /// Whether `other` is of a trading day, and this row is of another.
    pub(crate) fn is_of_another_day(&self, other: &Self) -> bool {
        self.is_of_another_day_than(other.day.get())
    }

    pub(crate) fn is_of_another_day_than(&self, day: Option<Timestamp>) -> bool {
        day.is_some() && self.day.get() != day
    }

    /// The row as a file lists it, with this one's number.
    pub(crate) fn with_listing(&self, listed: &Self) -> Self {
        Self { instrument: self.instrument, ..*listed }
    }

    /// Whether the book lacks something even of its own time.
    pub(crate) fn is_incomplete(&self) -> bool {
        self.stale.get() && !self.superseded.get()
    }

    pub(crate) fn set_incomplete(&mut self, is_incomplete: bool) {
        (self.stale, self.superseded) = (is_incomplete.into(), false.into());
    }

    /// A book that is incomplete stays stale either way.
    pub(crate) fn set_superseded(&mut self, is_superseded: bool) {
        if !self.is_incomplete() {
            (self.stale, self.superseded) = (is_superseded.into(), is_superseded.into());
        }
    }

    /// Takes note that the book has been given whole. An instrument with no name needs no row for that.
    pub(crate) fn rebuild(&mut self, time: Option<Timestamp>) {
        self.set_incomplete(false);
        if self.is_named() {
            self.rebuilt = time.into();
        }
    }

    pub(crate) fn halt_unless_announced(&mut self) {
        self.announce(self.announced.get().unwrap_or(TradingState::HALTED));
    }

    pub(crate) fn announce(&mut self, state: TradingState) {
        self.announced = Some(state).into();
        self.state = if self.operational_halt.get() { TradingState::HALTED } else { state };
    }

    pub(crate) fn halt_operations(&mut self, is_halted: bool) {
        let before = if self.operational_halt.get() { TradingState::TRADING } else { self.state };
        self.operational_halt = is_halted.into();
        self.announce(self.announced.get().unwrap_or(before));
    }
}

/// An event of `trades`. Its time is that of its block.
#[derive(Row, Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Trade {
    /// What traded.
    pub instrument: u32,
    /// The side that took liquidity, if the feed says.
    pub aggressor: Side,
    /// How the trade came about.
    pub kind: TradeKind,
    _reserved: [u8; 2],
    /// The price.
    pub price: Decimal,
    /// The size.
    pub size: Decimal,
    /// The resting order, or 0 if the feed names none.
    pub order: u64,
    /// The venue's number of the trade, or 0 if the feed has none.
    pub id: u64,
}

impl Trade {
    #[inline]
    pub(crate) fn new(
        instrument: u32,
        aggressor: Side,
        price: Decimal,
        size: Decimal,
        id: u64,
    ) -> Self {
        Self { instrument, aggressor, price, size, id, ..Self::zeroed() }
    }

    #[inline]
    pub(crate) fn of(self, kind: TradeKind, order: u64) -> Self {
        Self { kind, order, ..self }
    }
}
