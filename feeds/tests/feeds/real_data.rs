//! Exchange data with known answers, from the folder that `DELTABUS_MARKET_DATA` names.

use std::collections::HashMap;
use std::fs;

use deltabus::{Book, Decimal, Order, ReaderOptions, Side, Start, WideDecimal};
use deltabus_feeds::{Action, Books, FileOptions, Market, MarketFile, Summary, Trade};

use crate::fixture::{Fixture, file, limit, open, path};

/// The count of orders, the counts of levels, and the best bid and ask.
fn outline(bus: &Fixture) -> String {
    let (replica, orders) = bus.replica("feed-0");
    let book = replica.rows(orders).book(0);
    let [bids, asks] = [Side::BID, Side::ASK].map(|side| book.depth(side).count());
    let [bid, ask] = [book.best_bid(), book.best_ask()]
        .map(|l| format!("{:.2} x {}", l.unwrap().price(), l.unwrap().size()));
    format!("{} orders, {bids} + {asks} levels, {bid} / {ask}", replica.rows(orders).len())
}

#[test]
fn aapl_gives_the_known_books_and_every_execution_hits_the_head_of_the_best_level() {
    const NAME: &str = "itch/AAPL_01302020_first10k.itch";
    let Some(first) = open(NAME) else { return };
    let bus = Fixture::new();
    bus.feed_with(vec![first], limit(1_001)).unwrap();
    let (replica, orders) = bus.replica("feed-0");
    let book = replica.rows(orders).book(0);
    let mut levels: Vec<_> =
        book.depth(Side::BID).map(|l| format!("B {:.2}: {}", l.price(), l.size())).collect();
    levels.reverse();
    levels.extend(book.depth(Side::ASK).map(|l| format!("S {:.2}: {}", l.price(), l.size())));
    let known =
        fs::read_to_string(path("itch/AAPL_01302020_book_after_1001.txt").unwrap()).unwrap();
    assert_eq!(
        (replica.rows(orders).len(), levels),
        (80, known.lines().map(String::from).collect())
    );

    bus.feed(open(NAME).unwrap()).unwrap();
    assert_eq!(outline(&bus), "215 orders, 79 + 63 levels, 320.14 x 25 / 320.30 x 100");

    let mut replica = bus.bus.replica("feed-0").unwrap();
    let trades = replica.event_stream::<Trade>("trades").unwrap();
    let mut heads = [None; 2];
    let mut executions = 0;
    let each = |block: deltabus::AppliedBlock<'_>| {
        for trade in block.events(trades).filter(|trade| trade.order != 0) {
            assert!(heads.contains(&Some(trade.order)), "{trade:?}");
            executions += 1;
        }
        let book = block.rows(orders).book(0);
        heads = [Side::BID, Side::ASK]
            .map(|side| Some(book.queue(side, book.depth(side).next()?.price()).next()?.id));
    };
    replica.poll_up_to(usize::MAX, each).unwrap();
    assert_eq!(executions, 849);
}

#[test]
fn itch_without_length_prefixes_is_read_to_its_end() {
    let Some(file) = open("itch/ex20101224.TEST_ITCH_50.gz") else { return };
    let summary = Fixture::new().feed(file).unwrap();
    assert_eq!((summary.messages, summary.unknown_orders), (12_012, 117));
}

#[test]
fn esh4_gives_the_known_book() {
    let Some(file) = open("dbn/esh4-glbx-mdp3-20231225.mbo.dbn.zst") else { return };
    let bus = Fixture::new();
    assert_eq!(bus.feed(file).unwrap().messages, 68_792);
    assert_eq!(outline(&bus), "11217 orders, 922 + 565 levels, 4810.00 x 22 / 4810.25 x 28");
    assert!(bus.books()[0].starts_with("ESH4 "));
}

#[test]
fn clx5_joined_during_trading_ends_crossed() {
    let Some(file) = open("dbn/CLX5_mbo.dbn") else { return };
    let bus = Fixture::new();
    assert_eq!(bus.feed(file).unwrap().unknown_orders, 1_224 + 216);
    let (replica, orders) = bus.replica("feed-0");
    let book = replica.rows(orders).book(0);
    assert_eq!(replica.rows(orders).len(), 147);
    assert!(book.best_bid().unwrap().price() > book.best_ask().unwrap().price());
}

#[test]
fn an_hour_of_msft_is_read_whole() {
    let Some(file) = open("lobster/MSFT_2012-06-21_34200000_37800000_message_50.csv") else {
        return;
    };
    assert_eq!(Fixture::new().feed(file).unwrap().messages, 141_507);
}

/// The levels of one side of a row of an orderbook file, best first.
fn known_levels(row: &str, side: Side) -> Vec<(Decimal, WideDecimal)> {
    let numbers: Vec<i64> = row.split(',').map(|number| number.parse().unwrap()).collect();
    let pairs = numbers.chunks(2).skip(usize::from(side == Side::BID)).step_by(2);
    pairs
        .filter(|pair| pair[1] > 0)
        .map(|pair| (Decimal::new(pair[0], 4).unwrap(), pair[1].into()))
        .collect()
}

