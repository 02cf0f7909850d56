//! A seeded market with the shape of a liquid stock's order flow.

use std::collections::{BTreeMap, VecDeque};

use deltabus::{Decimal, Side, Timestamp};
use fastrand::Rng;

use crate::{Action, Message};

/// 2026-01-05 14:30 UTC.
pub(crate) const OPEN_NS: i64 = 1_767_623_400_000_000_000;
/// The mean time between two blocks.
pub(crate) const MEAN_GAP_NS: i64 = 10_000;
/// A book grows to about this many orders, and stays there.
const RESTING_ORDERS: usize = 400;

/// Gives an endless, valid stream of messages. The same seed gives the same stream.
///
/// Of the orders that enter, over nine in ten are cancelled, young ones first. Most rest within a
/// few ticks of the best price, with a tail of over a hundred. Trades take the heads of the best
/// queues, several in one block if they sweep. A few instruments get most of the flow.
#[derive(Clone, Debug)]
pub struct Simulator {
    random: Rng,
    books: Vec<SimulatedBook>,
    time_ns: i64,
    next_id: u64,
}

#[derive(Clone, Debug, Default)]
struct SimulatedBook {
    /// For bids and for asks: queues of (id, size), by rank, which is lowest for the best price.
    sides: [BTreeMap<i64, VecDeque<(u64, u32)>>; 2],
    /// (id, side, rank) of the orders, oldest first.
    by_age: Vec<(u64, usize, i64)>,
    /// The last traded price, in cents.
    reference: i64,
}

const SIDES: [Side; 2] = [Side::BID, Side::ASK];

/// Turns a price in cents into a rank, and back.
fn flip(side: usize, value: i64) -> i64 {
    if side == 0 { -value } else { value }
}

fn price(side: usize, rank: i64) -> Decimal {
    Decimal::new(flip(side, rank), 2).expect("cents fit")
}

impl Simulator {
    /// A market of instruments numbered from 0, all with empty books. There is at least one.
    pub fn new(seed: u64, instruments: u32) -> Self {
        let mut random = Rng::with_seed(seed);
        let book =
            |_| SimulatedBook { reference: random.i64(2_000..50_000), ..SimulatedBook::default() };
        Self {
            books: (0..instruments.max(1)).map(book).collect(),
            random,
            time_ns: OPEN_NS,
            next_id: 1,
        }
    }

    /// Replaces the content of `block` by the next block's messages.
    pub fn next_block(&mut self, block: &mut Vec<Message>) {
        block.clear();
        self.time_ns += self.random.i64(1..2 * MEAN_GAP_NS);
        let index = self.skewed(self.books.len());
        let time = Timestamp::from_nanos(self.time_ns);
        let mut send = |action| block.push(Message::new(time, index as u32, action));

        // Adds outweigh the rest in a thin book, and balance them in a full one.
        let resting = self.books[index].by_age.len();
        let adds = 1_000 - 510 * resting.min(RESTING_ORDERS * 5 / 4) / RESTING_ORDERS;
        if self.random.usize(..1_000) < adds {
            let side = self.random.usize(..2);
            let (id, price, size) = self.add(index, side);
            return send(Action::Add { id, side: SIDES[side], price, size });
        }
        match self.random.u8(..100) {
            0..4 => self.trade(index, send),
            4..14 => {
                let (id, side) = self.cancel(index);
                let (new_id, price, size) = self.add(index, side);
                send(Action::Replace { id, new_id, price, size });
            }
            14..16 => send(self.reduce(index)),
            _ => send(Action::Delete { id: self.cancel(index).0 }),
        }
    }

    /// A number below `bound`, far more often low than high.
    fn skewed(&mut self, bound: usize) -> usize {
        let fraction = self.random.f64();
        (fraction * fraction * fraction * bound as f64) as usize
    }

    fn add(&mut self, index: usize, side: usize) -> (u64, Decimal, Decimal) {
        let reach = if self.random.u8(..10) == 0 { 150 } else { 8 };
        let away = self.skewed(reach) as i64;
        let size = 100 * (1 + self.skewed(10) as u32);
        let book = &mut self.books[index];
        let opposite = book.sides[1 - side].keys().next();
        let rank = opposite.map_or(flip(side, book.reference), |rank| -rank) + 1 + away;
        let id = self.next_id;
        self.next_id += 1;
        book.sides[side].entry(rank).or_default().push_back((id, size));
        book.by_age.push((id, side, rank));
        (id, price(side, rank), size.into())
    }

    fn pick(&mut self, index: usize) -> usize {
        let resting = self.books[index].by_age.len();
        resting - 1 - self.skewed(resting)
    }

    fn cancel(&mut self, index: usize) -> (u64, usize) {
        let age = self.pick(index);
        self.books[index].remove(age)
    }

    fn reduce(&mut self, index: usize) -> Action {
        let age = self.pick(index);
        let book = &mut self.books[index];
        let (id, side, rank) = book.by_age[age];
        match book.sides[side].entry(rank).or_default().iter_mut().find(|order| order.0 == id) {
            Some((_, size)) if *size > 100 => {
                *size -= 100;
                Action::Reduce { id, size: 100.into() }
            }
            _ => Action::Delete { id: book.remove(age).0 },
        }
    }

    fn trade(&mut self, index: usize, mut send: impl FnMut(Action)) {
        let mut wanted = 100 * (1 + self.skewed(12) as u32);
        let side = self.random.usize(..2);
        let book = &mut self.books[index];
        let side = if book.sides[side].is_empty() { 1 - side } else { side };
        while wanted > 0
            && let Some((&rank, queue)) = book.sides[side].iter_mut().next()
        {
            let (id, left) = &mut queue[0];
            let id = *id;
            let size = wanted.min(*left);
            wanted -= size;
            *left -= size;
            book.reference = flip(side, rank);
            if *left == 0 {
                book.remove(book.by_age.partition_point(|order| order.0 < id));
            }
            send(Action::Execute {
                id,
                size: size.into(),
                price: None,
                aggressor: SIDES[1 - side],
                trade: 0,
            });
        }
    }
}

impl SimulatedBook {
    /// Gives the order's id and side.
    fn remove(&mut self, age: usize) -> (u64, usize) {
        let (id, side, rank) = self.by_age.remove(age);
        let queue = self.sides[side].entry(rank).or_default();
        queue.remove(queue.partition_point(|order| order.0 < id));
        if queue.is_empty() {
            self.sides[side].remove(&rank);
        }
        (id, side)
    }
}
