//! No trade is counted twice.

use std::ops::RangeInclusive;

use deltabus::ReaderOptions;
use deltabus_feeds::{Error, MarketFile, ReplayOptions, Trade};

use crate::databento::mbo;
use crate::fixture::{Fixture, file, limit, second};

/// A Tardis file of these ids, each at its second.
fn trades(rows: impl IntoIterator<Item = (u64, f64)>) -> MarketFile {
    let row = |(id, at)| format!("0,A,{},{id},buy,1,1\n", second(at).as_nanos() / 1_000);
    let header = "exchange,symbol,local_timestamp,id,side,price,amount\n".to_owned();
    file("x", header + &rows.into_iter().map(row).collect::<String>()).unwrap()
}

fn paced(ids: RangeInclusive<u64>, seconds_apart: f64) -> MarketFile {
    trades(ids.map(|id| (id, id as f64 * seconds_apart)))
}

/// Those of all partitions, sorted.
fn ids(bus: &Fixture) -> Vec<u64> {
    let mut ids = Vec::new();
    for partition in bus.bus.partitions().unwrap() {
        let mut reader = bus.bus.reader(&partition, &ReaderOptions::default()).unwrap();
        let stream = reader.event_stream::<Trade>("trades").unwrap();
        while let Some(block) = reader.read().unwrap() {
            ids.extend(block.events(stream).map(|trade| trade.id));
        }
    }
    ids.sort_unstable();
    ids
}

#[track_caller]
fn refuses(bus: &Fixture, files: Vec<MarketFile>) {
    let fed = bus.feed_with(files, ReplayOptions::default());
    assert!(matches!(fed, Err(Error::Overlap { what: "trades", .. })), "{fed:?}");
}

#[test]
fn trades_that_another_file_has_are_refused_where_they_begin_and_again_on_each_try() {
    for apart in [0.001, 1.0] {
        for (first, then, kept) in
            [(1..=500, 301..=800, 500), (301..=800, 1..=500, 800), (1..=10, 1..=12, 10)]
        {
            let [in_turn, together] = [(); 2].map(|()| Fixture::new());
            let files = || [&first, &then].map(|ids| paced(ids.clone(), apart));
            in_turn.feed(paced(first.clone(), apart)).unwrap();
            for _ in 0..2 {
                refuses(&in_turn, vec![paced(then.clone(), apart)]);
                refuses(&together, files().into());
                assert_eq!(ids(&in_turn), Vec::from_iter(1..=kept));
                assert_eq!(ids(&together), Vec::from_iter(1..=*first.start().max(then.start())));
            }
        }
    }
}

#[test]
fn trades_beside_a_book_that_has_its_own_are_refused() {
    let book =
        || mbo("A 1 A B 1 5 1 128; A 2 T A 1 1 0 128; A 4 T A 1 1 0 128; A 6 T A 1 1 0 128;");
    let tape = || trades([(1, 2.1), (2, 4.1), (3, 6.1)]);
    refuses(&Fixture::new(), vec![book(), tape()]);
    for [first, then] in [[book(), tape()], [tape(), book()]] {
        let bus = Fixture::new();
        bus.feed(first).unwrap();
        refuses(&bus, vec![then]);
    }
}

#[test]
fn periods_that_meet_at_one_time_may_be_fed_in_any_order_and_in_steps() {
    for apart in [0.1, 10.0] {
        let piece = |at: u64| trades((0..3).map(|n| (3 * at + n + 1, (2 * at + n) as f64 * apart)));
        for order in [[0, 1, 2], [2, 0, 1], [2, 1, 0]] {
            let [in_turn, together, in_steps] = [(); 3].map(|()| Fixture::new());
            together.feed_with(order.map(piece).into(), ReplayOptions::default()).unwrap();
            for at in order {
                in_turn.feed(piece(at)).unwrap();
                (0..4).for_each(|_| _ = in_steps.feed_with(vec![piece(at)], limit(1)).unwrap());
            }
            for bus in [in_turn, together, in_steps] {
                assert_eq!(ids(&bus), Vec::from_iter(1..=9), "{apart} {order:?}");
            }
        }
    }
}
