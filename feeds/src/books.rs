//! The books of a whole bus, by symbol.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use deltabus::{
    AppliedBlock, Book, Bus, Consolidated, Error, Level, Order, PriceLevel, ReaderOptions, Replica,
    ReplicaSet, Result, Row, Start, Table, Timestamp,
};
use deltabus_journal::WriterWatch;

use crate::live_tables::SESSION;
use crate::outage::Outage;
use crate::{Instrument, TradingState};

const TABLES: [&str; 4] = ["orders", "levels", "instruments", SESSION];
const POLL_LIMIT: usize = 1 << 10;
/// The shortest day, on which the clocks go forward. Trading has ended by then on any other.
const DAY_NS: i64 = 23 * 3_600_000_000_000;
/// How the names of a feed's partitions start.
pub(crate) const PARTITION_PREFIX: &str = "feed-";

/// A venue, with the index of a partition and the number of an instrument there.
type Entry = (String, usize, u32);

/// Replicas of every partition that has the table `orders` or `levels`, read by symbol.
///
/// Once they have caught up with the bus, the books of an unfinished live session are stale while its writer is out of
/// action: dead, paused, held up by a reader or its disk, or on a follower not vouched for by the leader.
///
/// ```
/// use std::io::Cursor;
/// use std::ops::ControlFlow;
/// use deltabus_feeds::{Books, FileOptions, MarketFile, Replay, ReplayOptions};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = deltabus::Bus::open(scratch.path())?;
///
/// let mut books = Books::attach(&bus)?;
/// let rows = "exchange,symbol,local_timestamp,is_snapshot,side,price,amount
///     east,BTC,1704153600000001,true,bid,100,2
///     west,BTC,1704153600000002,true,bid,100,3
///     west,BTC,1704153600000003,false,bid,99,1";
/// let file = MarketFile::from_reader("rows", Cursor::new(rows), &FileOptions::default())?;
/// Replay::new(vec![file], ReplayOptions::default())?.run(&bus, |_| ControlFlow::Continue(()))?;
///
/// books.discover()?;
/// let mut sizes = Vec::new();
/// books.poll_tops(|_symbol, top| sizes.push(top.bid.unwrap().size()))?;
/// assert_eq!(sizes, [2.into(), 5.into()]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Books {
    bus: Bus,
    replicas: ReplicaSet,
    /// One for each replica.
    partitions: Vec<Partition>,
    /// Each symbol's venues, in order.
    venues: BTreeMap<String, Vec<Entry>>,
    tops: HashMap<String, Top>,
    includes_all: bool,
    /// Whether it has been at the end of every partition. Until then it shows the past, which no outage affects.
    is_present: bool,
    touched: Vec<u32>,
}

#[derive(Debug, Default)]
struct Partition {
    name: String,
    orders: Option<Table<Order>>,
    levels: Option<Table<PriceLevel>>,
    instruments: Option<Table<Instrument>>,
    outage: Option<Outage>,
    /// How many tables the replica had when those were looked for.
    tables: usize,
    symbols: HashMap<u32, String>,
}

/// The best bid and ask of a symbol across its venues.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Top {
    /// The highest bid, summed over the venues that have it.
    pub bid: Option<Level>,
    /// The lowest ask, summed over the venues that have it.
    pub ask: Option<Level>,
    /// Whether the bid is above the ask.
    pub crossed: bool,
    /// Whether a stale venue is among those summed, which takes [`Books::include_all`].
    pub stale: bool,
    /// The venues that are not summed.
    pub left_out: Vec<LeftOut>,
}

/// A venue that a consolidated book leaves out, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeftOut {
    /// The venue.
    pub venue: String,
    /// `stale`, `earlier day`, or else the venue's state: `halted`, `paused` or `quoting`.
    pub reason: &'static str,
}