fn is_beyond(side: Side, price: Decimal, worst: Decimal) -> bool {
    if side == Side::BID { price < worst } else { price > worst }
}

fn levels_down_to(
    book: Book<'_, Order>,
    side: Side,
    worst: Decimal,
) -> Vec<(Decimal, WideDecimal)> {
    book.depth(side)
        .map(|level| (level.price(), level.size()))
        .take_while(|l| !is_beyond(side, l.0, worst))
        .collect()
}

/// The files show 50 levels. One anonymous order stands for what rested at a level before it came
/// into sight, and levels that go out of sight are forgotten.
#[test]
fn lobster_messages_give_each_row_of_the_orderbook_file() {
    let Some(books) = path("lobster/MSFT_2012-06-21_1000rows_orderbook_50.csv") else { return };
    let books = fs::read_to_string(books).unwrap();
    let messages =
        fs::read_to_string(path("lobster/MSFT_2012-06-21_1000rows_message_50.csv").unwrap())
            .unwrap();
    let anonymous = |side, price: Decimal| {
        (1 << 40) + 2 * price.to_units(4).unwrap() as u64 + u64::from(side == Side::BID)
    };

    let bus = Fixture::new();
    let mut writer = bus.bus.writer("p").unwrap();
    let market = Market::declare(&mut writer, 0).unwrap();
    let (mut replica, orders) = bus.replica("p");
    let mut previous = None::<&str>;
    let mut block = Vec::new();
    let mut compared = 0;
    for (line, row) in messages.lines().zip(books.lines()) {
        let worst = |row, side| known_levels(row, side).last().unwrap().0;
        if let Some(previous) = previous {
            file("MSFT_", line).unwrap().next_block(&mut block).unwrap();
            let columns: Vec<i64> =
                line.split(',').skip(3).map(|number| number.parse().unwrap()).collect();
            let size = Decimal::new(columns[0], 0).unwrap();
            let price = Decimal::new(columns[1], 4).unwrap();
            let side = if columns[2] == 1 { Side::BID } else { Side::ASK };
            let mut message = block[0];
            if let Action::Reduce { id, .. } | Action::Execute { id, .. } | Action::Delete { id } =
                message.action
                && !writer.rows(orders).contains(&(0, id))
            {
                message.action = Action::Reduce { id: anonymous(side, price), size };
            }
            if !is_beyond(side, price, worst(previous, side)) {
                writer
                    .block(|block| market.apply(block, &message, &mut Summary::default()))
                    .unwrap();
            }
        }
        replica.catch_up().unwrap();
        for side in [Side::BID, Side::ASK] {
            let floor = previous.map(|previous| worst(previous, side));
            let (known, entering): (Vec<_>, Vec<_>) = known_levels(row, side)
                .into_iter()
                .partition(|l| floor.is_some_and(|floor| !is_beyond(side, l.0, floor)));
            if let Some(&(lowest, _)) = known.last() {
                assert_eq!(
                    levels_down_to(replica.rows(orders).book(0), side, lowest),
                    known,
                    "{line}"
                );
                assert!(entering.len() <= 1);
                compared += 1;
            }
            writer
                .delete_where(orders, |o| {
                    o.side == side && is_beyond(side, o.price, worst(row, side))
                })
                .unwrap();
            for (price, size) in entering {
                writer
                    .insert(
                        orders,
                        Order::new(
                            0,
                            anonymous(side, price),
                            side,
                            price,
                            size.to_decimal().unwrap(),
                        ),
                    )
                    .unwrap();
            }
        }
        previous = Some(row);
    }
    assert_eq!(compared, 2 * 999);
}

#[test]
fn a_second_snapshot_of_esh4_replaces_the_first_book() {
    let Some(path) = path("dbn/esh4-glbx-mdp3-20231225.mbo.dbn.zst") else { return };
    let bus = Fixture::new();
    let mut content = zstd::decode_all(fs::File::open(path).unwrap()).unwrap();
    bus.feed(file("first", content.clone()).unwrap()).unwrap();
    let first = bus.books();
    // Another start time in the metadata makes it another file.
    content[26] ^= 1;
    let summary = bus.feed(file("second", content).unwrap()).unwrap();
    assert_eq!(
        (summary.messages, summary.books_replaced, summary.duplicate_orders),
        (68_792, 1, 0)
    );
    assert!(bus.books() == first);
}

#[test]
fn dbn_of_every_version_is_read_and_other_schemas_are_refused() {
    for version in 1..=3 {
        let Some(file) = open(&format!("dbn/test_data.mbo.v{version}.dbn.zst")) else { return };
        let bus = Fixture::new();
        assert_eq!((bus.feed(file).unwrap().messages, bus.books()), (2, vec!["ESH1 ".into()]));
    }
    let other =
        MarketFile::open(path("dbn/test_data.mbp-1.v3.dbn.zst").unwrap(), &FileOptions::default());
    assert!(other.unwrap_err().to_string().contains("the schema is mbp-1"));
    let other = MarketFile::open(
        path("dbn/ARL_2025-07-17_head_mbp10.csv").unwrap(),
        &FileOptions::default(),
    );
    let error = other.and_then(|other| Fixture::new().feed(other)).unwrap_err();
    assert!(error.to_string().contains("ask for mbo"), "{error}");
}

