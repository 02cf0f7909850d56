//! hftbacktest's three L3 books, one for each instrument. They keep orders and the size at each
//! price, but no queues.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use anyhow::{Result, anyhow};
use deltabus::Side;
use hftbacktest::depth::{
    BTreeMarketDepth, HashMapMarketDepth, L3MarketDepth, ROIVectorMarketDepth,
};

use super::{Book, Capacity, Depth, Level};
use crate::tape::{Change, Step};

const LOT: f64 = 1.0;

pub struct Hftbacktest<D> {
    books: Vec<D>,
    grid: Grid,
}

/// A reduction comes with the price and the size that is left, which spares these books a look-up.
pub struct Input {
    time_ns: i64,
    id: u64,
    price: f64,
    size: f64,
    instrument: u32,
    change: Change,
    side: Side,
}

/// The widest tick and the narrowest range that hold every price: these books' best settings.
#[derive(Clone)]
struct Grid {
    tick: i64,
    prices: RangeInclusive<i64>,
}

impl Grid {
    fn of(steps: &[Step]) -> Self {
        fn divisor(a: i64, b: i64) -> i64 {
            if b == 0 { a.abs() } else { divisor(b, a % b) }
        }
        let prices = || steps.iter().map(|step| step.price);
        let (low, high) = (prices().min().unwrap_or(0), prices().max().unwrap_or(0));
        Self { tick: prices().fold(0, divisor).max(1), prices: low..=high }
    }
}

impl<D> Hftbacktest<D> {
    fn new(capacity: Capacity, steps: &[Step], book: impl Fn(&Grid) -> D) -> Self {
        let grid = Grid::of(steps);
        Self { books: (0..capacity.instruments).map(|_| book(&grid)).collect(), grid }
    }
}

impl Hftbacktest<HashMapMarketDepth> {
    pub fn hash_map(capacity: Capacity, steps: &[Step]) -> Self {
        Self::new(capacity, steps, |grid| HashMapMarketDepth::new(grid.tick as f64, LOT))
    }
}

impl Hftbacktest<BTreeMarketDepth> {
    pub fn b_tree(capacity: Capacity, steps: &[Step]) -> Self {
        Self::new(capacity, steps, |grid| BTreeMarketDepth::new(grid.tick as f64, LOT))
    }
}

impl Hftbacktest<ROIVectorMarketDepth> {
    pub fn vector(capacity: Capacity, steps: &[Step]) -> Self {
        Self::new(capacity, steps, |Grid { tick, prices }| {
            let (low, high) = (*prices.start() as f64, *prices.end() as f64);
            ROIVectorMarketDepth::new(*tick as f64, LOT, low, high)
        })
    }
}

impl<D: L3MarketDepth<Error: Debug> + Send> Book for Hftbacktest<D> {
    type Input = Input;

    fn input(&Step { time_ns, instrument, change, id, side, price, size }: &Step) -> Input {
        Input { time_ns, id, price: price as f64, size: size.into(), instrument, change, side }
    }

    #[inline]
    fn apply(&mut self, input: &Input) -> Result<()> {
        let &Input { time_ns, id, price, size, instrument, change, side } = input;
        let book = &mut self.books[instrument as usize];
        match (change, side) {
            (Change::Add, Side::BID) => book.add_buy_order(id, price, size, time_ns).map(drop),
            (Change::Add, _) => book.add_sell_order(id, price, size, time_ns).map(drop),
            (Change::Reduce(_), _) => book.modify_order(id, price, size, time_ns).map(drop),
            (Change::Delete, _) => book.delete_order(id, time_ns).map(drop),
        }
        .map_err(|error| anyhow!("{error:?}"))
    }
}

impl<D: L3MarketDepth> Depth for Hftbacktest<D> {
    fn levels(&self, instrument: u32) -> Result<Vec<Level>> {
        let book = &self.books[instrument as usize];
        let Grid { tick, prices } = &self.grid;
        let ticks = prices.start() / tick..=prices.end() / tick;
        let level =
            |side, at, size: f64| Level { side, price: at * tick, size: size as u64, queue: None };
        let bids = ticks.clone().rev().map(|at| level(Side::BID, at, book.bid_qty_at_tick(at)));
        let asks = ticks.map(|at| level(Side::ASK, at, book.ask_qty_at_tick(at)));
        Ok(bids.chain(asks).filter(|level| level.size > 0).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::books::Referee;
    use crate::tape::Tape;

    #[test]
    fn all_three_end_with_the_referees_depth() {
        fn check<B: Book>(mut book: B, steps: &[Step]) {
            let mut referee = Referee::new(Capacity::of(steps));
            referee.watch(steps).unwrap();
            assert!(referee.check(&book).is_err(), "an empty book passes");
            book.replay(&B::inputs(steps)).unwrap();
            referee.check(&book).unwrap();
        }
        let steps = &Tape::sample().steps;
        check(Hftbacktest::hash_map(Capacity::of(steps), steps), steps);
        check(Hftbacktest::b_tree(Capacity::of(steps), steps), steps);
        check(Hftbacktest::vector(Capacity::of(steps), steps), steps);
    }
}
