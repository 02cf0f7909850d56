//! deltabus: a writer that publishes a block for each step, and a gating replica.

use anyhow::{Context, Result, ensure};
use deltabus::{Decimal, Order, PREFETCH_BATCH, Upcoming, Rows, Side, Table, TableOptions, Timestamp, Wait, Waiter, Writer};

use super::{Book, Capacity, Depth, Level, Replica};
use crate::method::ScratchBus;
use crate::tape::{Change, PRICE_SCALE, Step, units};

pub struct OurBook {
    pub writer: Writer,
    pub orders: Table<Order>,
}

pub struct OurReplica {
    pub replica: deltabus::Replica,
    pub orders: Table<Order>,
    waiter: Waiter,
}

/// The order holds the key, and for a reduction the size to take off.
pub struct Input {
    time: Timestamp,
    change: Change,
    order: Order,
}

impl OurBook {
    pub fn open(bus: &ScratchBus, capacity: Capacity) -> Result<Self> {
        let mut writer = bus.writer()?;
        let options = TableOptions::default().capacity(capacity.orders);
        let orders = writer.table_with("orders", &options)?;
        Ok(Self { writer, orders })
    }

    /// Applies a step at the commit time that the writer is set to: at first, the host's.
    #[inline]
    pub fn change(&mut self, &Input { change, order, .. }: &Input) -> Result<()> {
        let key = (order.instrument, order.id);
        match change {
            Change::Add => _ = self.writer.insert(self.orders, order)?,
            Change::Reduce(_) => _ = self.writer.reduce(self.orders, &key, order.size)?,
            Change::Delete => _ = self.writer.delete(self.orders, &key)?,
        }
        Ok(())
    }
}

impl Book for OurBook {
    type Input = Input;

    fn input(step: &Step) -> Input {
        let price = Decimal::new(step.price, PRICE_SCALE).expect("the price came from a decimal");
        let size = if let Change::Reduce(by) = step.change { by } else { step.size };
        let order = Order::new(step.instrument, step.id, step.side, price, size.into());
        Input { time: Timestamp::from_nanos(step.time_ns), change: step.change, order }
    }

    #[inline]
    fn apply(&mut self, input: &Input) -> Result<()> {
        self.writer.set_time(input.time);
        self.change(input)
    }

    #[inline(never)]
    fn replay(&mut self, inputs: &[Input]) -> Result<()> {
        for batch in inputs.chunks(PREFETCH_BATCH) {
            let upcoming = batch.iter().map(|&Input { change, order, .. }| match change {
                Change::Add => Upcoming::Row(order),
                _ => Upcoming::Key((order.instrument, order.id)),
            });
            self.writer.prefetch(self.orders, upcoming);
            batch.iter().try_for_each(|input| self.apply(input))?;
        }
        Ok(())
    }
}

impl OurReplica {
    pub fn attach(bus: &ScratchBus) -> Result<Self> {
        let mut replica = bus.gating_replica()?;
        let orders = replica.table("orders")?;
        Ok(Self { replica, orders, waiter: Waiter::new(Wait::Spin) })
    }
}

impl Replica for OurReplica {
    #[inline]
    fn poll(&mut self, mut each: impl FnMut()) -> Result<usize> {
        let applied = self.replica.poll(|_| each())?;
        self.waiter.after(applied);
        Ok(applied)
    }
}

impl Depth for OurBook {
    fn levels(&self, instrument: u32) -> Result<Vec<Level>> {
        levels(self.writer.rows(self.orders), instrument)
    }
}

impl Depth for OurReplica {
    fn levels(&self, instrument: u32) -> Result<Vec<Level>> {
        levels(self.replica.rows(self.orders), instrument)
    }
}

/// Asks for depth, queues and every order by its key.
fn levels(rows: Rows<'_, Order>, instrument: u32) -> Result<Vec<Level>> {
    let (book, mut levels) = (rows.book(instrument), Vec::new());
    for side in [Side::BID, Side::ASK] {
        for level in book.depth(side) {
            let queue = book.queue(side, level.price()).map(|order| {
                ensure!(rows.get(&(instrument, order.id)) == Some(order), "get misses {order:?}");
                Ok((order.id, units(order.size, 0)?))
            });
            levels.push(Level {
                side,
                price: units(level.price(), PRICE_SCALE)?,
                size: units(level.size().to_decimal().context("a level is too large")?, 0)?,
                queue: Some(queue.collect::<Result<_>>()?),
            });
        }
    }
    Ok(levels)
}
