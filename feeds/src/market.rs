//! The tables that a feed writes, and what each message does to them.

use bytemuck::{Pod, Zeroable};
use deltabus::{
    Decimal, EventStream, OpenBlock, Order, Result, Row, Side, Table, TableOptions, Text, Writer,
};

use crate::{Action, Message, Summary};

/// A row of `instruments`: the name behind the number in orders and trades.
#[derive(Row, Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Instrument {
    /// The number, which is unique on the bus.
    #[row(key)]
    pub instrument: u32,
    /// Where it trades.
    pub venue: Text<20>,
    /// What it is called there.
    pub symbol: Text<72>,
}

/// An event of `trades`. Its time is that of its block.
#[derive(Row, Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Trade {
    /// What traded.
    pub instrument: u32,
    /// The side that took liquidity, if the feed says.
    pub aggressor: Side,
    _reserved: [u8; 3],
    /// The price.
    pub price: Decimal,
    /// The size.
    pub size: Decimal,
    /// The resting order, or 0 if the feed names none.
    pub order: u64,
}

/// The handles of one partition's market tables.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Market {
    /// The table `instruments`.
    pub instruments: Table<Instrument>,
    /// The table `orders`.
    pub orders: Table<Order>,
    /// The event stream `trades`.
    pub trades: EventStream<Trade>,
}

impl Market {
    /// Declares the tables, sharded, with room for this many orders before they must grow.
    pub fn declare(writer: &mut Writer, orders: usize) -> Result<Self> {
        let sharded = TableOptions::default().sharded();
        Ok(Self {
            instruments: writer.table_with("instruments", &sharded)?,
            orders: writer.table_with("orders", &sharded.clone().capacity(orders))?,
            trades: writer.event_stream_with("trades", &sharded)?,
        })
    }

    /// Applies one message. Data that is imperfect, such as a cancel of an unknown order, is no
    /// error: it is counted in `summary`.
    #[inline]
    pub fn apply(
        &self,
        block: &mut OpenBlock<'_>,
        message: &Message,
        summary: &mut Summary,
    ) -> Result<()> {
        let instrument = message.instrument;
        summary.messages += 1;
        match message.action {
            Action::Add { id, side, price, size } => {
                self.add(block, Order::new(instrument, id, side, price, size), summary)?;
            }
            Action::Modify { id, side, price, size } if size.is_positive() => {
                summary.unknown_orders +=
                    u64::from(!block.rows(self.orders).contains(&(instrument, id)));
                block.upsert(self.orders, Order::new(instrument, id, side, price, size))?;
            }
            Action::Modify { id, .. } | Action::Delete { id } => {
                summary.unknown_orders +=
                    u64::from(block.delete(self.orders, &(instrument, id))?.is_none());
            }
            Action::Reduce { id, size } => {
                _ = self.reduce(block, (instrument, id), size, summary)?;
            }
            Action::Execute { id, size, price, aggressor } => {
                let resting = self.reduce(block, (instrument, id), size, summary)?;
                let aggressor = resting.map_or(aggressor, |order| order.side.opposite());
                if let Some(price) = price.or(resting.map(|order| order.price)) {
                    self.trade(block, Trade::new(instrument, aggressor, price, size, id), summary)?;
                }
            }
            Action::Replace { id, new_id, price, size } => {
                match block.delete(self.orders, &(instrument, id))? {
                    Some(old) => {
                        self.add(
                            block,
                            Order::new(instrument, new_id, old.side, price, size),
                            summary,
                        )?;
                    }
                    None => summary.unknown_orders += 1,
                }
            }
            Action::Trade { price, size, aggressor } => {
                self.trade(block, Trade::new(instrument, aggressor, price, size, 0), summary)?;
            }
            Action::Clear => self.clear(block, instrument)?,
            Action::List => {}
            Action::Skip(reason) => summary.skip(reason),
        }
        Ok(())
    }

    #[inline]
    fn add(&self, block: &mut OpenBlock<'_>, order: Order, summary: &mut Summary) -> Result<()> {
        if !order.size.is_positive() {
            summary.skip("orders of no size");
            return Ok(());
        }
        let key = (order.instrument, order.id);
        if block.rows(self.orders).contains(&key) {
            summary.duplicate_orders += 1;
            block.delete(self.orders, &key)?;
        }
        block.insert(self.orders, order)
    }

    #[inline]
    fn reduce(
        &self,
        block: &mut OpenBlock<'_>,
        key: (u32, u64),
        size: Decimal,
        summary: &mut Summary,
    ) -> Result<Option<Order>> {
        let resting = block.reduce(self.orders, &key, size)?;
        match resting {
            Some(order) => summary.overfills += u64::from(size > order.size),
            None => summary.unknown_orders += 1,
        }
        Ok(resting)
    }

    #[inline]
    fn trade(&self, block: &mut OpenBlock<'_>, trade: Trade, summary: &mut Summary) -> Result<()> {
        summary.trades += 1;
        block.emit(self.trades, trade)
    }

    /// Goes by the book, so that the cost is that of this instrument and not of the table.
    fn clear(&self, block: &mut OpenBlock<'_>, instrument: u32) -> Result<()> {
        let book = block.rows(self.orders).book(instrument);
        let queues = |side| book.depth(side).flat_map(move |level| book.queue(side, level.price()));
        let ids: Vec<_> =
            queues(Side::BID).chain(queues(Side::ASK)).map(|order| order.id).collect();
        ids.into_iter().try_for_each(|id| block.delete(self.orders, &(instrument, id)).map(drop))
    }
}

impl Trade {
    fn new(instrument: u32, aggressor: Side, price: Decimal, size: Decimal, order: u64) -> Self {
        Self { instrument, aggressor, _reserved: [0; 3], price, size, order }
    }
}
