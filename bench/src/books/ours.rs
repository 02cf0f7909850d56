//! deltabus: a writer that publishes a block for each step, and a gating replica.

use anyhow::{Context, Result, ensure};
use deltabus::{
    Decimal, Order, PREFETCH_BATCH, Rows, Side, Table, TableOptions, Timestamp, Upcoming, Wait,
    Waiter, Writer,
};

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

/// For a reduction, the size is what to take off.
pub struct Input {
    time: Timestamp,
    id: u64,
    price: Decimal,
    size: Decimal,
    instrument: u32,
    side: Side,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Add,
    Reduce,
    Delete,
}

impl Input {
    #[inline(always)]
    fn key(&self) -> (u32, u64) {
        (self.instrument, self.id)
    }

    #[inline(always)]
    fn order(&self) -> Order {
        Order::new(self.instrument, self.id, self.side, self.price, self.size)
    }
}

impl OurBook {
    pub fn open(bus: &ScratchBus, capacity: Capacity) -> Result<Self> {
        let mut writer = bus.writer()?;
        let options = TableOptions::default().capacity(capacity.orders);
        let orders = writer.table_with("orders", &options)?;
        Ok(Self { writer, orders })
    }

    /// Applies a step at the commit time that the writer is set to: at first, the host's.
    #[inline(always)]
    pub fn change(&mut self, input: &Input) -> Result<()> {
        match input.kind {
            Kind::Add => _ = self.writer.insert(self.orders, input.order())?,
            Kind::Reduce => _ = self.writer.reduce(self.orders, &input.key(), input.size)?,
            Kind::Delete => _ = self.writer.delete(self.orders, &input.key())?,
        }
        Ok(())
    }
}

impl Book for OurBook {
    type Input = Input;

    fn input(step: &Step) -> Input {
        let price = Decimal::new(step.price, PRICE_SCALE).expect("the price came from a decimal");
        let (kind, size) = match step.change {
            Change::Add => (Kind::Add, step.size),
            Change::Reduce(by) => (Kind::Reduce, by),
            Change::Delete => (Kind::Delete, 0),
        };
        let &Step { id, instrument, side, .. } = step;
        Input {
            time: Timestamp::from_nanos(step.time_ns),
            id,
            price,
            size: size.into(),
            instrument,
            side,
            kind,
        }
    }

    #[inline(always)]
    fn apply(&mut self, input: &Input) -> Result<()> {
        self.writer.set_time(input.time);
        self.change(input)
    }

    #[inline(never)]
    fn replay(&mut self, inputs: &[Input]) -> Result<()> {
        for batch in inputs.chunks(PREFETCH_BATCH) {
            let upcoming = batch.iter().map(|input| match input.kind {
                Kind::Add => Upcoming::Row(input.order()),
                _ => Upcoming::Key(input.key()),
            });
            self.writer.prefetch(self.orders, upcoming);
            for input in batch {
                self.apply(input)?;
            }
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
pub fn levels(rows: Rows<'_, Order>, instrument: u32) -> Result<Vec<Level>> {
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
