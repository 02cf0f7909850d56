//! Orders and price levels, as C has them.

use deltabus::{Level, Order, PriceLevel};

use crate::decimal::{deltabus_decimal, deltabus_wide_decimal};

/// An unknown side, which a trade may have and an order may not.
pub const DELTABUS_SIDE_NONE: u8 = 0;
/// The buying side.
pub const DELTABUS_SIDE_BID: u8 = 1;
/// The selling side.
pub const DELTABUS_SIDE_ASK: u8 = 2;

/// A resting order. Its key is its instrument and id. A smaller size keeps its place in its queue;
/// a larger size, a new price or a new side loses it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct deltabus_order {
    /// The instrument, by any number.
    pub instrument: u32,
    /// `DELTABUS_SIDE_BID` or `DELTABUS_SIDE_ASK`.
    pub side: u8,
    /// Padding, which must be zeros.
    pub reserved: [u8; 3],
    /// Unique among the instrument's orders.
    pub id: u64,
    /// The limit, which may be zero or negative.
    pub price: deltabus_decimal,
    /// The size that is left, above zero.
    pub size: deltabus_decimal,
    /// The order's priority, which the writer sets. At one price, the lower number is ahead.
    pub priority: u64,
}

/// All that rests at one price, from a feed without order ids. All but its size is its key.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct deltabus_price_level {
    /// The instrument, by any number.
    pub instrument: u32,
    /// `DELTABUS_SIDE_BID` or `DELTABUS_SIDE_ASK`.
    pub side: u8,
    /// Padding, which must be zeros.
    pub reserved: [u8; 3],
    /// The price.
    pub price: deltabus_decimal,
    /// The total size, above zero.
    pub size: deltabus_decimal,
}

const _: () = assert!(size_of::<deltabus_order>() == size_of::<Order>());
const _: () = assert!(size_of::<deltabus_price_level>() == size_of::<PriceLevel>());

/// The orders at one price on one side, in sum.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct deltabus_level {
    /// The price.
    pub price: deltabus_decimal,
    /// The total size.
    pub size: deltabus_wide_decimal,
    /// The number of orders, or 0 in a book of price levels.
    pub orders: u32,
    /// False for the best level of an empty side, which is all zeros.
    pub exists: bool,
}

impl From<Level> for deltabus_level {
    fn from(level: Level) -> Self {
        let price = level.price().into();
        let size = level.size().into();
        Self { price, size, orders: level.orders(), exists: true }
    }
}

impl From<Order> for deltabus_order {
    fn from(order: Order) -> Self {
        let Order { instrument, side, id, price, size, .. } = order;
        let side = bytemuck::cast(side);
        let price = price.into();
        let size = size.into();
        Self { instrument, side, reserved: [0; 3], id, price, size, priority: order.priority() }
    }
}
