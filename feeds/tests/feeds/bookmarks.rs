//! What a feed stores to resume. Later releases must find it, so it must never change.

use std::fmt::Write;

use bytemuck::{Pod, Zeroable};
use deltabus::{
    Block, OpenBlock, Order, ReaderOptions, Result, Row, Table, TableOptions, Timestamp,
};
use deltabus_feeds::{Instrument, Market, MarketFile, ReplayOptions, Trade};

use crate::fixture::{Fixture, Itch, file};

/// A bookmark of version 1.
#[derive(Row, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FirstBookmark {
    #[row(key)]
    key: u64,
    place: u64,
}

#[derive(Row, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Bookmark {
    #[row(key)]
    key: u64,
    place: u64,
    run: u64,
    origin: Timestamp,
}

#[derive(Row, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Run {
    #[row(key)]
    id: u64,
    place: u64,
    until: Timestamp,
}

const KEY: u64 = 0xade0_928d_8f16_d495;
const PLACES: [u64; 2] = [0x12a_a7d7, 0x2fa_1658];

fn day() -> MarketFile {
    let mut itch = Itch::default();
    itch.add(1, 7, b'B', 125, 100).message(b'X', 1, &[&7u64.to_be_bytes(), &3u32.to_be_bytes()]);
    file("day", itch.0).unwrap()
}

#[test]
fn a_bookmark_and_its_run_have_the_words_of_version_2() {
    let bus = Fixture::new();
    bus.feed(day()).unwrap();
    let (mut replica, _) = bus.replica("feed-0");
    let bookmarks = replica.table::<Bookmark>("_bookmarks").unwrap();
    let runs = replica.table::<Run>("_feed_runs").unwrap();
    let bookmarks = replica.rows(bookmarks).iter().map(|row| (row.key, row.place, row.run));
    assert_eq!(Vec::from_iter(bookmarks), [(KEY, PLACES[0], 1 << 24)]);
    let runs = replica.rows(runs).iter().map(|row| (row.id, row.place, row.until.as_nanos()));
    assert_eq!(Vec::from_iter(runs), [(1 << 24, PLACES[1], i64::MIN)]);
}

#[test]
fn a_feed_goes_on_from_a_bookmark_of_version_1() {
    for (applied, place) in (1..).zip(PLACES) {
        let bus = Fixture::new();
        let mut writer = bus.bus.writer("feed-0").unwrap();
        let bookmarks = writer
            .table_with::<FirstBookmark>("_bookmarks", &TableOptions::default().sharded())
            .unwrap();
        writer.insert(bookmarks, FirstBookmark { key: KEY, place }).unwrap();
        writer.close().unwrap();
        let summary = bus.feed(day()).unwrap();
        assert_eq!((summary.already_applied, summary.messages), (applied, 2 - applied));
    }
}

#[test]
fn newer_bookmarks_are_refused_with_both_versions() {
    let (bus, newer) =
        (Fixture::new(), TableOptions::default().sharded().property("feed.version", "3"));
    bus.bus.writer("feed-0").unwrap().table_with::<Bookmark>("_bookmarks", &newer).unwrap();
    for standby in [false, true] {
        let mut options = ReplayOptions::default();
        options.standby = standby;
        let error = bus.feed_with(vec![day()], options).unwrap_err();
        assert!(error.to_string().contains("version 3 and this build reads 2"), "{error}");
    }
}

/// Each message is a trade of its own size, so the journal shows any that is lost or repeated. Times are
/// often equal, and now and then go back.
fn trades(random: &mut fastrand::Rng, stocks: std::ops::Range<u16>, count: u32) -> Vec<u8> {
    let (mut itch, mut time) = (Itch::default(), 1_000u64);
    for size in 1..=count {
        let stock = random.u16(stocks.clone());
        time = time + random.u64(..4) - if random.u8(..12) == 0 { 5 } else { 0 };
        let name = format!("S{stock:<7}");
        let body =
            [&[0; 8][..], b"B", &size.to_be_bytes(), name.as_bytes(), &[0, 0, 0, 1], &[0; 8]];
        itch.at(time).message(b'P', stock, &body);
        if random.u8(..8) == 0 {
            itch.message(b'D', stock, &[&[9; 8]]);
        }
    }
    itch.0
}

/// The symbol and the size of every trade on the bus, sorted.
fn journaled_trades(bus: &Fixture) -> Vec<(String, i64)> {
    let mut trades = Vec::new();
    for partition in bus.bus.partitions().unwrap() {
        let options = ReaderOptions::default().start(deltabus::Start::Beginning);
        let mut replica = bus.bus.replica_with(&partition, &options).unwrap();
        let stream = replica.event_stream::<Trade>("trades").unwrap();
        let instruments = replica.table::<Instrument>("instruments").unwrap();
        let mut note = |block: deltabus::AppliedBlock<'_>| {
            for trade in block.events(stream) {
                let symbol = block.rows(instruments).get(&trade.instrument).unwrap().symbol;
                trades.push((symbol.to_string(), trade.size.to_units(0).unwrap()));
            }
        };
        while replica.poll(&mut note).unwrap() > 0 {}
    }
    trades.sort();
    trades
}

