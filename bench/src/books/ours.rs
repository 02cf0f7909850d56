//! deltabus: a writer that publishes a block for each step, and a gating replica.

use anyhow::{Context, Result, ensure};
use deltabus::{
    Decimal, Edit, Order, PREFETCH_BATCH, Rows, Side, Table, TableOptions, Timestamp, Upcoming,
    Wait, Waiter, Writer,
};

use super::{Book, Capacity, Depth, Level, Replica};
use crate::method::ScratchBus;
use crate::tape::{Change, PRICE_SCALE, Step, units};

/// A writer under the benchmark's conditions: it prefetches, is given each commit time, and makes each
/// change by a direct call.
pub struct OurBook {
    pub writer: Writer,
    pub orders: Table<Order>,
}

/// A writer under conditions that are chosen at compile time, so that none pays for a switch.
pub struct Varied<const PREFETCH: bool, const HOST_CLOCK: bool, const IN_BLOCK: bool>(pub OurBook);

/// A writer that is given its changes through [`Writer::apply`], and so writes no prefetching.
pub struct Batched(pub OurBook);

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

    #[inline(always)]
    fn change_in_block(&mut self, input: &Input) -> Result<()> {
        let orders = self.orders;
        self.writer.block(|block| match input.kind {
            Kind::Add => block.insert(orders, input.order()),
            Kind::Reduce => block.reduce(orders, &input.key(), input.size).map(drop),
            Kind::Delete => block.delete(orders, &input.key()).map(drop),
        })?;
        Ok(())
    }

    /// Applies a step at the host's time, or else `delay_ns` after its own.
    #[inline(always)]
    fn step<const HOST_CLOCK: bool, const IN_BLOCK: bool>(
        &mut self,
        input: &Input,
        delay_ns: i64,
    ) -> Result<()> {
        if !HOST_CLOCK {
            self.writer.set_time(Timestamp::from_nanos(input.time.as_nanos() + delay_ns));
        }
        if IN_BLOCK { self.change_in_block(input) } else { self.change(input) }
    }

    /// Applies steps a batch at a time, each batch after prefetching for it.
    #[inline(always)]
    fn steps_in_batches<const HOST_CLOCK: bool, const IN_BLOCK: bool>(
        &mut self,
        inputs: &[Input],
        delay_ns: i64,
    ) -> Result<()> {
        for batch in inputs.chunks(PREFETCH_BATCH) {
            let upcoming = batch.iter().map(|input| match input.kind {
                Kind::Add => Upcoming::Row(input.order()),
                _ => Upcoming::Key(input.key()),
            });
            self.writer.prefetch(self.orders, upcoming);
            for input in batch {
                self.step::<HOST_CLOCK, IN_BLOCK>(input, delay_ns)?;
            }
        }
        Ok(())
    }

    /// The timed loop. It is never inlined, so that it has a name in a profile.
    #[inline(never)]
    fn steps<const PREFETCH: bool, const HOST_CLOCK: bool, const IN_BLOCK: bool>(
        &mut self,
        inputs: &[Input],
    ) -> Result<()> {
        // Commit times never go back. Without a delay, those of steps that are played again would
        // stand still, and compress too well.
        let now_ns = self.writer.time().as_nanos();
        let behind_ns = |first: &Input| now_ns.saturating_sub(first.time.as_nanos()).max(0);
        let delay_ns = inputs.first().map_or(0, behind_ns);
        if PREFETCH {
            return self.steps_in_batches::<HOST_CLOCK, IN_BLOCK>(inputs, delay_ns);
        }
        for input in inputs {
            self.step::<HOST_CLOCK, IN_BLOCK>(input, delay_ns)?;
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
        self.step::<false, false>(input, 0)
    }

    fn replay(&mut self, inputs: &[Input]) -> Result<()> {
        self.steps::<true, false, false>(inputs)
    }
}

impl<const PREFETCH: bool, const HOST_CLOCK: bool, const IN_BLOCK: bool> Book
    for Varied<PREFETCH, HOST_CLOCK, IN_BLOCK>
{
    type Input = Input;

    fn input(step: &Step) -> Input {
        OurBook::input(step)
    }

    #[inline(always)]
    fn apply(&mut self, input: &Input) -> Result<()> {
        self.0.step::<HOST_CLOCK, IN_BLOCK>(input, 0)
    }

    fn replay(&mut self, inputs: &[Input]) -> Result<()> {
        self.0.steps::<PREFETCH, HOST_CLOCK, IN_BLOCK>(inputs)
    }
}

impl Book for Batched {
    type Input = Edit<Order>;

    fn input(step: &Step) -> Edit<Order> {
        let input = OurBook::input(step);
        let edit = match input.kind {
            Kind::Add => Edit::insert(input.order()),
            Kind::Reduce => Edit::reduce(&input.key(), input.size),
            Kind::Delete => Edit::delete(&input.key()),
        };
        edit.at(input.time)
    }

    fn apply(&mut self, input: &Edit<Order>) -> Result<()> {
        self.replay(std::slice::from_ref(input))
    }

    #[inline(never)]
    fn replay(&mut self, inputs: &[Edit<Order>]) -> Result<()> {
        self.0.writer.apply(self.0.orders, inputs)?;
        Ok(())
    }
}

impl Depth for Batched {
    fn levels(&self, instrument: u32) -> Result<Vec<Level>> {
        self.0.levels(instrument)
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

impl<const PREFETCH: bool, const HOST_CLOCK: bool, const IN_BLOCK: bool> Depth
    for Varied<PREFETCH, HOST_CLOCK, IN_BLOCK>
{
    fn levels(&self, instrument: u32) -> Result<Vec<Level>> {
        self.0.levels(instrument)
    }
}

impl Depth for OurReplica {
    fn levels(&self, instrument: u32) -> Result<Vec<Level>> {
        levels(self.replica.rows(self.orders), instrument)
    }
}

/// Asks for depth, queues and every order by its key.
pub fn levels(rows: Rows<'_, Order>, instrument: u32) -> Result<Vec<Level>> {
    let book = rows.book(instrument);
    let mut levels = Vec::new();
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
