//! The book that one writes with the standard library, done well: a `HashMap` of orders with a fast
//! hasher, a `BTreeMap` of levels for each side, and queues linked through a slab so that a delete
//! never searches one.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::iter::successors;

use anyhow::{Context, Result};
use deltabus::Side;
use itchy::{Body, Price4};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Book, Capacity, Depth, Level};
use crate::tape::{Change, Step};

const NONE: u32 = u32::MAX;

pub struct PlainBook(Vec<Instrument>);

#[derive(Clone, Copy, Default)]
pub struct Input {
    id: u64,
    price: i64,
    instrument: u32,
    size: u32,
    change: Change,
    side: Side,
}

struct Instrument {
    slots: FxHashMap<u64, u32>,
    orders: Vec<Order>,
    free: Vec<u32>,
    /// Bids, then asks.
    sides: [BTreeMap<i64, Queue>; 2],
}

#[derive(Clone, Copy)]
struct Order {
    id: u64,
    price: i64,
    size: u32,
    ahead: u32,
    behind: u32,
    is_ask: bool,
}

struct Queue {
    size: u64,
    first: u32,
    last: u32,
}

impl PlainBook {
    pub fn new(capacity: Capacity) -> Self {
        let orders = capacity.orders.div_ceil(capacity.instruments as usize);
        let instrument = |_| Instrument {
            slots: FxHashMap::with_capacity_and_hasher(orders, FxBuildHasher),
            orders: Vec::with_capacity(orders),
            free: Vec::new(),
            sides: Default::default(),
        };
        Self((0..capacity.instruments).map(instrument).collect())
    }
}

impl PlainBook {
    /// Applies a message as the `itchy` crate gives it. Locate codes count from 1.
    #[inline]
    pub fn apply_itch(&mut self, message: itchy::Message) -> Option<()> {
        // A message about the whole market has no stock's code.
        let Some(instrument) = message.stock_locate.checked_sub(1) else { return Some(()) };
        let book = &mut self.0[usize::from(instrument)];
        let input = |id, price: Price4, size, side| Input {
            id,
            price: price.raw().into(),
            size,
            side,
            ..Input::default()
        };
        match message.body {
            Body::AddOrder(order) => {
                let side = if order.side == itchy::Side::Buy { Side::BID } else { Side::ASK };
                book.add(&input(order.reference, order.price, order.shares, side));
            }
            Body::OrderExecuted { reference: id, executed: by, .. }
            | Body::OrderCancelled { reference: id, cancelled: by } => {
                if book.order(id)?.size > by { book.reduce(id, by)? } else { book.delete(id)? }
            }
            Body::DeleteOrder { reference } => book.delete(reference)?,
            Body::ReplaceOrder(new) => {
                let side =
                    if book.order(new.old_reference)?.is_ask { Side::ASK } else { Side::BID };
                book.delete(new.old_reference)?;
                book.add(&input(new.new_reference, new.price, new.shares, side));
            }
            _ => {}
        }
        Some(())
    }
}

impl Book for PlainBook {
    type Input = Input;

    fn input(&Step { id, price, instrument, size, change, side, .. }: &Step) -> Input {
        Input { id, price, instrument, size, change, side }
    }

    #[inline]
    fn apply(&mut self, input: &Input) -> Result<()> {
        let book = &mut self.0[input.instrument as usize];
        match input.change {
            Change::Add => {
                book.add(input);
                Ok(())
            }
            Change::Reduce(by) => book.reduce(input.id, by).context("no order to reduce"),
            Change::Delete => book.delete(input.id).context("no order to delete"),
        }
    }
}

impl Instrument {
    #[inline]
    fn order(&self, id: u64) -> Option<&Order> {
        Some(&self.orders[*self.slots.get(&id)? as usize])
    }

    #[inline]
    fn add(&mut self, &Input { id, price, size, side, .. }: &Input) {
        let is_ask = side == Side::ASK;
        let slot = self.free.pop().unwrap_or(self.orders.len() as u32);
        let empty = Queue { size: 0, first: slot, last: NONE };
        let queue = self.sides[usize::from(is_ask)].entry(price).or_insert(empty);
        let order = Order { id, price, size, ahead: queue.last, behind: NONE, is_ask };
        if queue.last != NONE {
            self.orders[queue.last as usize].behind = slot;
        }
        queue.last = slot;
        queue.size += u64::from(size);
        match self.orders.get_mut(slot as usize) {
            Some(freed) => *freed = order,
            None => self.orders.push(order),
        }
        self.slots.insert(id, slot);
    }

    #[inline]
    fn reduce(&mut self, id: u64, by: u32) -> Option<()> {
        let order = &mut self.orders[*self.slots.get(&id)? as usize];
        order.size -= by;
        self.sides[usize::from(order.is_ask)].get_mut(&order.price)?.size -= u64::from(by);
        Some(())
    }

    #[inline]
    fn delete(&mut self, id: u64) -> Option<()> {
        let slot = self.slots.remove(&id)?;
        let Order { price, size, ahead, behind, is_ask, .. } = self.orders[slot as usize];
        self.free.push(slot);
        let Entry::Occupied(mut level) = self.sides[usize::from(is_ask)].entry(price) else {
            return None;
        };
        let queue = level.get_mut();
        queue.size -= u64::from(size);
        match ahead {
            NONE => queue.first = behind,
            _ => self.orders[ahead as usize].behind = behind,
        }
        match behind {
            NONE => queue.last = ahead,
            _ => self.orders[behind as usize].ahead = ahead,
        }
        if queue.first == NONE {
            level.remove();
        }
        Some(())
    }

    fn level(&self, side: Side, (&price, queue): (&i64, &Queue)) -> Level {
        let at = |slot: u32| self.orders.get(slot as usize);
        let orders = successors(at(queue.first), |order| at(order.behind));
        let orders = orders.map(|order| (order.id, order.size)).collect();
        Level { side, price, size: queue.size, queue: Some(orders) }
    }
}

impl Depth for PlainBook {
    fn levels(&self, instrument: u32) -> Result<Vec<Level>> {
        let book = &self.0[instrument as usize];
        let bids = book.sides[0].iter().rev().map(|level| book.level(Side::BID, level));
        let asks = book.sides[1].iter().map(|level| book.level(Side::ASK, level));
        Ok(bids.chain(asks).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tape::Tape;

    #[test]
    fn it_agrees_with_a_list_of_orders_in_arrival_order() {
        let steps = Tape::sample().steps;
        let mut book = PlainBook::new(Capacity::of(&steps));
        let mut list = Vec::<Step>::new();
        for step in &steps {
            book.apply(&PlainBook::input(step)).unwrap();
            match (step.change, list.iter().position(|order| order.id == step.id)) {
                (Change::Reduce(by), Some(at)) => list[at].size -= by,
                (Change::Delete, Some(at)) => _ = list.remove(at),
                _ => list.push(*step),
            }
        }
        list.sort_by_key(|o| if o.side == Side::BID { (0, -o.price) } else { (1, o.price) });
        let level = |orders: &[Step]| Level {
            side: orders[0].side,
            price: orders[0].price,
            size: orders.iter().map(|order| u64::from(order.size)).sum(),
            queue: Some(orders.iter().map(|order| (order.id, order.size)).collect()),
        };
        let queues = list.chunk_by(|a, b| (a.side, a.price) == (b.side, b.price));
        assert!(list.len() > 10);
        assert_eq!(book.levels(0).unwrap(), queues.map(level).collect::<Vec<_>>());
    }
}