/// A copy of a bus that one feed has written, as if that had been killed when each partition had the
/// count of blocks that `kept` gives for all that it has.
fn killed_copy(whole: &Fixture, mut kept: impl FnMut(u64) -> u64) -> Fixture {
    fn copy<R: Row>(from: Block<'_>, to: &mut OpenBlock<'_>, tables: [Table<R>; 2]) -> Result<()> {
        from.deltas(tables[0]).try_for_each(|delta| to.upsert(tables[1], delta.new().unwrap()))
    }
    let (killed, sharded) = (Fixture::new(), TableOptions::default().sharded());
    for partition in whole.bus.partitions().unwrap() {
        let mut reader = whole.bus.reader(&partition, &ReaderOptions::default()).unwrap();
        let mut writer = killed.bus.writer(&partition).unwrap();
        let market = Market::declare(&mut writer, 1).unwrap();
        let trades = reader.event_stream::<Trade>("trades").unwrap();
        let instruments = [reader.table("instruments").unwrap(), market.instruments];
        let bookmarks: [Table<Bookmark>; 2] = [
            reader.table("_bookmarks").unwrap(),
            writer.table_with("_bookmarks", &sharded).unwrap(),
        ];
        let runs: [Table<Run>; 2] = [
            reader.table("_feed_runs").unwrap(),
            writer.table_with("_feed_runs", &sharded).unwrap(),
        ];
        for _ in 0..kept(reader.published().unwrap()) {
            let from = reader.read().unwrap().unwrap();
            writer.set_time(from.time());
            let copied = writer.block(|to| {
                from.events(trades).try_for_each(|trade| to.emit(market.trades, trade))?;
                copy(from, to, instruments).and(copy(from, to, bookmarks)).and(copy(from, to, runs))
            });
            copied.unwrap();
        }
    }
    killed
}

/// Another program writes to the partition, at the host's time.
fn write_something_else(bus: &Fixture) {
    let mut writer = bus.bus.writer("feed-0").unwrap();
    let own = writer.table::<Order>("own").unwrap();
    writer.insert(own, Order::new(1, 1, deltabus::Side::BID, 1.into(), 1.into())).unwrap();
}

#[test]
fn a_feed_that_is_killed_after_any_block_applies_each_message_once_however_it_is_resumed() {
    for seed in 0..80 {
        let mut random = fastrand::Rng::with_seed(seed);
        let contents = [trades(&mut random, 1..5, 120), trades(&mut random, 5..8, 120)];
        let files = |which: &[usize], name: &str| {
            which.iter().map(|&index| file(name, contents[index].clone()).unwrap()).collect()
        };
        let options = |random: &mut fastrand::Rng, partitions| {
            let mut options = ReplayOptions::default();
            options.partitions = Some(partitions);
            options.symbol = (random.u8(..4) == 0).then(|| "S2".into());
            options
        };
        let (whole, partitions) = (Fixture::new(), random.usize(1..=2));
        let first = if random.bool() { &[0][..] } else { &[0, 1] };
        whole.feed_with(files(first, "01302020"), options(&mut random, partitions)).unwrap();
        let bus = killed_copy(&whole, |blocks| random.u64(..=blocks));
        if random.u8(..4) == 0 {
            write_something_else(&bus);
        }

        let mut partly = options(&mut random, partitions + 1);
        partly.limit = Some(random.u64(..40));
        let which = if partly.symbol.is_some() { 0 } else { random.usize(..2) };
        bus.feed_with(files(&[which], "01302020"), partly).unwrap();
        let name = if random.bool() { "01302020" } else { "a copy with no date" };
        bus.feed_with(files(&[1, 0], name), ReplayOptions::default()).unwrap();

        let undisturbed = Fixture::new();
        undisturbed.feed_with(files(&[0, 1], "01302020"), ReplayOptions::default()).unwrap();
        assert_eq!(journaled_trades(&bus), journaled_trades(&undisturbed), "seed {seed}");
    }
}

/// A thousand orders, each at a time of its own.
fn orders() -> MarketFile {
    let mut rows = String::new();
    (1..=1_000).for_each(|id| writeln!(rows, "{id},1,{id},1,1,1").unwrap());
    file("MSFT_2012-06-21", rows).unwrap()
}

#[test]
fn a_block_that_its_time_identifies_has_nothing_but_its_order() {
    let bus = Fixture::new();
    bus.feed(orders()).unwrap();
    let mut reader = bus.bus.reader("feed-0", &ReaderOptions::default()).unwrap();
    let mut deltas = Vec::new();
    while let Some(block) = reader.read().unwrap() {
        deltas.extend(Some(block.all_deltas().count()).filter(|&count| count > 0));
    }
    assert_eq!(deltas.len(), 1_000);
    assert!(deltas.iter().filter(|&&count| count > 1).count() <= 6, "{deltas:?}");
}

#[test]
fn a_feed_that_cannot_learn_where_a_killed_one_stopped_says_so_and_applies_nothing() {
    let whole = Fixture::new();
    whole.feed(orders()).unwrap();
    let bus = killed_copy(&whole, |blocks| blocks / 2);
    write_something_else(&bus);
    assert!(bus.bus.prune("feed-0", Timestamp::from_nanos(i64::MAX)).unwrap() > 0);
    let error = bus.feed(orders()).unwrap_err().to_string();
    assert!(
        error.contains("the blocks that tell where it stopped have since been pruned"),
        "{error}"
    );
    let (replica, orders) = bus.replica("feed-0");
    assert!(replica.rows(orders).is_empty());
    assert_eq!(bus.feed(day()).unwrap().messages, 2);
}