/// A symbol's book at one venue.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct VenueBook<'a> {
    /// The venue. An instrument that `instruments` does not list has its partition's name here, and
    /// its number for a symbol.
    pub venue: &'a str,
    /// The price levels.
    pub levels: Book<'a, PriceLevel>,
    /// The book with its queues, if it is a book of orders.
    pub orders: Option<Book<'a, Order>>,
    /// Whether the instrument trades.
    pub state: TradingState,
    /// Whether the book is known to be incomplete, or its live feed is out of action.
    pub stale: bool,
    /// Whether the book is of a trading day that had ended when another venue's began.
    pub outdated: bool,
    /// Whether the bid is above the ask.
    pub crossed: bool,
    /// The commit time of the last block of its partition that has been applied.
    pub time: Timestamp,
}

impl VenueBook<'_> {
    /// Why the book's prices cannot be traded on, if they cannot: `stale`, `earlier day`, or else its state.
    pub fn doubt(&self) -> Option<&'static str> {
        let state = (self.state != TradingState::TRADING).then(|| self.state.as_str());
        self.stale.then_some("stale").or(self.outdated.then_some("earlier day")).or(state)
    }
}

impl Books {
    /// Attaches to the partitions that there are, with their books as they are now.
    ///
    /// # Errors
    /// If a replica cannot attach, or a table `orders` has rows that are not orders.
    pub fn attach(bus: &Bus) -> Result<Self> {
        Self::attach_with(bus, |_| Ok(Some(ReaderOptions::default().start(Start::Now))))
    }

    /// Attaches to the partitions that there are, each with the options that `options` gives for its name.
    /// With `None` it is left out, until [`discover`](Self::discover) is called.
    ///
    /// # Errors
    /// If `options` fails, a replica cannot attach, or a table `orders` has rows that are not orders.
    pub fn attach_with(
        bus: &Bus,
        mut options: impl FnMut(&str) -> Result<Option<ReaderOptions>>,
    ) -> Result<Self> {
        let mut books = Self {
            bus: bus.clone(),
            replicas: ReplicaSet::default(),
            partitions: Vec::new(),
            venues: BTreeMap::new(),
            tops: HashMap::new(),
            includes_all: false,
            is_present: false,
            touched: Vec::new(),
        };
        // Each end is taken before its replica attaches, so that a busy writer cannot get past one that starts there.
        let mut ends = Vec::new();
        books.discover_with(|name| {
            let Some(options) = options(name)? else { return Ok(None) };
            ends.push(bus.status(name)?.published);
            Ok(Some(options))
        })?;
        books.is_present =
            (0..).zip(ends).all(|(index, end)| books.replicas[index].position().block() >= end);
        books.note_outages(|_, _| {})?;
        books.include_all(false);
        Ok(books)
    }

    /// Sets whether consolidated books and tops include the venues that are in [doubt](VenueBook::doubt). At first
    /// they do not.
    pub fn include_all(&mut self, includes_all: bool) {
        self.includes_all = includes_all;
        self.tops = self.symbols().map(|symbol| (symbol.into(), self.top(symbol))).collect();
    }

    /// Attaches to the partitions that have appeared since, from their start. This makes system
    /// calls, so call it now and then.
    ///
    /// # Errors
    /// If a replica cannot attach, or a table `orders` has rows that are not orders.
    pub fn discover(&mut self) -> Result<()> {
        self.discover_with(|_| {
            Ok(Some(ReaderOptions::default().name("books").frugal().start(Start::Oldest)))
        })
    }

    fn discover_with(
        &mut self,
        mut options: impl FnMut(&str) -> Result<Option<ReaderOptions>>,
    ) -> Result<()> {
        for name in self.bus.partitions()? {
            if self.partitions.iter().all(|partition| partition.name != name)
                && self.bus.tables(&name)?.iter().any(|table| TABLES[..2].contains(&table.name()))
                && let Some(options) = options(&name)?
            {
                let mut replica = self.bus.replica_with(&name, &options.tables(TABLES))?;
                let mut partition = Partition { name, ..Partition::default() };
                partition.find_tables(&mut replica)?;
                let instruments = partition.instruments(&replica);
                self.partitions.push(partition);
                let index = self.replicas.push(replica);
                instruments.into_iter().for_each(|instrument| self.name(index, instrument));
            }
        }
        Ok(())
    }

