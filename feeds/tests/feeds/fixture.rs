use std::io::{Cursor, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;

use deltabus::{Book, Bus, Order, ReaderOptions, Replica, Side, Table};
use deltabus_feeds::{
    Books, FileOptions, Instrument, MarketFile, Replay, ReplayOptions, Result, Summary, Trade,
    TradingState, VenueBook,
};
use tempfile::TempDir;

pub(crate) fn file(name: &str, content: impl Into<Vec<u8>>) -> Result<MarketFile> {
    MarketFile::from_reader(name, Cursor::new(content.into()), &FileOptions::default())
}

/// A file of real market data, unless there is none.
pub(crate) fn path(name: &str) -> Option<PathBuf> {
    let folder = std::env::var_os("DELTABUS_MARKET_DATA");
    if folder.is_none() {
        // Written past the harness, which hides what a passing test prints.
        let notice = format!("skipped, since DELTABUS_MARKET_DATA is not set: {name}\n");
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    Some(PathBuf::from(folder?).join(name))
}

pub(crate) fn open(name: &str) -> Option<MarketFile> {
    Some(MarketFile::open(path(name)?, &FileOptions::default()).unwrap())
}

pub(crate) fn strict() -> ReplayOptions {
    let mut options = ReplayOptions::default();
    options.strict = true;
    options
}

pub(crate) fn limit(messages: u64) -> ReplayOptions {
    let mut options = ReplayOptions::default();
    options.limit = Some(messages);
    options
}

pub(crate) struct Fixture {
    pub(crate) bus: Bus,
    _scratch: TempDir,
}

impl Fixture {
    pub(crate) fn new() -> Self {
        let scratch = TempDir::new_in("/dev/shm").unwrap();
        Self { bus: Bus::open(scratch.path()).unwrap(), _scratch: scratch }
    }

    pub(crate) fn feed(&self, file: MarketFile) -> Result<Summary> {
        self.feed_with(vec![file], ReplayOptions::default())
    }

    pub(crate) fn feed_with(
        &self,
        files: Vec<MarketFile>,
        options: ReplayOptions,
    ) -> Result<Summary> {
        let mut replay = Replay::new(files, options)?;
        replay.run(&self.bus, |_| ControlFlow::Continue(()))?;
        Ok(replay.summary().clone())
    }

    /// A replica of a partition that has applied everything.
    pub(crate) fn replica(&self, partition: &str) -> (Replica, Table<Order>) {
        let mut replica = self.bus.replica(partition).unwrap();
        replica.catch_up().unwrap();
        let orders = replica.table("orders").unwrap();
        (replica, orders)
    }

    /// Every book of every partition, as `SYMBOL side price id:size id:size | ...`, by symbol.
    pub(crate) fn books(&self) -> Vec<String> {
        let mut books = Vec::new();
        for partition in self.bus.partitions().unwrap() {
            let (mut replica, orders) = self.replica(&partition);
            let instruments = replica.table::<Instrument>("instruments").unwrap();
            for row in replica.rows(instruments).iter() {
                books.push(format!(
                    "{} {}",
                    row.symbol,
                    describe(replica.rows(orders).book(row.instrument))
                ));
            }
        }
        books.sort();
        books
    }

    /// Every book as `SYMBOL@venue bids / asks`, with its state unless it trades, and if it is stale.
    pub(crate) fn levels(&self) -> Vec<String> {
        let books = Books::attach(&self.bus).unwrap();
        let describe = |symbol: &str, book: VenueBook<'_>| {
            let [bids, asks] = [Side::BID, Side::ASK].map(|side| {
                book.levels
                    .depth(side)
                    .map(|l| format!(" {}x{}", l.price(), l.size()))
                    .collect::<String>()
            });
            let state = if book.state == TradingState::TRADING { "" } else { book.state.as_str() };
            let stale = if book.stale { "stale" } else { "" };
            format!("{symbol}@{}{bids} /{asks} {state}{stale}", book.venue).trim_end().to_owned()
        };
        books
            .symbols()
            .flat_map(|symbol| books.venues(symbol).map(|book| describe(symbol, book)))
            .collect()
    }

    /// The trades of `feed-0`, as `aggressor size@price #order`.
    pub(crate) fn trades(&self) -> Vec<String> {
        let mut reader = self.bus.reader("feed-0", &ReaderOptions::default()).unwrap();
        let stream = reader.event_stream::<Trade>("trades").unwrap();
        let mut trades = Vec::new();
        while let Some(block) = reader.read().unwrap() {
            trades.extend(
                block
                    .events(stream)
                    .map(|t| format!("{:?} {}@{} #{}", t.aggressor, t.size, t.price, t.order)),
            );
        }
        trades
    }
}

fn describe(book: Book<'_, Order>) -> String {
    let levels = [Side::BID, Side::ASK].into_iter().flat_map(|side| {
        book.depth(side).map(move |level| {
            let queue: String =
                book.queue(side, level.price()).map(|o| format!(" {}:{}", o.id, o.size)).collect();
            format!("{side:?} {}{queue}", level.price())
        })
    });
    levels.collect::<Vec<_>>().join(" | ")
}

/// Writes ITCH messages, one nanosecond apart.
#[derive(Default)]
pub(crate) struct Itch(pub(crate) Vec<u8>, u64);

impl Itch {
    pub(crate) fn message(&mut self, kind: u8, locate: u16, body: &[&[u8]]) -> &mut Self {
        self.1 += 1;
        let message = [
            &[kind][..],
            &locate.to_be_bytes(),
            &[0; 2],
            &self.1.to_be_bytes()[2..],
            &body.concat(),
        ]
        .concat();
        self.0.extend((message.len() as u16).to_be_bytes().into_iter().chain(message));
        self
    }

    /// Gives the next message this time of day.
    pub(crate) fn at(&mut self, nanos: u64) -> &mut Self {
        self.1 = nanos - 1;
        self
    }

    /// The stock of locate code 1 is `S1`, and so on.
    pub(crate) fn add(
        &mut self,
        locate: u16,
        id: u64,
        side: u8,
        size: u32,
        price: u32,
    ) -> &mut Self {
        let stock = format!("S{locate:<7}");
        self.message(
            b'A',
            locate,
            &[
                &id.to_be_bytes(),
                &[side],
                &size.to_be_bytes(),
                stock.as_bytes(),
                &price.to_be_bytes(),
            ],
        )
    }
}
