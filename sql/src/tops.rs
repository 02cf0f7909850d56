//! The best levels of each book in a table, after each block that has changed them.
//!
//! They are read from the books that a replica keeps anyway, before and after the block. So a query remembers nothing for them.

use deltabus::{
    Block, BookRow, Dynamic, Field, Level, Order, PriceLevel, Replica, Rows, Side, Table, Type,
    Value,
};

use crate::Result;
use crate::error::fail;
use crate::value::types::nullable;

/// The most levels of `LEVELS`.
pub(crate) const MAX_DEPTH: usize = 1_000;

/// The table of a partition that says which of its books are stale.
pub(crate) const LISTINGS: &str = "instruments";

/// The columns of `LEVELS`. `QUOTES` does not show the second.
pub(crate) fn fields(shows_level: bool) -> Vec<Field> {
    let level = Field::new("level", Type::Int(4));
    let keys = [
        Field::new("instrument", Type::UInt(4)),
        if shows_level { level } else { level.padding() },
    ];
    let sides = ["bid_price", "bid_size", "ask_price", "ask_size"];
    let sides = sides.map(|name| nullable(name, Type::Numeric));
    keys.into_iter().chain(sides).chain([Field::new("stale", Type::Bool)]).collect()
}

/// The replica's table [`LISTINGS`], unless it has none that goes by instrument.
fn listings(replica: &Replica) -> Option<Table<Dynamic>> {
    let info = replica.tables().iter().find(|info| info.name() == LISTINGS)?;
    let keys = info.schema().fields().iter().filter(|field| field.is_key());
    info.table().filter(|_| keys.eq([&Field::new("instrument", Type::UInt(4)).key()]))
}