    /// Calls `changed` with each symbol whose live feed has gone out of action, or is back.
    fn note_outages(&mut self, mut changed: impl FnMut(&Self, &str)) -> Result<()> {
        for index in 0..self.partitions.len() {
            if self.is_present
                && let Some(outage) = &mut self.partitions[index].outage
                && let Some(session) = outage.update(&mut self.replicas[index])?
            {
                let partition = &self.partitions[index];
                for (&instrument, symbol) in &partition.symbols {
                    let row = partition.listing(&self.replicas[index], instrument);
                    if row.is_some_and(|row| session.covers(&row)) {
                        changed(self, symbol);
                    }
                }
            }
        }
        Ok(())
    }

    /// Applies the blocks that are published, up to `limit`, in order of commit time across
    /// partitions. After each it calls `changed` with every symbol that the block concerns, and before them with
    /// those whose live feed has gone out of action or is back. It tells how many blocks there were, and never waits.
    ///
    /// # Errors
    /// If a replica fails, as when it has missed blocks, or a new table `orders` has rows that are not orders.
    pub fn poll(&mut self, limit: usize, mut changed: impl FnMut(&Self, &str)) -> Result<usize> {
        self.note_outages(&mut changed)?;
        for count in 0..limit {
            let Some(index) = self.replicas.earliest()? else {
                self.is_present = true;
                return Ok(count);
            };
            let replica = &mut self.replicas[index];
            let partition = &mut self.partitions[index];
            let mut touched = std::mem::take(&mut self.touched);
            replica.poll_up_to(1, |block| partition.touched_by(block, &mut touched))?;
            if replica.tables().len() != partition.tables {
                partition.find_tables(replica)?;
            }
            touched.sort_unstable();
            touched.dedup();
            touched.iter().for_each(|&instrument| self.name(index, instrument));
            touched
                .drain(..)
                .for_each(|instrument| changed(self, &self.partitions[index].symbols[&instrument]));
            self.touched = touched;
        }
        Ok(limit)
    }

    /// Applies up to 1,024 blocks as [`poll`](Self::poll) does, but calls `changed` only when the price or the
    /// size of a symbol's best bid or ask has changed, or the venues that are [left out](Self::left_out).
    ///
    /// # Errors
    /// If a replica fails, as when it has missed blocks, or a new table `orders` has rows that are not orders.
    pub fn poll_tops(&mut self, mut changed: impl FnMut(&str, Top)) -> Result<usize> {
        let mut tops = std::mem::take(&mut self.tops);
        let key = |top: &Top| {
            let quote = |level: Level| (level.price(), level.size());
            (top.bid.map(quote), top.ask.map(quote), top.stale)
        };
        let polled = self.poll(POLL_LIMIT, |books, symbol| {
            let top = books.top(symbol);
            let known = match tops.get_mut(symbol) {
                Some(known) => known,
                None => tops.entry(symbol.into()).or_default(),
            };
            if key(known) != key(&top) || known.left_out != top.left_out {
                known.clone_from(&top);
                changed(symbol, top);
            }
        });
        self.tops = tops;
        polled
    }

    /// The symbols that are listed or have had a book, in order.
    pub fn symbols(&self) -> impl Iterator<Item = &str> {
        self.venues.keys().map(String::as_str)
    }

