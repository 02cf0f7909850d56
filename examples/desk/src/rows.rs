//! What clients and the order manager send each other, and the manager's tables.

use bytemuck::{Pod, Zeroable};
use deltabus::{Decimal, Enum, Labels, Order, Row, Side};

#[derive(Labels, Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Submit,
    Cancel,
}

/// A client's command.
#[derive(Row, Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Request {
    pub id: u64,
    pub price: Decimal,
    pub size: Decimal,
    pub account: u32,
    pub instrument: u32,
    /// What has not traded expires after this long.
    pub lifetime_ms: u16,
    pub side: Side,
    pub action: Enum<Action>,
    _reserved: [u8; 4],
}

impl Request {
    pub fn submit(account: u32, order: Order, lifetime_ms: u16) -> Self {
        let Order { id, price, size, instrument, side, .. } = order;
        let action = Action::Submit.into();
        Self { id, price, size, account, instrument, lifetime_ms, side, action, _reserved: [0; 4] }
    }

    pub fn cancel(account: u32, id: u64) -> Self {
        Self { id, account, action: Action::Cancel.into(), ..Self::zeroed() }
    }
}

#[derive(Labels, Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Working,
    Filled,
    Cancelled,
    Expired,
    OverLimit,
    NotWorking,
    Invalid,
}

/// The reply to a request, and an event of `reports` whenever an order starts or stops working.
#[derive(Row, Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Report {
    pub id: u64,
    /// What has not traded.
    pub unfilled: Decimal,
    pub status: Enum<Status>,
    _reserved: [u8; 7],
}

impl Report {
    pub fn new(id: u64, unfilled: Decimal, status: Status) -> Self {
        Self { id, unfilled, status: status.into(), _reserved: [0; 7] }
    }
}

/// A row of `working`. The order gives that table a book for each instrument.
#[derive(Row, Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct WorkingOrder {
    #[row(order)]
    pub order: Order,
    /// The order's id again, which finds it without its instrument.
    #[row(unique)]
    pub ticket: u64,
    #[row(index)]
    pub account: u32,
    _reserved: u32,
}

impl From<Request> for WorkingOrder {
    fn from(Request { id, price, size, account, instrument, side, .. }: Request) -> Self {
        let order = Order::new(instrument, id, side, price, size);
        Self { order, ticket: id, account, _reserved: 0 }
    }
}

/// An event of `fills`.
#[derive(Row, Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Fill {
    pub id: u64,
    pub account: u32,
    pub instrument: u32,
    pub price: Decimal,
    /// Negative for a sale.
    pub quantity: Decimal,
}

/// A row of `holdings`.
#[derive(Row, Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Holding {
    #[row(key)]
    pub account: u32,
    #[row(key)]
    pub instrument: u32,
    pub quantity: Decimal,
    pub cash: Decimal,
}