fn is_stale(replica: &Replica, instrument: u32) -> bool {
    let row = listings(replica).and_then(|table| replica.rows(table).get(&[instrument.into()]));
    matches!(row.and_then(|row| row.get("stale")), Some(Value::Bool(true)))
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Books {
    Orders(Table<Order>),
    Levels(Table<PriceLevel>),
}

/// The bid and the ask at one depth.
type Rung = [Option<Level>; 2];

impl Books {
    /// Takes the handle of whichever kind of row the table has.
    pub(crate) fn of(
        name: &str,
        orders: deltabus::Result<Table<Order>>,
        levels: impl FnOnce() -> deltabus::Result<Table<PriceLevel>>,
    ) -> Result<Self> {
        match orders.map(Self::Orders).or_else(|_| levels().map(Self::Levels)) {
            Ok(books) => Ok(books),
            Err(error @ deltabus::Error::Journal(_)) => Err(error.into()),
            Err(_) => {
                fail!("{name} is not a table of orders or of price levels, such as a feed writes")
            }
        }
    }

    fn instruments(self, replica: &Replica) -> Vec<u32> {
        match self {
            Self::Orders(table) => replica.rows(table).instruments(),
            Self::Levels(table) => replica.rows(table).instruments(),
        }
    }

    fn read(self, replica: &Replica, instrument: u32, depth: usize, out: &mut Vec<Rung>) {
        fn read<R: BookRow>(rows: Rows<'_, R>, instrument: u32, depth: usize, out: &mut Vec<Rung>) {
            let book = rows.book(instrument);
            if depth == 1 {
                let best = [book.best_bid(), book.best_ask()];
                return out.extend((best != [None; 2]).then_some(best));
            }
            let [mut bids, mut asks] = [Side::BID, Side::ASK].map(|side| book.depth(side));
            let rungs = std::iter::repeat_with(|| [bids.next(), asks.next()]);
            out.extend(rungs.take(depth).take_while(|rung| *rung != [None; 2]));
        }
        match self {
            Self::Orders(table) => read(replica.rows(table), instrument, depth, out),
            Self::Levels(table) => read(replica.rows(table), instrument, depth, out),
        }
    }
}

/// Follows the tops of one shard's books across a block.
#[derive(Debug, Default)]
pub(crate) struct Tops {
    /// It is there once the replica has come to the table.
    books: Option<Books>,
    /// The instruments that the block at hand changes, and where each one's rungs end in `before`.
    touched: Vec<(u32, usize)>,
    /// Those among them whose rows of [`LISTINGS`] it changes, and whether each was stale.
    relisted: Vec<(u32, bool)>,
    before: Vec<Rung>,
    after: Vec<Rung>,
}

impl Tops {
    /// Notes the tops that a block may change in the table with this id. `replica` has not applied it yet.
    pub(crate) fn before(&mut self, id: u32, depth: usize, block: Block<'_>, replica: &Replica) {
        for delta in block.all_deltas() {
            let is_listing = delta.table().id() != id;
            if is_listing && (delta.table().name() != LISTINGS || self.books.is_none()) {
                continue;
            }
            let first = self.touched.len();
            if delta.is_truncate() {
                let all = self.books.into_iter().flat_map(|books| books.instruments(replica));
                self.touched.extend(all.map(|instrument| (instrument, 0)));
            } else if let Some(row) = delta.new().or(delta.old())
                && let Some(Value::Int(instrument)) = row.get("instrument")
            {
                self.touched.push((instrument as u32, 0));
            }
            if is_listing {
                let instruments = self.touched[first..].iter().map(|&(instrument, _)| instrument);
                self.relisted.extend(instruments.map(|own| (own, is_stale(replica, own))));
            }
        }
        self.relisted.sort_unstable();
        self.touched.sort_unstable();
        self.touched.dedup();
        for (instrument, end) in &mut self.touched {
            self.books.inspect(|books| books.read(replica, *instrument, depth, &mut self.before));
            *end = self.before.len();
        }
    }

    /// Has the next call of [`after`](Self::after) give every book that the replica starts with.
    pub(crate) fn start(&mut self, table: &str, replica: &mut Replica) -> Result<()> {
        let mut instruments = self.books(table, replica)?.instruments(replica);
        instruments.sort_unstable();
        self.touched.extend(instruments.into_iter().map(|instrument| (instrument, 0)));
        Ok(())
    }

    pub(crate) fn books(&mut self, table: &str, replica: &mut Replica) -> Result<Books> {
        let known = self.books.map(Ok);
        let books = known
            .unwrap_or_else(|| Books::of(table, replica.table(table), || replica.table(table)))?;
        Ok(*self.books.insert(books))
    }

    /// Calls `push` with the values of each level of each book whose top or flag has changed. A level that has gone
    /// is given once more, with nulls.
    pub(crate) fn after(
        &mut self,
        table: &str,
        depth: usize,
        replica: &mut Replica,
        mut push: impl FnMut([Value; 7]),
    ) -> Result<()> {
        let books = self.books(table, replica)?;
        let shown =
            |rung: &Rung| rung.map(|level| level.map(|level| (level.price(), level.size())));
        let mut start = 0;
        for (instrument, end) in self.touched.drain(..) {
            let before = &self.before[std::mem::replace(&mut start, end)..end];
            self.after.clear();
            books.read(replica, instrument, depth, &mut self.after);
            let relisted = self.relisted.binary_search_by_key(&instrument, |&(own, _)| own);
            if before.iter().map(shown).eq(self.after.iter().map(shown))
                && relisted
                    .ok()
                    .is_none_or(|at| self.relisted[at].1 == is_stale(replica, instrument))
            {
                continue;
            }
            let stale = is_stale(replica, instrument);
            for index in 0..before.len().max(self.after.len()) {
                let [bid, ask] = self.after.get(index).map_or([None; 2], shown).map(Option::unzip);
                let level = (index as u32 + 1).into();
                push([
                    instrument.into(),
                    level,
                    bid.0.into(),
                    bid.1.into(),
                    ask.0.into(),
                    ask.1.into(),
                    stale.into(),
                ]);
            }
        }
        self.before.clear();
        self.relisted.clear();
        Ok(())
    }
}
