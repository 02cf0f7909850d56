//! Live feeds. What they publish is compared with what a file of the same messages gives.

mod day;
mod kills;
mod mold;
mod nassau;
mod snapshots;
mod sockets;
mod soup;
mod streams;

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use deltabus::Timestamp;
use deltabus_feeds::{FeedOptions, Line, MoldFeed};

use self::day::Day;
use crate::fixture::{Fixture, file};

fn options() -> FeedOptions {
    let mut options = FeedOptions::default();
    options.date = Some("2020-01-30".parse().unwrap());
    options.hold = 64;
    options
}

fn with(change: impl FnOnce(&mut FeedOptions)) -> FeedOptions {
    let mut options = options();
    change(&mut options);
    options
}

fn mold_feed(bus: &Fixture, options: &FeedOptions) -> MoldFeed {
    MoldFeed::new(&bus.bus, bus.bus.writer("feed-0").unwrap(), options).unwrap()
}

fn push(feed: &mut MoldFeed, line: Line, datagram: &[u8]) {
    feed.push(line, datagram, Timestamp::now()).unwrap();
}

/// A bus that was fed the first so many messages as a file.
fn from_file(day: &Day, messages: usize) -> Fixture {
    let bus = Fixture::new();
    bus.feed(file("day", day.file(messages)).unwrap()).unwrap();
    bus
}

/// Checks the queues, the flags and the trades.
#[track_caller]
fn assert_has_all(bus: &Fixture, day: &Day) {
    let calm = from_file(day, day.len());
    assert_eq!((bus.books(), bus.levels()), (calm.books(), calm.levels()));
    assert!(bus.trades() == calm.trades() && !calm.trades().is_empty());
}

/// For each book, whether it is stale.
fn staleness(bus: &Fixture) -> Vec<bool> {
    bus.levels().iter().map(|book| book.ends_with("stale")).collect()
}

/// A free port at an address of loopback that no other test has.
fn free_address() -> SocketAddr {
    let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
    UdpSocket::bind((host, 0)).unwrap().local_addr().unwrap()
}
