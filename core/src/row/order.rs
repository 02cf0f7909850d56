use std::fmt;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut, from_bytes, from_bytes_mut};

use super::{BookKind, FieldType, Row};
use crate::entry::MAX_COUNT;
use crate::{Decimal, Field, Type};

/// The side of an order, or the aggressor of a trade.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Side(pub(crate) u8);

impl Side {
    /// Not known. A trade may have it; an order may not.
    pub const NONE: Self = Self(0);
    /// Buying.
    pub const BID: Self = Self(1);
    /// Selling.
    pub const ASK: Self = Self(2);

    const LABELS: [&str; 3] = ["none", "bid", "ask"];

    /// The other side.
    pub fn opposite(self) -> Self {
        match self {
            Self::BID => Self::ASK,
            Self::ASK => Self::BID,
            other => other,
        }
    }
}

impl FieldType for Side {
    fn field(name: &str) -> Field {
        Field::new(name, Type::Enum(Self::LABELS.map(String::from).into()))
    }
}

impl fmt::Debug for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::LABELS.get(usize::from(self.0)) {
            Some(label) => f.pad(label),
            None => write!(f, "Side({})", self.0),
        }
    }
}

/// A resting order. A table of them, keyed by instrument and id, has a [`Book`](crate::Book) for
/// each instrument.
///
/// The writer gives an order its priority. A new order joins the back of its queue. An update to a
/// smaller size keeps its place; a larger size, a new price or a new side sends it to the back.
///
/// To keep fields of your own on an order, start a row with it:
///
/// ```
/// use bytemuck::{Pod, Zeroable};
/// use deltabus::{Order, Row};
///
/// #[derive(Row, Clone, Copy, Pod, Zeroable)]
/// #[repr(C)]
/// struct ClientOrder { #[row(order)] order: Order, account: u64 }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Order {
    /// The instrument, by any number that its feed gives it.
    pub instrument: u32,
    /// Bid or ask.
    pub side: Side,
    _reserved: [u8; 3],
    /// Unique among the instrument's orders.
    pub id: u64,
    /// The limit, which may be zero or negative.
    pub price: Decimal,
    /// The size that is left, which is above zero.
    pub size: Decimal,
    pub(crate) priority: u64,
}

const WORDS: usize = 5;
const _: () = assert!(size_of::<Order>() == WORDS * 8);

impl Row for Order {
    type Key = (u32, u64);
    type Words = [u64; WORDS];
    const IDENTITY: &'static str = "deltabus::Order";
    const BOOK: BookKind = BookKind::Orders;

    fn fields() -> Vec<Field> {
        vec![
            u32::field("instrument").key(),
            Side::field("side"),
            <[u8; 3]>::field("_reserved").padding(),
            u64::field("id").key(),
            Decimal::field("price"),
            Decimal::field("size"),
            u64::field("priority"),
        ]
    }

    #[inline]
    fn probe(&(instrument, id): &Self::Key) -> Self::Words {
        [instrument.into(), id, 0, 0, 0]
    }
}

impl Order {
    /// An order that is not in a book yet.
    #[inline]
    pub fn new(instrument: u32, id: u64, side: Side, price: Decimal, size: Decimal) -> Self {
        Self { instrument, side, _reserved: [0; 3], id, price, size, priority: 0 }
    }

    /// The order's key: its instrument and its id.
    #[inline]
    pub fn key(&self) -> (u32, u64) {
        (self.instrument, self.id)
    }

    /// The order's rank in its queue: of two orders at one price, the lower number is ahead.
    #[inline]
    pub fn priority(&self) -> u64 {
        self.priority
    }

    /// The order at the start of a row.
    #[inline]
    pub(crate) fn of(row: &[u64]) -> &Self {
        from_bytes(cast_slice(&row[..WORDS]))
    }

    #[inline]
    pub(crate) fn of_mut(row: &mut [u64]) -> &mut Self {
        from_bytes_mut(cast_slice_mut(&mut row[..WORDS]))
    }

    /// Levels are found by the bytes of a price, so one price must not have two spellings.
    #[inline]
    pub(crate) fn is_valid(&self) -> bool {
        matches!(self.side, Side::BID | Side::ASK)
            && self.size.is_positive()
            && self.price.is_canonical()
    }

    /// Whether a writer can have put it in a book.
    #[inline]
    pub(crate) fn is_sound(&self) -> bool {
        self.is_valid() && self.priority <= MAX_COUNT
    }

    #[inline]
    pub(crate) fn is_at_level_of(&self, other: &Self) -> bool {
        self.price == other.price && self.side == other.side
    }
}

/// A row that is or starts with an [`Order`]. `#[row(order)]` implements it.
pub trait OrderRow: Row<Key = (u32, u64)> {
    /// The order that the row starts with.
    fn order(&self) -> Order;
}

impl OrderRow for Order {
    #[inline]
    fn order(&self) -> Order {
        *self
    }
}