    /// A symbol's book at each of its venues, in order of their names.
    pub fn venues(&self, symbol: &str) -> impl Iterator<Item = VenueBook<'_>> {
        let all = self.venues.get(symbol).map_or(&[][..], Vec::as_slice);
        // A feed goes on with a book in another partition, under another number, to keep a file's times.
        let is_fed = |index: usize| self.partitions[index].name.starts_with(PARTITION_PREFIX);
        let same_book = move |a: &Entry, b: &Entry| a.0 == b.0 && is_fed(a.1) && is_fed(b.1);
        let row_of = |(_, index, instrument): &Entry| {
            self.partitions[*index].listing(&self.replicas[*index], *instrument)
        };
        let rank = move |entry: &&Entry| row_of(entry).map(|row| row.rank());
        let starts =
            all.iter().filter(|_| all.len() > 1).filter_map(|entry| row_of(entry)?.start());
        let last_start = starts.max().map_or(i64::MIN, |start| start.as_nanos());
        let latest = all.chunk_by(same_book).filter_map(move |entries| match entries {
            [only] => Some(only),
            _ => entries.iter().max_by_key(rank),
        });
        latest.filter_map(move |(venue, index, instrument)| {
            let partition = &self.partitions[*index];
            let replica = &self.replicas[*index];
            let levels = partition.levels.map(|table| replica.rows(table).book(*instrument));
            let has_levels =
                levels.is_some_and(|book| book.best_bid().or(book.best_ask()).is_some());
            let orders = partition
                .orders
                .filter(|_| !has_levels)
                .map(|table| replica.rows(table).book(*instrument));
            let row = partition.listing(replica, *instrument);
            let levels = orders.map(Book::by_price).or(levels)?;
            Some(VenueBook {
                venue,
                levels,
                crossed: levels.is_crossed(),
                orders,
                state: row.map_or(TradingState::TRADING, |row| row.state),
                // No row supersedes it as of the time that is shown, or that row would have been picked.
                stale: row.is_some_and(|row| row.is_incomplete() || partition.has_lost_feed(&row)),
                outdated: row
                    .and_then(|row| row.day.get())
                    .is_some_and(|day| day.as_nanos().saturating_add(DAY_NS) <= last_start),
                time: replica.time(),
            })
        })
    }

    /// A symbol's books at the venues that are not [left out](Self::left_out).
    pub fn included(&self, symbol: &str) -> impl Iterator<Item = VenueBook<'_>> {
        self.venues(symbol).filter(|book| self.includes_all || book.doubt().is_none())
    }

    /// The venues of a symbol that are in [doubt](VenueBook::doubt), unless [all are included](Self::include_all).
    pub fn left_out(&self, symbol: &str) -> impl Iterator<Item = LeftOut> {
        let venues = self.venues(symbol).filter(|_| !self.includes_all);
        venues.filter_map(|book| Some(LeftOut { reason: book.doubt()?, venue: book.venue.into() }))
    }

    /// A symbol's books as one, without those that are [left out](Self::left_out).
    pub fn consolidated(&self, symbol: &str) -> Consolidated<'_, &str> {
        self.included(symbol)
            .fold(Consolidated::default(), |all, book| all.with(book.venue, book.levels))
    }

    /// The best bid and ask of a symbol's [consolidated](Self::consolidated) book.
    pub fn top(&self, symbol: &str) -> Top {
        let mut top = Top::default();
        let mut all = Consolidated::default();
        for book in self.venues(symbol) {
            match book.doubt().filter(|_| !self.includes_all) {
                Some(reason) => top.left_out.push(LeftOut { venue: book.venue.into(), reason }),
                None => {
                    top.stale |= book.stale;
                    all = all.with((), book.levels);
                }
            }
        }
        let (bid, ask) = (all.best_bid(), all.best_ask());
        let crossed = bid.zip(ask).is_some_and(|(bid, ask)| bid.price() > ask.price());
        Top { bid, ask, crossed, ..top }
    }

    /// The replicas, for their positions.
    pub fn replicas(&self) -> &[Replica] {
        &self.replicas
    }

    /// The partitions whose writer has died. This makes system calls.
    ///
    /// # Errors
    /// If a partition's files cannot be read.
    pub fn dead_writers(&mut self) -> Result<Vec<&str>> {
        Ok(self
            .replicas
            .dead_writers()?
            .into_iter()
            .map(|index| self.partitions[index].name.as_str())
            .collect())
    }

    /// Files an instrument under its symbol, if that is new. One that has been delisted keeps its last.
    fn name(&mut self, index: usize, instrument: u32) {
        let partition = &mut self.partitions[index];
        let row = partition.listing(&self.replicas[index], instrument).filter(Instrument::is_named);
        let known = partition.symbols.get(&instrument);
        if known.is_some_and(|known| row.is_none_or(|row| row.symbol.as_str() == known)) {
            return;
        }
        let (symbol, venue) = row.map_or_else(
            || (instrument.to_string(), partition.name.clone()),
            |row| (row.symbol.to_string(), row.venue.to_string()),
        );
        if let Some(old) = partition.symbols.insert(instrument, symbol.clone()) {
            self.venues
                .entry(old)
                .or_default()
                .retain(|&(_, partition, number)| (partition, number) != (index, instrument));
            self.venues.retain(|_, venues| !venues.is_empty());
        }
        let venues = self.venues.entry(symbol).or_default();
        venues.push((venue, index, instrument));
        venues.sort_unstable();
    }
}

