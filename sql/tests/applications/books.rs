//! `QUOTES` and `LEVELS`, and the commit columns of events.

use std::ops::ControlFlow;

use deltabus::{Order, PriceLevel, Row, Side, Table, Writer, WriterOptions};
use deltabus_feeds::{FileOptions, Instrument, MarketFile, Replay, ReplayOptions};

use crate::fixture::{Desk, catch_up, ms};

/// A new table, and the application `x` with these queries as its streams `q` and `l`.
fn watch<R: Row>(table: &str, quotes: &str, levels: &str) -> (Desk, Writer, Table<R>) {
    let mut desk = Desk::new("");
    let mut writer =
        desk.bus.writer_with("venue", &WriterOptions::default().simulated_time()).unwrap();
    writer.set_time(ms(0));
    let table = writer.table(table).unwrap();
    desk.sql(&format!("BEGIN APPLICATION x CREATE STREAM q AS {quotes}; CREATE STREAM l AS {levels}; END APPLICATION"));
    (desk, writer, table)
}

#[test]
fn quotes_and_levels_give_each_top_after_each_block_that_changes_it() {
    const QUOTES: &str = "SELECT __commit_timestamp AS at, * FROM QUOTES(orders)";
    const LEVELS: &str =
        "SELECT __commit_timestamp AS at, * FROM LEVELS(orders, 2) WHERE instrument = 7";
    let (mut desk, mut writer, orders) = watch::<Order>("orders", QUOTES, LEVELS);
    let changes = [
        (7, 1, Side::BID, 100, 5),
        (7, 2, Side::BID, 99, 1),
        (7, 3, Side::ASK, 102, 2),
        (7, 4, Side::BID, 98, 1),
        (8, 5, Side::ASK, 50, 3),
        (7, 6, Side::BID, 100, 1),
    ];
    for (time, (instrument, id, side, price, size)) in (1..).zip(changes) {
        writer.set_time(ms(time));
        writer.insert(orders, Order::new(instrument, id, side, price.into(), size.into())).unwrap();
        // Each job but the first starts from the books that are there.
        let mut job = desk.job("x");
        catch_up(&mut job);
        job.close().unwrap();
    }
    writer.set_time(ms(7));
    writer.truncate(orders).unwrap();
    desk.run();

    let quotes = [
        "1 7 100 5 null null",
        "3 7 100 5 102 2",
        "5 8 null null 50 3",
        "6 7 100 6 102 2",
        "7 7 null null null null",
        "7 8 null null null null",
    ];
    assert_eq!(
        [desk.all("q"), desk.rows(QUOTES)],
        [(); 2].map(|()| quotes.map(|row| format!("{row} false")))
    );
    let levels = [
        "1 7 1 100 5 null null",
        "2 7 1 100 5 null null",
        "2 7 2 99 1 null null",
        "3 7 1 100 5 102 2",
        "3 7 2 99 1 null null",
        "6 7 1 100 6 102 2",
        "6 7 2 99 1 null null",
        "7 7 1 null null null null",
        "7 7 2 null null null null",
    ];
    assert_eq!(
        [desk.all("l"), desk.rows(LEVELS)],
        [(); 2].map(|()| levels.map(|row| format!("{row} false")))
    );
}

#[test]
fn a_books_rows_come_again_whenever_it_becomes_stale_or_whole() {
    const QUOTES: &str = "SELECT __commit_timestamp AS at, bid_price, stale FROM QUOTES(levels)";
    const LEVELS: &str = "SELECT __commit_timestamp AS at, level, stale FROM LEVELS(levels, 2)";
    let (mut desk, mut writer, levels) = watch::<PriceLevel>("levels", QUOTES, LEVELS);
    let instruments = writer.table::<Instrument>("instruments").unwrap();
    let bid = |price: i32| PriceLevel::new(7, Side::BID, price.into(), 1.into());
    let listing = |instrument, stale: bool, round_lot| {
        let mut row = Instrument::new(instrument, "X", "A").unwrap();
        (row.stale, row.round_lot) = (stale.into(), round_lot);
        row
    };
    for time in 1..=6 {
        writer.set_time(ms(time));
        let written = writer.block(|block| match time {
            1 => block.insert(levels, bid(100)),
            2 => block.upsert(instruments, listing(7, true, 1)),
            3 => block.insert(levels, bid(101)),
            4 => block.upsert(instruments, listing(7, true, 100)),
            5 => block.upsert(instruments, listing(8, true, 1)),
            _ => block.truncate(instruments).map(drop),
        });
        written.unwrap();
        desk.run();
    }
    let quotes = ["1 100 false", "2 100 true", "3 101 true", "6 101 false"];
    assert_eq!([desk.all("q"), desk.rows(QUOTES)], [quotes; 2]);
    let levels = ["1 1 false", "2 1 true", "3 1 true", "3 2 true", "6 1 false", "6 2 false"];
    assert_eq!([desk.all("l"), desk.rows(LEVELS)], [levels; 2]);
}

