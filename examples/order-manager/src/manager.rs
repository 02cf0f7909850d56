//! Matches orders. All that one order causes is one block: the book, the fills, both sides' holdings
//! and the count of orders taken. So no reader sees half a trade, and a successor knows where to go on.

use bytemuck::{Pod, Zeroable};
use deltabus::{
    Decimal, EventStream, OpenBlock, Order, Position, Result, Row, Side, Table, Writer,
};

/// An order, with a field of our own. Its table has a book for each instrument.
#[derive(Row, Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ClientOrder {
    #[row(order)]
    pub order: Order,
    pub account: u64,
}

/// An account's position.
#[derive(Row, Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Holding {
    #[row(key)]
    pub account: u64,
    pub quantity: Decimal,
    pub cash: Decimal,
}

#[derive(Row, Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Fill {
    buyer: u64,
    seller: u64,
    price: Decimal,
    size: Decimal,
}

#[derive(Row, Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Intake {
    #[row(key)]
    gateway: u64,
    next_id: u64,
}

const GATEWAY: u64 = 0;

#[derive(Clone, Copy)]
pub struct Manager {
    orders: Table<ClientOrder>,
    holdings: Table<Holding>,
    fills: EventStream<Fill>,
    intake: Table<Intake>,
}

impl Manager {
    /// Creates the tables, or finds them as the last writer left them.
    pub fn new(writer: &mut Writer) -> Result<Self> {
        Ok(Self {
            fills: writer.event_stream("fills")?,
            intake: writer.table("intake")?,
            holdings: writer.table("holdings")?,
            orders: writer.table("orders")?,
        })
    }

    /// The id of the first order that has not been taken.
    pub fn next_id(self, writer: &Writer) -> u64 {
        writer.rows(self.intake).get(&GATEWAY).map_or(0, |intake| intake.next_id)
    }

    /// Trades as much of the order as it can, and lets the rest wait in the book.
    pub fn submit(self, writer: &mut Writer, mut taker: ClientOrder) -> Result<Position> {
        let Order { instrument, id, side, price: limit, .. } = taker.order;
        let crosses = |price| if side == Side::BID { price <= limit } else { price >= limit };
        let (position, ()) = writer.block(|block| {
            while taker.order.size.is_positive()
                && let Some(maker) = block.rows(self.orders).book(instrument).front(side.opposite())
                && crosses(maker.order.price)
            {
                let size = taker.order.size.min(maker.order.size);
                block.reduce(self.orders, &maker.order.key(), size)?;
                taker.order.size -= size;
                let [buyer, seller] =
                    if side == Side::BID { [taker, maker] } else { [maker, taker] };
                let buyer = buyer.account;
                let seller = seller.account;
                let price = maker.order.price;
                self.book_fill(block, buyer, size, price)?;
                self.book_fill(block, seller, -size, price)?;
                block.emit(self.fills, Fill { buyer, seller, price, size })?;
            }
            if taker.order.size.is_positive() {
                block.insert(self.orders, taker)?;
            }
            block.upsert(self.intake, Intake { gateway: GATEWAY, next_id: id + 1 })
        })?;
        Ok(position)
    }

    fn book_fill(
        self,
        block: &mut OpenBlock<'_>,
        account: u64,
        size: Decimal,
        price: Decimal,
    ) -> Result<()> {
        let Holding { quantity, cash, .. } =
            block.rows(self.holdings).get(&account).unwrap_or_default();
        block.upsert(
            self.holdings,
            Holding { account, quantity: quantity + size, cash: cash - size * price },
        )
    }
}
