use bytemuck::{Pod, Zeroable, cast_slice, from_bytes};

use super::{BookKind, FieldType, Row, Side};
use crate::{Decimal, Field};

/// All that rests at one price, from a feed without order ids. A table of them, keyed by
/// instrument, side and price, has a [`Book`](crate::Book) for each instrument.
///
/// ```
/// use deltabus::{Bus, PriceLevel, Side};
/// # let scratch = tempfile::tempdir()?;
/// # let mut writer = Bus::open(scratch.path())?.writer("venue")?;
///
/// let levels = writer.table::<PriceLevel>("levels")?;
/// writer.upsert(levels, PriceLevel::new(7, Side::ASK, 101.into(), "0.25".parse()?))?;
/// writer.upsert(levels, PriceLevel::new(7, Side::ASK, 100.into(), 2.into()))?;
/// writer.delete(levels, &(7, Side::ASK, 100.into()))?;
/// assert_eq!(writer.rows(levels).book(7).best_ask().unwrap().price(), 101.into());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct PriceLevel {
    /// The instrument, by any number that its feed gives it.
    pub instrument: u32,
    /// Bid or ask.
    pub side: Side,
    _reserved: [u8; 3],
    /// The price, which may be zero or negative.
    pub price: Decimal,
    /// The total size, above zero. Delete a level to empty it.
    pub size: Decimal,
}

const WORDS: usize = 3;
const _: () = assert!(size_of::<PriceLevel>() == WORDS * 8);

impl Row for PriceLevel {
    type Key = (u32, Side, Decimal);
    type Words = [u64; WORDS];
    const IDENTITY: &'static str = "deltabus::PriceLevel";
    const BOOK: BookKind = BookKind::Levels;

    fn fields() -> Vec<Field> {
        vec![
            u32::field("instrument").key(),
            Side::field("side").key(),
            <[u8; 3]>::field("_reserved").padding(),
            Decimal::field("price").key(),
            Decimal::field("size"),
        ]
    }

    #[inline]
    fn probe(&(instrument, side, price): &Self::Key) -> Self::Words {
        bytemuck::cast(Self::new(instrument, side, price, Decimal::ZERO))
    }
}

impl PriceLevel {
    /// A level of this size.
    #[inline]
    pub fn new(instrument: u32, side: Side, price: Decimal, size: Decimal) -> Self {
        Self { instrument, side, _reserved: [0; 3], price, size }
    }

    /// The level at the start of a row.
    #[inline]
    pub(crate) fn of(row: &[u64]) -> &Self {
        from_bytes(cast_slice(&row[..WORDS]))
    }

    #[inline]
    pub(crate) fn is_valid(&self) -> bool {
        matches!(self.side, Side::BID | Side::ASK)
            && self.size.is_positive()
            && self.price.is_canonical()
    }
}