#[test]
fn a_cut_off_day_gives_its_whole_messages_and_the_byte_of_the_cut() {
    let Some(mut file) = open("itch/day_head_4096_truncated.itch") else { return };
    let mut block = Vec::new();
    let mut blocks = 0;
    let error = loop {
        match file.next_block(&mut block) {
            Ok(more) => blocks += more.then_some(1).unwrap(),
            Err(error) => break error.to_string(),
        }
    };
    assert!(blocks == 101 && error.contains("byte 4081: the file is cut off"), "{blocks}: {error}");
}

#[test]
fn arl_gives_the_vendors_own_ten_levels_after_every_sequence() {
    let Some(mut file) = open("dbn/ARL_2025-07-17_head_mbo.csv") else { return };
    let [orders, levels] = ["mbo", "mbp10"].map(|schema| {
        fs::read_to_string(path(&format!("dbn/ARL_2025-07-17_head_{schema}.csv")).unwrap()).unwrap()
    });
    let rows = |text: &str| -> Vec<Vec<String>> {
        text.lines().skip(1).map(|line| line.split(',').map(String::from).collect()).collect()
    };
    let orders = rows(&orders);
    let known: HashMap<_, _> =
        rows(&levels).into_iter().map(|row| (row[13].clone(), row)).collect();
    let mut messages = Vec::new();
    let mut block = Vec::new();
    while file.next_block(&mut block).unwrap() {
        messages.append(&mut block);
    }
    assert_eq!(messages.len(), orders.len());

    let bus = Fixture::new();
    let mut writer = bus.bus.writer("p").unwrap();
    let market = Market::declare(&mut writer, 0).unwrap();
    let (mut replica, table) = bus.replica("p");
    let mut expected = &known["0"];
    for sequence in orders.chunk_by(|a, b| a[13] == b[13]) {
        let mut own = messages.drain(..sequence.len());
        writer
            .block(|block| own.try_for_each(|m| market.apply(block, &m, &mut Summary::default())))
            .unwrap();
        replica.catch_up().unwrap();
        expected = known.get(&sequence[0][13]).unwrap_or(expected);
        for (side, first) in [(Side::BID, 14), (Side::ASK, 17)] {
            let ours = replica
                .rows(table)
                .book(0)
                .depth(side)
                .take(10)
                .map(|level| (level.price(), level.size(), level.orders()));
            let cells = (0..10)
                .map(|rank| &expected[first + 6 * rank..])
                .filter(|cells| !cells[0].is_empty());
            let theirs = cells
                .map(|c| (c[0].parse().unwrap(), c[1].parse().unwrap(), c[2].parse().unwrap()));
            assert_eq!(ours.collect::<Vec<_>>(), theirs.collect::<Vec<_>>(), "{:?}", sequence[0]);
        }
    }
}

#[test]
fn every_one_of_krakens_checksums_holds() {
    let Some(file) = open("l2/kraken_2021-04-17_incremental_book_L2.csv") else { return };
    let bus = Fixture::new();
    let mut options = deltabus_feeds::ReplayOptions::default();
    options.partitions = Some(3);
    bus.feed_with(vec![file], options).unwrap();
    let checksums =
        fs::read_to_string(path("l2/kraken_2021-04-17_checksums.csv").unwrap()).unwrap();
    let from_start = |_: &str| Ok(Some(ReaderOptions::default().start(Start::Beginning)));
    let mut books = Books::attach_with(&bus.bus, from_start).unwrap();
    let mut seen = HashMap::<_, Vec<_>>::new();
    let note = |books: &Books, symbol: &str| {
        let book = books.venues(symbol).next().unwrap();
        let top =
            [Side::ASK, Side::BID].map(|side| book.levels.depth(side).take(10).collect::<Vec<_>>());
        seen.entry(symbol.to_owned())
            .or_default()
            .push((book.time.as_nanos() / 1_000, top.concat()));
    };
    books.poll(usize::MAX, note).unwrap();
    for line in checksums.lines().skip(1) {
        let (symbol, numbers) = line.split_once(',').unwrap();
        let numbers: Vec<i64> = numbers.split(',').map(|number| number.parse().unwrap()).collect();
        let (_, top) = seen[symbol].iter().rfind(|(time, _)| *time <= numbers[0]).unwrap();
        let digits = top.iter().map(|level| {
            let price = level.price().to_units(numbers[1] as u32);
            let size = level.size().to_units(numbers[2] as u32);
            format!("{}{}", price.unwrap(), size.unwrap())
        });
        assert_eq!(
            i64::from(crc32fast::hash(digits.collect::<String>().as_bytes())),
            numbers[3],
            "{line}"
        );
    }
    assert_eq!(checksums.lines().skip(1).count(), 4_269);
}
