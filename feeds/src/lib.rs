//! Market data as changes to deltabus order books.
//!
//! A [`MarketFile`] or a [`Simulator`] gives [`Message`]s, a block at a time. [`Market`] applies
//! them to the tables `orders`, `levels` and `instruments` and the event stream `trades`.
//! [`Replay`] does all of it for files, through pinned writers, and resumes where it stopped.
//! [`Books`] reads the result by symbol, across venues and partitions.
//!
//! Live data takes the same decoders. A [`Feed`] is pushed datagrams or bytes, and does no I/O. A [`Subscriber`] is
//! one with its sockets, and a [`LiveFeed`] runs that on a thread. An [`Exchange`] plays a file to them,
//! such as a [`SimulatedDay`] writes.
//!
//! ```
//! use deltabus::Bus;
//! use deltabus_feeds::{Market, Simulator, Summary};
//! # let scratch = tempfile::tempdir()?;
//! # let bus = Bus::open(scratch.path())?;
//!
//! let mut writer = bus.writer("simulated")?;
//! let market = Market::declare(&mut writer, 10_000)?;
//! let mut simulator = Simulator::new(7, 1);
//! let mut messages = Vec::new();
//! let mut summary = Summary::default();
//! for _ in 0..1_000 {
//!     simulator.next_block(&mut messages);
//!     writer.block(|block| messages.iter().try_for_each(|m| market.apply(block, m, &mut summary)))?;
//! }
//! let book = writer.rows(market.orders).book(0);
//! assert!(book.best_bid().unwrap().price() < book.best_ask().unwrap().price());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Each module may use only those above it.
mod error;
mod rows;
mod message;
mod prefix;
mod summary;
mod depth;
mod market;
mod simulator;
mod live_tables;
mod outage;
mod books;
mod wire;
mod file;
mod simulated_day;
mod replay;
mod live;
mod socket;
mod exchange;

pub use books::{Books, LeftOut, Top, VenueBook};
pub use error::{Error, Result};
pub use exchange::{Exchange, ExchangeOptions, Played};
pub use file::{Date, DecimalMark, FileOptions, Format, Listing, MarketFile};
pub use live::{
    DbnFeed, Feed, FeedOptions, ItchFeed, Line, LineStatistics, MoldFeed, SoupFeed, Statistics,
};
pub use market::Market;
pub use message::{Action, Message};
pub use replay::{Progress, Replay, ReplayOptions, Waiting};
pub use rows::{Instrument, Trade, TradeKind, TradingState};
pub use simulated_day::SimulatedDay;
pub use simulator::Simulator;
pub use socket::{Address, LiveFeed, LiveOptions, Source, Subscriber};
pub use summary::Summary;
pub use wire::{Credentials, Session};
