//! A book as `book` and `demo` print it.

use std::io::{self, Write};

use deltabus::{Book, Decimal, Level, Order, Side, Timestamp};
use deltabus_format::{Align, Grid, escape, format_time};
use serde_json::{Value, json};

use crate::output::Format;

/// The levels that are shown of one book, each with its queue if that is shown too.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Ladder {
    sides: [Vec<(Level, Queue)>; 2],
}

type Queue = Option<Vec<(u64, Decimal)>>;

impl Ladder {
    /// A depth of 0 is every level.
    pub(super) fn of(book: Book<'_, Order>, depth: usize, queues: bool) -> Self {
        let side = |side| {
            let queue = |level: Level| {
                book.queue(side, level.price()).map(|order| (order.id, order.size)).collect()
            };
            let levels = book.depth(side).take(if depth == 0 { usize::MAX } else { depth });
            levels.map(|level| (level, queues.then(|| queue(level)))).collect()
        };
        Self { sides: [Side::BID, Side::ASK].map(side) }
    }

    pub(super) fn write(
        &self,
        out: &mut impl Write,
        format: Format,
        symbol: &str,
        venue: &str,
        time: Timestamp,
    ) -> io::Result<()> {
        let time = format_time(time);
        if format == Format::Json {
            let [bids, asks] =
                self.sides.each_ref().map(|side| side.iter().map(level_to_json).collect::<Value>());
            return writeln!(
                out,
                "{}",
                json!({"symbol": symbol, "time": time, "bids": bids, "asks": asks})
            );
        }
        let title = [symbol, venue, &time].into_iter().filter(|part| !part.is_empty());
        writeln!(out, "{}", escape(&title.collect::<Vec<_>>().join("  ")))?;
        match self.sides.iter().flatten().next() {
            None => writeln!(out, "no orders\n"),
            Some((_, None)) => writeln!(out, "{}", self.side_by_side()),
            Some((_, Some(_))) => writeln!(out, "{}", self.with_queues()),
        }
    }

    /// Prints every price with as many decimals as the finest, so that they line up.
    fn price_format(&self) -> impl Fn(&Level) -> String {
        let decimals = |(level, _): &(Level, Queue)| {
            (0..).find(|&scale| {
                level.price().to_units(scale).is_some() || scale == Decimal::MAX_SCALE
            })
        };
        let decimals = self.sides.iter().flatten().filter_map(decimals).max().unwrap_or(0) as usize;
        move |level| format!("{:.decimals$}", level.price())
    }

    fn side_by_side(&self) -> Grid {
        let mut grid = Grid::new(
            &["orders", "size", "bid", "ask", "size", "orders"].map(|title| (title, Align::Right)),
        );
        let ([bids, asks], price) = (&self.sides, self.price_format());
        let cells = |side: &[(Level, Queue)], rank: usize| match side.get(rank) {
            Some((level, _)) => {
                [price(level), level.size().to_string(), level.orders().to_string()]
            }
            None => Default::default(),
        };
        for rank in 0..bids.len().max(asks.len()) {
            grid.push(cells(bids, rank).into_iter().rev().chain(cells(asks, rank)));
        }
        grid
    }

    fn with_queues(&self) -> Grid {
        let (left, right) = (Align::Left, Align::Right);
        let mut grid = Grid::new(&[
            ("side", left),
            ("price", right),
            ("size", right),
            ("queue (id:size), first in line first", left),
        ]);
        let ([bids, asks], price) = (&self.sides, self.price_format());
        for (side, (level, queue)) in
            asks.iter().rev().map(|ask| ("ask", ask)).chain(bids.iter().map(|bid| ("bid", bid)))
        {
            let queue: Vec<_> =
                queue.iter().flatten().map(|(id, size)| format!("{id}:{size}")).collect();
            grid.push([side.into(), price(level), level.size().to_string(), queue.join(" ")]);
        }
        grid
    }
}

fn level_to_json((level, queue): &(Level, Queue)) -> Value {
    let mut object = json!({"price": level.price().to_string(), "size": level.size().to_string(), "orders": level.orders()});
    if let Some(queue) = queue {
        object["queue"] =
            queue.iter().map(|(id, size)| json!({"id": id, "size": size.to_string()})).collect();
    }
    object
}