/// They have work when any partition has a block, or a live feed has gone out of action or is back. Nothing wakes them for a new partition.
impl deltabus::Waitable for Books {
    fn arm(&mut self, alarm: &mut deltabus::Alarm) {
        self.replicas.arm(alarm);
        if self.partitions.iter().any(|partition| partition.outage.is_some()) {
            alarm.at(Instant::now() + WriterWatch::INTERVAL);
        }
    }

    fn has_work(&mut self) -> bool {
        let has_news = |(partition, replica): (&Partition, &mut Replica)| {
            partition.outage.as_ref().is_some_and(|outage| outage.has_news(replica))
        };
        self.replicas.has_work()
            || self.is_present && self.partitions.iter().zip(self.replicas.iter_mut()).any(has_news)
    }
}

impl Partition {
    fn find_tables(&mut self, replica: &mut Replica) -> Result<()> {
        /// A table of this name may be someone's own, with other rows.
        fn find<R: Row>(replica: &mut Replica, name: &str) -> Result<Option<Table<R>>> {
            match replica.table(name) {
                Err(Error::NoSuchTable { .. }) => Ok(None),
                Err(Error::WrongRowType { .. }) if name != TABLES[0] => Ok(None),
                found => found.map(Some),
            }
        }
        self.orders = find(replica, TABLES[0])?;
        self.levels = find(replica, TABLES[1])?;
        self.instruments = find(replica, TABLES[2])?;
        if self.outage.is_none()
            && let Some((sessions, orders)) = find(replica, SESSION)?.zip(self.orders)
        {
            self.outage = Some(Outage::new(replica, sessions, orders));
        }
        self.tables = replica.tables().len();
        Ok(())
    }

    fn has_lost_feed(&self, row: &Instrument) -> bool {
        self.outage.as_ref().is_some_and(|outage| outage.affects(row))
    }

    fn listing(&self, replica: &Replica, instrument: u32) -> Option<Instrument> {
        replica.rows(self.instruments?).get(&instrument)
    }

    /// The instruments that are listed or have a book.
    fn instruments(&self, replica: &Replica) -> Vec<u32> {
        let listed = self.instruments.into_iter().flat_map(|table| replica.rows(table).iter());
        let orders = self.orders.into_iter().flat_map(|table| replica.rows(table).instruments());
        let levels = self.levels.into_iter().flat_map(|table| replica.rows(table).instruments());
        listed.map(|row| row.instrument).chain(orders).chain(levels).collect()
    }

    fn touched_by(&self, block: AppliedBlock<'_>, touched: &mut Vec<u32>) {
        self.note(block, self.orders, |order| order.instrument, touched);
        self.note(block, self.levels, |level| level.instrument, touched);
        self.note(block, self.instruments, |row| row.instrument, touched);
    }

    fn note<R: Row>(
        &self,
        block: AppliedBlock<'_>,
        table: Option<Table<R>>,
        instrument: fn(R) -> u32,
        touched: &mut Vec<u32>,
    ) {
        for delta in table.into_iter().flat_map(|table| block.deltas(table)) {
            match delta.new().or(delta.old()) {
                Some(row) => touched.push(instrument(row)),
                None => touched.extend(self.symbols.keys()),
            }
        }
    }
}
