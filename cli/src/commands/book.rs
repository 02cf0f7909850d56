use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::path::PathBuf;

use deltabus::{Bus, Error, Order, ReaderOptions, Replica, Start, Table, Timestamp, WriterState};
use deltabus_feeds::Instrument;

use super::ladder::Ladder;
use crate::failure::{Failure, Result};
use crate::merge::{Lane, Merge};
use crate::moment::{self, Moment};
use crate::output::{self, Format};
use crate::{progress, signal};

/// Print order books
#[derive(Debug, clap::Args)]
#[command(after_help = "Example: deltabus book desk AAPL --depth 5 --orders")]
pub(crate) struct Args {
    /// The bus's directory
    bus: PathBuf,
    /// The instrument [default: all]
    symbol: Option<String>,
    /// The levels to show on each side, or 0 for all
    #[arg(long, value_name = "N", default_value_t = 10)]
    depth: usize,
    /// Show each level's queue
    #[arg(long)]
    orders: bool,
    /// Print the books as they were at a time, or after a position, which also selects its partition
    #[arg(long, value_name = "TIME|POSITION", value_parser = Moment::parse, conflicts_with_all = ["follow", "history"])]
    at: Option<Moment>,
    /// Keep printing the latest book whenever it has changed
    #[arg(long)]
    follow: bool,
    /// Print from the start of the bus, after every block that changed the levels shown
    #[arg(long)]
    history: bool,
    /// How to print
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub(crate) fn run(args: &Args) -> Result {
    let (bus, mut out) = (progress::open(&args.bus)?, output::results());
    if !args.follow {
        bus.owners("orders")?;
    }
    if let Some(Moment::Position(position)) = &args.at {
        moment::check_partition(position, &bus.owners("orders")?, "table orders")?;
    }
    let mut merge = Merge::new(&bus, |partition, _| Books::open(&bus, partition, args))?;
    if args.history {
        merge.print_to_end(&mut out)?;
    } else {
        let mut books = Vec::new();
        for lane in merge.lanes() {
            if args.at.is_none() && !progress::catch_up(&mut lane.replica)? {
                return Ok(());
            }
            books.extend(lane.present()?);
        }
        books.sort();
        books.iter().try_for_each(|(_, text)| out.write_all(text))?;
        out.flush()?;
    }

    if let Some(symbol) = args.symbol.as_ref().filter(|_| !signal::received()) {
        let mut known: Vec<_> = merge.lanes().flat_map(|lane| lane.symbols()).collect();
        if !known.contains(symbol) {
            known.sort_unstable();
            let more = if known.len() > 10 {
                format!(" and {} more", known.split_off(10).len())
            } else {
                String::new()
            };
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            let missing = match args.at {
                Some(_) => format!("the bus had no instrument {symbol} then; it had {known}{more}"),
                None => format!("the bus has no instrument {symbol}; it has {known}{more}"),
            };
            if !args.follow {
                return Err(Failure::Message(missing));
            }
            output::note(format!("warning: {missing}; waiting for it"));
        }
    }
    if args.follow { merge.follow(&mut out) } else { Ok(()) }
}

/// One partition's books.
struct Books<'a> {
    args: &'a Args,
    replica: Replica,
    orders: Table<Order>,
    /// A bus that was not fed from files may have none. Its instruments go by their numbers.
    instruments: Option<Table<Instrument>>,
    shown: HashMap<u32, Ladder>,
}

impl<'a> Books<'a> {
    fn open(bus: &Bus, partition: &str, args: &'a Args) -> Result<Option<Self>> {
        let options =
            ReaderOptions::default().name("book").tables(["orders", "instruments"]).frugal();
        if bus.tables(partition)?.iter().all(|table| table.name() != "orders") {
            return Ok(None);
        }
        let options = match args.at {
            Some(Moment::Position(position)) if position.partition() != partition => {
                return Ok(None);
            }
            Some(Moment::Position(position)) => options.start(Start::After(position)),
            Some(Moment::Time(time)) => options.as_of(time),
            None if args.history => options.start(moment::oldest(bus, partition)?),
            None => options,
        };
        let mut replica = bus.replica_with(partition, &options)?;
        let instruments = match replica.table("instruments") {
            Err(Error::NoSuchTable { .. } | Error::WrongRowType { .. }) => None,
            found => Some(found?),
        };
        Ok(Some(Self {
            args,
            orders: replica.table("orders")?,
            replica,
            instruments,
            shown: HashMap::new(),
        }))
    }

    /// The instruments that are listed or have orders.
    fn all(&self) -> BTreeSet<u32> {
        let listed = self.instruments.into_iter().flat_map(|table| self.replica.rows(table).iter());
        listed
            .map(|row| row.instrument)
            .chain(self.replica.rows(self.orders).instruments())
            .collect()
    }

    fn symbols(&self) -> Vec<String> {
        self.all()
            .into_iter()
            .chain(self.shown.keys().copied())
            .map(|instrument| self.name(instrument).0)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// The symbol and the venue.
    fn name(&self, instrument: u32) -> (String, String) {
        let row = self.instruments.and_then(|table| self.replica.rows(table).get(&instrument));
        row.map_or_else(
            || (instrument.to_string(), String::new()),
            |row| (row.symbol.to_string(), row.venue.to_string()),
        )
    }

    /// Every book that is asked for, as its symbol and its text.
    fn present(&mut self) -> Result<Vec<(String, Vec<u8>)>> {
        let mut books = Vec::new();
        for instrument in self.all() {
            let mut text = Vec::new();
            self.print(instrument, true, &mut text)?;
            books.push((self.name(instrument).0, text));
        }
        Ok(books)
    }

    fn print(&mut self, instrument: u32, even_if_unchanged: bool, out: &mut Vec<u8>) -> Result {
        let (symbol, venue) = self.name(instrument);
        if self.args.symbol.as_ref().is_some_and(|wanted| *wanted != symbol) {
            return Ok(());
        }
        let ladder = Ladder::of(
            self.replica.rows(self.orders).book(instrument),
            self.args.depth,
            self.args.orders,
        );
        let shown = self.shown.entry(instrument).or_default();
        if even_if_unchanged || *shown != ladder {
            ladder.write(out, self.args.format, &symbol, &venue, self.replica.time())?;
            *shown = ladder;
        }
        Ok(())
    }
}

impl Lane for Books<'_> {
    fn step(&mut self, blocks: u64, out: &mut Vec<u8>) -> Result<Option<Timestamp>> {
        let limit = if self.args.history { 1 } else { blocks.min(1 << 16) as usize };
        let (mut touched, orders, shown) = (BTreeSet::new(), self.orders, &self.shown);
        let taken = self.replica.poll_up_to(limit, |block| {
            for delta in block.deltas(orders) {
                match delta.new().or(delta.old()) {
                    Some(order) => _ = touched.insert(order.instrument),
                    None => touched.extend(shown.keys()),
                }
            }
        })?;
        touched.into_iter().try_for_each(|instrument| self.print(instrument, false, out))?;
        Ok((taken > 0).then(|| self.replica.time()))
    }

    fn taken(&self) -> u64 {
        self.replica.position().block()
    }

    fn published(&self) -> Result<u64> {
        Ok(self.replica.published()?)
    }

    fn writer_state(&mut self) -> Result<WriterState> {
        Ok(self.replica.writer_state()?)
    }
}