#[test]
fn a_table_of_price_levels_has_quotes_and_no_other_table_does() {
    let mut desk = Desk::new("CREATE TABLE t (instrument INT, price INT); CREATE STREAM s (v INT)");
    let mut writer = desk.bus.writer("venue").unwrap();
    let levels = writer.table::<PriceLevel>("levels").unwrap();
    writer.insert(levels, PriceLevel::new(7, Side::ASK, 101.into(), 4.into())).unwrap();
    assert_eq!(desk.all("QUOTES(levels)"), ["7 null null 101 4 false"]);
    desk.refuses("SELECT * FROM QUOTES(t)", "t is not a table of orders or of price levels");
    desk.refuses("SELECT * FROM QUOTES(s)", "s is not a table of orders or of price levels");
    desk.refuses("SELECT * FROM LEVELS(levels, 0)", "from 1 to 1000");
    desk.refuses("SELECT * FROM LEVELS(levels)", "LEVELS(table, n)");
}

#[test]
fn events_and_deltas_have_commit_columns_that_no_star_stands_for() {
    let mut desk = Desk::new("CREATE TABLE t (v INT); INSERT INTO t VALUES (1)");
    let mut venue = desk.venue("venue");
    venue.tick(5, 50);
    let block = venue.writer.position().block();
    desk.feed(
        "BEGIN APPLICATION x
           CREATE STREAM copy AS SELECT price, __commit_version FROM ticks;
           CREATE STREAM timed AS SELECT __commit_timestamp AS at, __commit_version AS block FROM copy;
         END APPLICATION",
    );
    assert_eq!(
        desk.rows("SELECT __commit_timestamp, t.__commit_version, t.* FROM ticks t"),
        [format!("5 {block} 50")]
    );
    assert_eq!(
        [desk.all("timed"), desk.rows("SELECT __commit_timestamp, __commit_version FROM copy")],
        [[&*format!("5 {block}")]; 2]
    );
    assert_eq!(
        desk.rows("SELECT __commit_version > 0, __commit_timestamp <= now() FROM _SB_delta_t"),
        ["true true"]
    );
    desk.refuses("SELECT __commit_timestamp FROM t", "there is no column");
}

#[test]
fn each_trade_meets_the_quote_before_it_and_the_quote_two_seconds_after_it() {
    let mut desk = Desk::new("");
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("ABCD_2020-01-30_34200000_57600000_message_50.csv");
    let messages = [
        "34200,1,1,100,100000,1",
        "34200,1,2,50,100200,-1",
        "34200,1,3,80,100400,-1",
        "34201,4,2,50,100200,-1",
        "34202,1,4,60,100300,1",
        "34204,4,3,10,100400,-1",
    ];
    std::fs::write(&file, messages.join("\n") + "\n").unwrap();
    let file = MarketFile::open(&file, &FileOptions::default()).unwrap();
    Replay::new(vec![file], ReplayOptions::default())
        .unwrap()
        .run(&desk.bus, |_| ControlFlow::Continue(()))
        .unwrap();
    let queries = include_str!("../cases/markout.sql").split_terminator(";\n");
    let expected =
        [["10.02 10 10.02", "10.04 10.03 10.04"], ["10.02 10.03 10.04", "10.04 10.03 10.04"]];
    assert_eq!(queries.clone().count(), expected.len());
    for ((query, rows), name) in queries.zip(expected).zip(["before", "after"]) {
        desk.feed(&format!("CREATE STREAM {name}_trade AS {query}"));
        assert_eq!([desk.rows(query), desk.all(&format!("{name}_trade"))], [rows; 2]);
    }
}
